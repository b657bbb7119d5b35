"""Giving new labels the ids of earlier ones."""

import numpy as np

from napari_gnnseg.core.labels import Runs, overlaps


def keep_ids(labels: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """Each id of ``previous`` goes to the object that is most like its own. The others get ids that it lacks."""
    now, before = Runs(labels), Runs(previous)
    ids, known, (pairs, sums) = now.ids[now.ids != 0], before.ids[before.ids != 0], overlaps(now, before)
    new, old, shared = np.searchsorted(ids, pairs >> 32), np.searchsorted(known, pairs & 0xFFFFFFFF), sums[:, 0]
    order = np.argsort(
        -shared / (now.total(now.lengths)[new] + before.total(before.lengths)[old] - shared), kind="stable"
    )
    names, taken = [0] * len(ids), set()
    for row, name in zip(new[order].tolist(), known[old[order]].tolist(), strict=True):
        if not names[row] and name not in taken:
            names[row] = name
            taken.add(name)
    table = np.array(names, np.uint32)
    table[table == 0] = np.setdiff1d(np.arange(1, len(ids) + len(known) + 1), known)[: np.count_nonzero(table == 0)]
    return (
        np.append(np.zeros(len(now.ids) - len(ids), np.uint32), table)[now.rows]
        .repeat(now.lengths)
        .reshape(labels.shape)
    )
