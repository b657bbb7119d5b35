"""Making labels obey the joins and splits that a user has drawn."""
