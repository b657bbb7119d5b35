"""What each subcommand of ``gnnseg`` does. They are imported only when they run."""
