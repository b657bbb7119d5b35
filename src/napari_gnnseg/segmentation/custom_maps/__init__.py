"""Segmenting from the caller's own boundaries, affinities or superpixels."""
