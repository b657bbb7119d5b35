"""Matching two sets of objects one to one."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from napari_gnnseg.core.labels import Runs, overlaps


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


def keep_ids(labels: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """Renumber ``labels``, giving each id of ``previous`` to its best match by IoU. Other objects get unused ids."""
    now, before = Runs(labels), Runs(previous)
    ids, known = now.ids[now.ids != 0], before.ids[before.ids != 0]
    overlap = overlaps(now, before)
    new, old = map(np.searchsorted, (ids, known), overlap.pairs)
    shared = overlap.values[:, 0]
    union = now.total(now.lengths)[new] + before.total(before.lengths)[old] - shared
    order = np.argsort(-shared / union, kind="stable")
    new_ids = greedy_matching(new[order], known[old[order]], len(ids))
    unused = np.setdiff1d(np.arange(1, len(ids) + len(known) + 1), known)
    new_ids[new_ids < 0] = unused[: np.count_nonzero(new_ids < 0)]
    table = np.zeros(len(now.ids), np.uint32)
    table[now.ids != 0] = new_ids
    return table[now.rows].repeat(now.lengths).reshape(labels.shape)
