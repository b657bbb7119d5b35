"""Finding and following the objects that move in a movie."""
