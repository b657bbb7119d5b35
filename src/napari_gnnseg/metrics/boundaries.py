"""Boundary precision, recall and F, as the BSDS500 benchmark defines them."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from skimage.morphology import thin

from napari_gnnseg.core.id_matching import optimal_matching

TOLERANCE = 0.0075
"""The farthest that a matched pixel may be from its partner, as a share of the image's diagonal."""
# The official matcher charges this many tolerances for each pixel that it leaves without a partner.
_UNMATCHED = 100


class BoundaryCounts(NamedTuple):
    """Numbers of boundary pixels. The true ones are summed over annotators."""

    recalled: int
    true: int
    correct: int
    found: int

    @property
    def recall(self) -> float:
        return self.recalled / max(self.true, 1)

    @property
    def precision(self) -> float:
        return self.correct / max(self.found, 1)

    @property
    def f(self) -> float:
        total = self.precision + self.recall
        return 2 * self.precision * self.recall / total if total else 0.0


def boundary_counts(labels: np.ndarray, true_boundaries: np.ndarray) -> BoundaryCounts:
    """Match the boundaries of ``labels`` one to one with each annotator's, given as (annotators, Y, X).

    A found pixel is correct if it has a partner in any annotator's boundaries.
    """
    found = KDTree(np.argwhere(thin(boundary_map(labels))))
    radius = TOLERANCE * math.hypot(*labels.shape)
    matched = [_matched(found, KDTree(np.argwhere(truth)), radius) for truth in true_boundaries]
    correct = len(np.unique(np.concatenate(matched)))
    return BoundaryCounts(sum(map(len, matched)), int(np.count_nonzero(true_boundaries)), correct, found.n)


def pool_counts(images: Iterable[BoundaryCounts]) -> BoundaryCounts:
    """Add up the counts of the images of a data set."""
    return BoundaryCounts(*map(sum, zip(*images, strict=True)))


def boundary_map(labels: np.ndarray) -> np.ndarray:
    """Mark the pixels at whose lower right corner two labels meet."""
    padded = np.pad(labels, ((0, 1), (0, 1)), mode="edge")
    return (labels != padded[:-1, 1:]) | (labels != padded[1:, :-1]) | (labels != padded[1:, 1:])


def _matched(found: KDTree, true: KDTree, radius: float) -> np.ndarray:
    """Return the found pixels that have a partner in the matching of least total distance."""
    near = found.sparse_distance_matrix(true, radius, output_type="ndarray")
    candidates, rows = np.unique(near["i"], return_inverse=True)
    if len(candidates) == 0:
        return candidates
    # Whole costs, like the official matcher's, keep scipy's solver fast. The 1 keeps a distance of 0 in the matrix.
    costs = sparse.csr_array((1 + np.round(100 * near["v"]), (rows, near["j"])), (len(candidates), true.n))
    return candidates[optimal_matching(costs, 1 + np.round(100 * (2 * _UNMATCHED * radius)))[0]]
