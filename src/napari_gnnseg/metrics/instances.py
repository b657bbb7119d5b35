"""Matching objects to true ones, and the average precision of the match."""

import numpy as np

from napari_gnnseg.core.labels import contingency_table


def matches(labels: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids of the found and the true objects that have an IoU of at least a half. 0 is the background."""
    table = contingency_table(labels.ravel(), truth.ravel())
    (found, true), shared = table.coords, table.data
    good = (3 * shared >= table.sum(1)[found] + table.sum(0)[true]) & (found > 0) & (true > 0)
    found, true = found[good], true[good]
    # Two exact halves of an object match it only once.
    once = np.intersect1d(np.unique(found, return_index=True)[1], np.unique(true, return_index=True)[1])
    return found[once], true[once]


def ap50(labels: np.ndarray, truth: np.ndarray) -> float:
    """Return TP / (TP + FP + FN) at IoU 0.5, and 1 if there are no objects.

    Where ``truth`` is negative, nothing was labelled. A found object that lies mostly there does not count.
    """
    if (unknown := truth < 0).any():
        is_unknown = np.bincount(labels.ravel(), unknown.ravel()) > np.bincount(labels.ravel()) / 2
        labels, truth = np.where(is_unknown[labels], 0, labels), truth.clip(0)
    hits = len(matches(labels, truth)[0])
    total = sum(np.count_nonzero(np.bincount(ids.ravel())[1:]) for ids in (labels, truth)) - hits
    return float(hits / total) if total else 1.0
