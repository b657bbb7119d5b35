"""The file in which a graph and its corrections are saved."""
