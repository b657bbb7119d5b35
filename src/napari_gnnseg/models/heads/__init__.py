"""The heads, which turn an encoder's features into predictions for each pixel."""
