"""J, F and decay of an object's masks through a clip, as the DAVIS benchmark defines them."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from napari_gnnseg.metrics.boundaries import BoundaryCounts, boundary_map

TOLERANCE = 0.008
"""A contour pixel counts if the other contour is within this share of the diagonal, rounded up to pixels."""


def jaccard(mask: np.ndarray, truth: np.ndarray) -> float:
    """Return J, the intersection over union. It is 1 if both are empty."""
    union = np.count_nonzero(mask | truth)
    return float(np.count_nonzero(mask & truth) / union) if union else 1.0


def contour_f(mask: np.ndarray, truth: np.ndarray) -> float:
    """Return F of the two contours, or 1 if neither mask has one. Unlike in BSDS500, pixels may share a partner."""
    found, true = (
        KDTree(np.column_stack(np.divmod(np.flatnonzero(boundary_map(m)), m.shape[1]))) for m in (mask, truth)
    )
    if found.n == true.n == 0:
        return 1.0
    radius = math.ceil(TOLERANCE * math.hypot(*truth.shape))
    recalled, correct = (np.count_nonzero(a.query(b.data)[0] <= radius) for a, b in ((found, true), (true, found)))
    return BoundaryCounts(int(recalled), true.n, int(correct), found.n).f


def decay(scores: Sequence[float]) -> float:
    """Return how far the mean score falls from the first quarter of the frames to the last, as DAVIS does."""
    last = len(scores) - 1
    return float(np.mean(scores[: int(last / 4 + 0.5) + 1]) - np.mean(scores[int(3 * last / 4 + 0.5) :]))
