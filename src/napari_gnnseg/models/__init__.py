"""The networks, their settings and their saved weights."""
