"""Giving two cells their ids back after they were taken for one for longer than any link of the network spans."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from napari_gnnseg.tracking.detections import MAX_GAP, centres_of
from napari_gnnseg.tracking.steps import LinkStep

# A clump that parts after more frames than this may as well be one cell that divides.
_LONGEST_CLUMP = 12
# Two objects that were seen for fewer frames than this are more likely the halves of one cell.
_LEAST_SEEN = 3
# Cells that cover more of the frame than this form a sheet. There a neighbour takes the place of a cell that leaves,
# and often divides soon after, which looks just like a clump.
_SHEET = 0.5


class _Pair(NamedTuple):
    """Two objects that one covers in the frame next to theirs. Objects are numbered through the whole movie."""

    first: int
    second: int
    direction: np.ndarray
    """From the first to the second."""


class Clumps:
    """Notes, frame by frame, where two objects become one and where one becomes two."""

    def __init__(self, shape: Sequence[int], spacing: Sequence[float]) -> None:
        self._pixels, self._spacing, self._count = math.prod(shape), spacing, 0
        self._before: LinkStep | None = None
        self._mergers: dict[int, _Pair] = {}
        self._partings: dict[int, _Pair] = {}

    def note(self, step: LinkStep) -> None:
        """Take in the next frame."""
        before, start = self._before, self._count
        self._before, self._count = step, start + len(step.labels)
        if before is None or step.overlaps is None or step.moments[:, 0].sum() > _SHEET * self._pixels:
            return
        earlier, later, pixels = step.overlaps
        rows = np.searchsorted(before.labels, earlier), np.searchsorted(step.labels, later)
        shared = sparse.coo_array((pixels, rows), (len(before.labels), len(step.labels)))
        shared.sum_duplicates()
        start_before = start - len(before.labels)
        for clump, pair in self._pairs(shared, before, step, start_before):
            self._mergers[start + clump] = pair
        for clump, pair in self._pairs(shared.T, step, before, start):
            self._partings[start_before + clump] = pair

    def _pairs(
        self, shared: sparse.coo_array, parts: LinkStep, wholes: LinkStep, start: int
    ) -> Iterator[tuple[int, _Pair]]:
        """Yield each of ``wholes`` that is made of two ``parts``. Those are the rows of ``shared``, from ``start``."""
        sizes, centres = parts.moments[:, 0], centres_of(parts, self._spacing)
        mostly = 2 * shared.data > sizes[shared.row]
        rows, columns = shared.row[mostly], shared.col[mostly]
        for whole in np.flatnonzero(np.bincount(columns) == 2).tolist():
            first, second = rows[columns == whole].tolist()
            smaller, larger = sorted(sizes[[first, second]])
            if smaller > larger / 2 and wholes.moments[whole, 0] > larger + smaller / 2:
                yield whole, _Pair(start + first, start + second, centres[second] - centres[first])

    def bridged(self, u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the chosen links from ``u`` to ``v``, with each cell that a clump has hidden linked across it."""
        parent, child = np.full((2, self._count), -1)
        parent[v], child[u] = u, v
        children = np.bincount(u, minlength=self._count)
        for clump, pair in self._mergers.items():
            heir, hidden = pair[:2] if parent[clump] == pair.first else pair[1::-1]
            if parent[clump] != heir or children[hidden] or not (_is_old(heir, parent) and _is_old(hidden, parent)):
                continue
            last, length = clump, 1
            while last not in self._partings and children[last] == 1 and length < _LONGEST_CLUMP:
                last, length = int(child[last]), length + 1
            parts = self._partings.get(last)
            if parts is None or length <= MAX_GAP:
                continue
            # The two parts must follow from nothing but the clump, and nothing else from it.
            sources = parent[[parts.first, parts.second]]
            if not np.isin(sources, (-1, last)).all() or children[last] > np.count_nonzero(sources == last):
                continue
            # Each cell comes out on the side on which it went in.
            is_first = (pair.direction @ parts.direction >= 0) == (heir == pair.first)
            parent[[parts.first, parts.second]] = (last, hidden) if is_first else (hidden, last)
        linked = np.flatnonzero(parent >= 0)
        return parent[linked], linked


def _is_old(row: int, parent: np.ndarray) -> bool:
    """Return whether an object has been followed for a few frames."""
    for _ in range(_LEAST_SEEN - 1):
        row = parent[row]
        if row < 0:
            return False
    return True
