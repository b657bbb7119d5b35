"""Superpixels: connected patches of cells that no likely boundary crosses."""

import bioimage_cpp as bic
import numpy as np
from scipy import ndimage

_SEED_SIGMA = 0.8
_SEED_WINDOW = 3
_RIDGE_SIGMA = 0.6


def superpixels(cut: np.ndarray) -> np.ndarray:
    """A watershed on the edges' ``cut`` probabilities (ndim, *shape), numbered from 0 without gaps."""
    ndim = len(cut)
    height = ndimage.gaussian_filter(cut.sum(0), _SEED_SIGMA)
    seeds = bic.segmentation.label(height == ndimage.minimum_filter(height, _SEED_WINDOW), connectivity=1)
    # Edges that run along a boundary are not cut. Without the height, slivers one cell wide would flood along them.
    ridges = ndimage.gaussian_filter(cut, _RIDGE_SIGMA, axes=range(1, ndim + 1)) + height
    flooded = bic.segmentation.watershed_from_affinities(-ridges, np.eye(ndim, dtype=int).tolist(), seeds)
    return flooded.astype(np.int32) - 1
