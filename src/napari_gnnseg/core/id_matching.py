"""Matching two sets of objects one to one."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from napari_gnnseg.core.labels import Runs, overlaps
from napari_gnnseg.core.tracked import Parents, carrying, parents_of


def optimal_matching(costs: sparse.csr_array, unmatched: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns that are matched at least total cost. A row left alone costs ``unmatched``."""
    count, width = costs.shape
    # Each row has a column of its own that stands for "no partner".
    table = sparse.hstack([costs, unmatched * sparse.eye_array(count)]).tocsr()
    rows, columns = min_weight_full_bipartite_matching(table)
    return rows[columns < width], columns[columns < width]


def greedy_matching(rows: np.ndarray, columns: np.ndarray, count: int) -> np.ndarray:
    """Accept each pair in turn if both its ends are free. Return the column of each of ``count`` rows, or -1."""
    partners, taken = [-1] * count, set()
    for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
        if partners[row] < 0 and column not in taken:
            partners[row] = column
            taken.add(column)
    return np.array(partners, int)


def matched_ids(labels: np.ndarray, previous: np.ndarray, pinned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids of ``labels``, and a new one for each.

    The objects at the ``pinned`` points (n, ndim) get the ids that were there. Each other id of ``previous`` goes to
    its best match by IoU, and the remaining objects get unused ids.
    """
    pairs, counts = np.unique([labels[*pinned.T], previous[*pinned.T]], axis=1, return_counts=True)
    pairs = pairs[:, np.argsort(-counts, kind="stable")]
    return _matched(Runs(labels), Runs(previous), pairs[:, pairs.all(0)])


def _matched(now: Runs, before: Runs, first: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Do the work of `matched_ids`. The pairs (2, n) of a present and an earlier id are matched ``first``."""
    ids, known = now.ids[now.ids != 0], before.ids[before.ids != 0]
    overlap = overlaps(now, before)
    # An id of 32 bits comes back negative.
    new, old = (np.searchsorted(own, ends & 0xFFFFFFFF) for own, ends in zip((ids, known), overlap.pairs, strict=True))
    shared = overlap.values[:, 0]
    union = now.total(now.lengths)[new] + before.total(before.lengths)[old] - shared
    order = np.argsort(-shared / union, kind="stable")
    rows = np.append(np.searchsorted(ids, first[0]), new[order])
    new_ids = greedy_matching(rows, np.append(first[1], known[old[order]]), len(ids))
    new_ids[new_ids < 0] = unused_ids(known, np.count_nonzero(new_ids < 0))
    return ids, new_ids


def unused_ids(used: np.ndarray, count: int | np.integer) -> np.ndarray:
    """Return the ``count`` least ids that are not ``used``."""
    return np.setdiff1d(np.arange(1, count + len(used) + 1), used)[:count]


def keep_ids(labels: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """Renumber ``labels``, and any parents that they carry, as `matched_ids` does."""
    now = Runs(np.asarray(labels))
    return _renumbered(
        now, _matched(now, Runs(np.asarray(previous)), np.zeros((2, 0), np.uint32))[1], parents_of(labels)
    )


def without_gaps(labels: np.ndarray) -> np.ndarray:
    """Renumber ``labels``, and any parents that they carry, from 1 without gaps."""
    now = Runs(np.asarray(labels))
    return _renumbered(now, np.arange(np.count_nonzero(now.ids)) + 1, parents_of(labels))


def _renumbered(labels: Runs, new_ids: np.ndarray, parents: Parents | None) -> np.ndarray:
    table = np.zeros(len(labels.ids), np.uint32)
    table[labels.ids != 0] = new_ids
    if parents:
        new = dict(zip(labels.ids.tolist(), table.tolist(), strict=True))
        parents = {new[child]: [new.get(one, 0) for one in its] for child, its in parents.items() if child in new}
    return carrying(table[labels.rows].repeat(labels.lengths).reshape(labels.shape), parents)
