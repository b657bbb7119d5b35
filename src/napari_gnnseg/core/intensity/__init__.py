"""Normalising any pixel values to the 8-bit RGB that the networks take."""
