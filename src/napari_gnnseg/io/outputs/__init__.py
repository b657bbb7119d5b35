"""Where results go, the record of their origin, and what may be overwritten."""
