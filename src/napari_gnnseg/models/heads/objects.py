"""The default decision about which segments are objects, and which join the background."""

from collections.abc import Callable

import numpy as np

ObjectRule = Callable[[np.ndarray, np.ndarray, np.ndarray | None, int], np.ndarray]
"""A function with the signature of `are_large_and_certain`."""

# The least width of an object, in grid nodes and as a share of the median object's width.
_LEAST_WIDTH, _LEAST_SHARE = 4.0, 0.25
_LEAST_CERTAINTY = 0.8


def are_large_and_certain(segments: np.ndarray, sizes: np.ndarray, values: np.ndarray | None, ndim: int) -> np.ndarray:
    """Return for each segment whether it is an object.

    The arrays have one entry for each node: its segment, its size in square or cubic grid pixels, and its mean
    probability of being foreground, if that is known.
    """
    widths = np.bincount(segments, sizes) ** (1 / ndim)
    kept = widths >= _LEAST_WIDTH
    if values is not None:
        kept &= np.bincount(segments, sizes * values) > _LEAST_CERTAINTY * widths**ndim
    if kept.any():
        kept &= widths >= _LEAST_SHARE * np.median(widths[kept])
    return kept
