"""Detecting divisions. Linking and `tracks` use the same rule, so the labels alone determine the parents."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from scipy.spatial import KDTree

from napari_gnnseg.core.labels import Objects

MAX_GAP = 3
"""An object keeps its id, or is still a parent, if it is missing from at most this many frames in a row."""
# In the parent's diameters: how far a daughter may be, and how far the middle between the two.
_REACH, _OFF_CENTRE = 2.0, 0.6
_CANDIDATES = 4
# Two daughters must stay two for this many more frames, or one frame was just cut in a wrong place.
_LASTING = 2


class Detections:
    """A table with a row for each object in each frame, in the order of time. ``extent`` is a frame's size."""

    def __init__(self, frames: Sequence[Objects], extent: np.ndarray) -> None:
        self._all, self._length = Objects(*map(np.concatenate, zip(*frames, strict=True))), len(frames)
        self.ids, self._diameters = self._all.ids, self._all.diameters
        self.t = np.arange(len(frames)).repeat([len(frame.ids) for frame in frames])
        order = np.argsort(self.ids, kind="stable")
        same = self.ids[order[1:]] == self.ids[order[:-1]]
        self.previous = np.full(len(order), -1)
        """The row at which the same object was last seen."""
        self.previous[order[1:][same]] = order[:-1][same]
        track = np.unique(self.ids, return_inverse=True)[1]
        ends = np.zeros(track.max(initial=0) + 1, int)
        np.maximum.at(ends, track, self.t)
        self._end = ends[track]
        room = np.minimum(self._all.centres, extent - self._all.centres)[:, -2:].min(1, initial=np.inf)
        self._at_border = room < 0.45 * self._diameters

    def heirs(self) -> list[int]:
        """Return the rows at which a daughter still has its parent's id, while its sister has a new one."""
        lasting = self._end >= np.minimum(self.t + _LASTING, self._length - 1)
        sisters, found = np.flatnonzero((self.previous < 0) & lasting), set()
        for sister, near in self._nearby(sisters, np.flatnonzero((self.previous >= 0) & lasting), range(1)):
            # The sister may have been missed in her first frame.
            rows = [*near, *(row for row in self.previous[near] if self.t[row] == self.t[sister] - 1)]
            offers = [(self._cost(self.previous[row], row, sister), row) for row in rows if self.previous[row] >= 0]
            if offers and min(offers)[0] < np.inf:
                found.add(int(min(offers)[1]))
        return sorted(found)

    def parents(self) -> dict[int, list[int]]:
        """Map each daughter's id to that of the object that ended where the two daughters began."""
        ends, starts = np.flatnonzero(self.t == self._end), np.flatnonzero(self.previous < 0)
        offers = [
            (self._cost(parent, *pair), parent, *pair)
            for parent, near in self._nearby(ends, starts, range(1, MAX_GAP + 3))
            for pair in combinations(near, 2)
            if abs(self.t[pair[0]] - self.t[pair[1]]) <= 1
        ]
        found: dict[int, list[int]] = {}
        taken: set[int] = set()
        for cost, parent, *pair in sorted(offers):
            if cost < np.inf and not taken & (roles := {-1 - parent, *pair}):
                taken |= roles
                found |= {int(self.ids[row]): [int(self.ids[parent])] for row in pair}
        return dict(sorted(found.items()))

    def _nearby(self, rows: np.ndarray, among: np.ndarray, lags: range) -> Iterator[tuple[int, list[int]]]:
        """Yield each of ``rows`` with the nearest few of ``among`` that are any of ``lags`` frames later."""
        for t in np.unique(self.t[rows]):
            here, there = rows[self.t[rows] == t], among[np.isin(self.t[among] - t, lags)]
            if len(there):
                ranks = list(range(1, min(_CANDIDATES, len(there)) + 1))
                nearest = KDTree(self._all.centres[there]).query(self._all.centres[here], ranks)[1]
                yield from zip(here.tolist(), there[nearest].tolist(), strict=True)

    def _cost(self, parent: int, first: int, second: int) -> float:
        """Return the distance from the parent to two daughters' centre, in diameters, or infinity if they misfit."""
        pair, (_, all_sizes, centres) = [first, second], self._all
        sizes, size = all_sizes[pair], all_sizes[parent]
        whole = sizes > 0.8 * size
        # An object that is cut off by the border, beside one as large as before, is just coming in.
        if (
            sizes.max() > 3 * sizes.min()
            or not 0.3 < sizes.sum() / size < 2.3
            or (whole & self._at_border[pair[::-1]]).any()
        ):
            return np.inf
        before = self.previous[parent]
        speed = 0 if before < 0 else (centres[parent] - centres[before]) / (self.t[parent] - self.t[before])
        costs = []
        for moves in (0, 1):  # It may have stopped to divide, or gone on.
            expected = centres[parent] + moves * speed * (self.t[pair] - self.t[parent])[:, None]
            offsets = (centres[pair] - expected) / self._diameters[parent]
            apart = np.linalg.norm(offsets, axis=1)
            if (whole & (apart < 0.25)).any():  # The parent itself, beside a newcomer.
                return np.inf
            costs.append(np.linalg.norm(sizes @ offsets / sizes.sum()) if apart.max() < _REACH else np.inf)
        return float(min(costs)) if min(costs) < _OFF_CENTRE else np.inf
