"""Restore the contrast of a map whose boundaries are faint.

Blur spreads a boundary over several pixels, so that its probability is nowhere above a half, and nothing would be cut.
"""

import numpy as np
from skimage.filters import threshold_otsu

# Boundaries that are stronger than this on average are taken as they are, and those below the second value are noise.
_CLEAR, _NOISE = 0.6, 0.1
_LEAST_RATIO = 2
_SAMPLED = 1 << 16


def cut_level(means: np.ndarray, weights: np.ndarray, noise: float = 1.0) -> float:
    """Return the probability above which an edge is a boundary. It is a half, unless the boundaries are faint.

    ``means`` and ``weights`` are those of the edges between superpixels. If the edges are all of one kind, they count
    as boundaries only if they stand out from the map's ``noise``.
    """
    if not len(means):
        return 0.5
    low, high = _two_classes(means, weights)
    if high < _LEAST_RATIO * low:
        low, high = noise, float(np.average(means, weights=weights))
    is_faint = max(_LEAST_RATIO * low, _NOISE) <= high < _CLEAR
    return (low + high) / 2 if is_faint else 0.5


def noise_of(cut: np.ndarray, lengths: np.ndarray, means: np.ndarray, mean_squares: np.ndarray) -> float:
    """Return the map's usual value, or how much it varies along the contacts if that is more. A boundary is even."""
    usual = np.median(cut.ravel()[:: cut.size // _SAMPLED | 1])
    total = max(lengths.sum(), 1)
    variance = lengths @ mean_squares / total - (lengths @ means / total) ** 2
    return float(max(usual, np.sqrt(abs(variance))))


def stretched(probability: np.ndarray, level: float) -> np.ndarray:
    """Shift the logit of each probability so that ``level`` becomes a half."""
    if level == 0.5:
        return probability
    raised = probability * (1 - level)
    return raised / (raised + (1 - probability) * level)


def _two_classes(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Return the weighted means of the low and of the high values, as Otsu's method divides them."""
    counts = np.bincount((255 * values).round().astype(int), weights)
    levels = np.flatnonzero(counts)
    if len(levels) == 1:
        return levels[0] / 255, levels[0] / 255
    is_high = levels > threshold_otsu(hist=(counts[levels], levels))
    low, high = (float(np.average(levels[part], weights=counts[levels[part]])) / 255 for part in (~is_high, is_high))
    return low, high
