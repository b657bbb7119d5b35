"""Giving the objects of each frame the ids of those before them, by assignment.

Frames are cut one by one and only renamed here, so a link can never merge two objects of a frame.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from napari_gnnseg.tracking.divisions import division_cost
from napari_gnnseg.tracking.objects import Objects, Runs, objects_of, overlaps

MAX_GAP = 3
"""An object keeps its id if it is missing from at most this many frames in a row."""
# How far an object may be from where it is expected, in its diameters.
_REACH = 2.0
_CANDIDATES = 5
_GAP_COST, _UNLINKED = 0.3, 3.6
# Two daughters must stay two for this many more frames, or one frame was just cut in a wrong place.
_LASTING = 2


def link(frames: Sequence[np.ndarray], spacing: Sequence[float]) -> list[np.ndarray]:
    """For each frame, whose labels are 0 to n, the table that gives each label its lasting id."""
    linker = _Linker()
    for frame in frames:
        linker.add(Runs(frame), spacing)
    return [np.append(0, ids) for ids in linker.with_divisions()]


class _Linker:
    def __init__(self) -> None:
        self._frames: list[Objects] = []
        self._tracks: list[np.ndarray] = []
        self._runs: Runs | None = None
        # Per track that may still go on: its number, last frame, centre, speed and size.
        self._open = [np.zeros(0, int)] * 2
        self._count = self._settled = 0

    def add(self, runs: Runs, spacing: Sequence[float]) -> None:
        now, t = objects_of(runs, spacing), len(self._frames)
        if not t:
            self._open += [now.centres[:0], now.centres[:0], now.sizes[:0]]
        tracks, last, centres, speeds, _ = self._open
        old, new = self._assign(now, runs, spacing)
        ids, speed = np.zeros(len(now.ids), int), np.zeros_like(now.centres)
        ids[new] = tracks[old]
        speed[new] = (speeds[old] + 2 * (now.centres[new] - centres[old]) / (t - last[old])[:, None]) / 3
        fresh = np.flatnonzero(ids == 0)
        ids[fresh] = self._count + 1 + np.arange(len(fresh))
        self._settled, self._count = self._count, self._count + len(fresh)
        waiting = t - last <= MAX_GAP
        waiting[old] = False
        current = ids, np.full(len(ids), t), now.centres, speed, now.sizes
        self._open = [np.concatenate([a[waiting], b]) for a, b in zip(self._open, current, strict=True)]
        self._frames.append(now)
        self._tracks.append(ids)
        self._runs = runs

    def _assign(self, now: Objects, runs: Runs, spacing: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
        """The open tracks that go on, and their objects."""
        tracks, last, centres, speeds, sizes = self._open
        if not len(tracks) or not len(now.ids) or self._runs is None:
            return np.zeros(0, int), np.zeros(0, int)
        waited = len(self._frames) - last
        expected = Objects(tracks, sizes, centres + speeds * waited[:, None])
        nearest = KDTree(now.centres).query(expected.centres, list(range(1, min(_CANDIDATES, len(now.ids)) + 1)))[1]
        shape = len(tracks), len(now.ids)
        # The tracks of the last frame are at the end, in the order of its rows.
        before, after, shared = overlaps(self._runs, runs)
        before = before + np.count_nonzero(waited > 1)
        shared = shared * np.prod(spacing)
        iou = sparse.csr_array((shared / (sizes[before] + now.sizes[after] - shared), (before, after)), shape)
        near = np.arange(len(tracks)).repeat(nearest.shape[1]) * shape[1] + nearest.ravel()
        u, v = np.divmod(np.union1d(near, before * shape[1] + after), shape[1])
        apart = np.linalg.norm(expected.centres[u] - now.centres[v], axis=1) / np.maximum(
            expected.diameters[u], now.diameters[v]
        )
        growth = np.abs(np.log(expected.diameters[u] / now.diameters[v]))
        costs = 1.01 - iou[u, v] + apart + 1.5 * growth + _GAP_COST * (waited[u] - 1)
        # A track that has only just begun may be a piece that was cut off by mistake.
        costs += _GAP_COST * (tracks[u] > self._settled)
        fits = (apart < _REACH) & (costs < _UNLINKED)
        # Each track may also take a column of its own, which is to end.
        table = sparse.hstack(
            [
                sparse.csr_array((costs[fits] ** 0.5, (u[fits], v[fits])), shape),
                _UNLINKED**0.5 * sparse.eye_array(shape[0]),
            ]
        )
        old, new = min_weight_full_bipartite_matching(table.tocsr())
        return old[new < shape[1]], new[new < shape[1]]

    def with_divisions(self) -> list[np.ndarray]:
        """Each frame's ids, where a track that goes on as one of two daughters gets a new id from there."""
        first, last = np.full(self._count + 1, len(self._tracks)), np.zeros(self._count + 1, int)
        for t, tracks in enumerate(self._tracks):
            first[tracks], last[tracks] = np.minimum(first[tracks], t), t
        names, used, result = np.zeros(self._count + 1, int), 0, []
        for t, tracks in enumerate(self._tracks):
            renamed = first[tracks] == t
            if t:
                renamed[self._heirs(t, renamed, last >= min(t + _LASTING, len(self._tracks) - 1))] = True
            names[tracks[renamed]] = used + 1 + np.arange(renamed.sum())
            used += renamed.sum()
            result.append(names[tracks])
        return result

    def _heirs(self, t: int, new: np.ndarray, lasting: np.ndarray) -> list[int]:
        """The objects of frame ``t`` that were linked to their parent, and have a sister among the ``new``."""
        (before, after), (earlier, tracks) = self._frames[t - 1 : t + 1], self._tracks[t - 1 : t + 1]
        _, parents, heirs = np.intersect1d(earlier, tracks, return_indices=True)
        parents, heirs = parents[lasting[tracks[heirs]]], heirs[lasting[tracks[heirs]]]
        sisters = np.flatnonzero(new & lasting[tracks])
        if not len(heirs) or not len(sisters):
            return []
        nearest = KDTree(before.centres[parents]).query(after.centres[sisters], list(range(1, min(3, len(heirs)) + 1)))[
            1
        ]
        found = set()
        for sister, near in zip(sisters, nearest, strict=True):
            cost, heir = min((division_cost(before, parents[k], after, heirs[k], int(sister)), heirs[k]) for k in near)
            if cost < np.inf:
                found.add(int(heir))
        return list(found)
