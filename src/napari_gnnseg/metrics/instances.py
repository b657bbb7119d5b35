"""Scores of objects against true ones."""

import numpy as np
from scipy import sparse


def matches(labels: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ids of the pairs of objects whose IoU is at least a half. 0 is the background."""
    table = sparse.coo_array((np.ones(labels.size), (labels.ravel(), truth.ravel())))
    table.sum_duplicates()
    (found, true), shared = table.coords, table.data
    good = (3 * shared >= table.sum(1)[found] + table.sum(0)[true]) & (found > 0) & (true > 0)
    found, true = found[good], true[good]
    # Two exact halves of an object match it only once.
    once = np.intersect1d(np.unique(found, return_index=True)[1], np.unique(true, return_index=True)[1])
    return found[once], true[once]


def ap50(labels: np.ndarray, truth: np.ndarray) -> float:
    """TP / (TP + FP + FN) at IoU 0.5, and 1 if there are no objects."""
    hits = len(matches(labels, truth)[0])
    total = sum(np.count_nonzero(np.bincount(ids.ravel())[1:]) for ids in (labels, truth)) - hits
    return float(hits / total) if total else 1.0
