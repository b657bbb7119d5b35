"""Following the connected pieces of the masks through a window, to tell objects from specks.

Ids alone cannot do that: a binary mask has one id for all its objects, and a tool that sees one frame at a time
numbers them anew in each.
"""

from dataclasses import dataclass

import cv2
import numba
import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from skimage.measure import label

MAX_GAP = 2
"""An object may be missing from this many frames in a row."""
_LEAST_FRAMES = 3
_AREA_RATIO = 3
# The share of clear matches between frames that must change their id for ids to count as arbitrary.
_RENUMBERED = 0.1
# A piece is beside one of the largest few of its frame if it is within this share of that one's length.
_HOSTS, _BESIDE = 8, 0.05


@dataclass(frozen=True)
class Pieces:
    """The connected pieces of every frame. Row 0 of each table stands for the background."""

    numbers: np.ndarray
    """(T, Z, Y, X): each pixel's piece."""
    frame: np.ndarray
    id: np.ndarray
    area: np.ndarray
    centre: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    """With ``start``, the bounding box."""


@dataclass(frozen=True)
class Groups:
    """The pieces of a window, grouped into objects."""

    pieces: Pieces
    group: np.ndarray
    """Each piece's object. 0 is the background, and any piece that is part of no lasting object."""
    speck: np.ndarray
    """The pieces to delete."""
    passing: np.ndarray
    """The pieces that have a partner both before and after them."""

    def members(self) -> list[np.ndarray]:
        """Return each object's pieces, in the order of time."""
        order = np.argsort(self.group, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self.group[order])) + 1)[1:]

    def beside_their_object(self) -> np.ndarray:
        """Find the specks close to a lasting piece of their id. They may be parts of a partly hidden object."""
        pieces, beside = self.pieces, np.zeros_like(self.speck)
        for t in np.unique(pieces.frame[self.speck]):
            specks, hosts = (np.flatnonzero((pieces.frame == t) & kind) for kind in (self.speck, self.group > 0))
            for host in hosts[np.argsort(-pieces.area[hosts])[:_HOSTS]]:
                start, stop = pieces.start[host], pieces.stop[host]
                gap = np.maximum(start - pieces.stop[specks], pieces.start[specks] - stop).max(1)
                beside[specks] |= (gap < _BESIDE * (stop - start).max()) & (pieces.id[specks] == pieces.id[host])
        return beside


def find_groups(labels: np.ndarray) -> Groups:
    """Link the connected pieces of ``labels`` through time, and tell lasting objects from specks."""
    pieces = _find_pieces(labels)
    links = _Links(pieces)
    for lag in range(1, MAX_GAP + 2):
        links.by_overlap(lag)
        links.by_distance(lag)
    group, frames = links.groups()
    lasting = frames >= min(_LEAST_FRAMES, len(labels))
    # An object may be on its way in or out when the clip starts or ends.
    at_end = (pieces.frame == 0) | (pieces.frame == len(labels) - 1)
    at_border = ((pieces.start == 0) | (pieces.stop == labels.shape[1:]))[:, 1:].any(1)
    cut_short = np.isin(group, group[at_end & (at_border | (frames > 1))])
    lasting[0] = False
    speck = ~lasting & ~cut_short & ~_stands_alone(pieces, lasting)
    return Groups(pieces, np.where(lasting, group + 1, 0), speck, links.forward & links.backward)


def _stands_alone(pieces: Pieces, lasting: np.ndarray) -> np.ndarray:
    """Whether each piece is all there is of its id in its frame. In a binary mask it must have a usual size too."""
    _, ids = np.unique(pieces.id, return_inverse=True)
    _, instances = np.unique(ids * len(pieces.numbers) + pieces.frame, return_inverse=True)
    count = np.bincount(ids, lasting)[ids]
    usual = np.bincount(ids, lasting * pieces.area)[ids] / np.maximum(count, 1)
    return (np.bincount(instances, lasting)[instances] == 0) & ((_AREA_RATIO * pieces.area > usual) | (ids.max() > 1))


class _Links:
    """The links between pieces in different frames. ``forward`` and ``backward`` mark the pieces that have one."""

    def __init__(self, pieces: Pieces) -> None:
        self._pieces, self._pairs = pieces, [np.zeros((2, 0), int)]
        self._ids = np.unique(pieces.id, return_inverse=True)[1]
        self._renumbered = False
        self.forward, self.backward = np.zeros((2, len(pieces.id)), bool)

    def by_overlap(self, lag: int) -> None:
        """Link pieces that are mostly the same pixels, whatever their ids, and then any of one id that overlap."""
        pieces, count = self._pieces, len(self._pieces.id)
        first, second, runs = _overlaps(pieces.numbers, lag)
        table = sparse.coo_array((runs, (first, second)), shape=(count, count))
        table.sum_duplicates()
        (u, v), shared = table.coords, table.data
        free = ~self.forward[u] & ~self.backward[v]
        same = pieces.id[u] == pieces.id[v]
        clear = 3 * shared > pieces.area[u] + pieces.area[v]
        renamed = free & ~same & clear
        if lag == 1:
            self._renumbered = renamed.sum() > _RENUMBERED * clear.sum()
        if self._renumbered:  # Ids say nothing, so only two pieces that overlap each other most belong together.
            most = np.zeros((2, count), int)
            for row, ends in zip(most, (u, v), strict=True):
                np.maximum.at(row, ends, shared)
            same = (shared == most[0, u]) & (shared == most[1, v])
        kept = free & same & ~np.isin(u, u[renamed]) & ~np.isin(v, v[renamed])
        self._add(u[renamed | kept], v[renamed | kept])

    def by_distance(self, lag: int) -> None:
        """Link what is left to its nearest neighbour of the same id and a like size: a small object that is fast."""
        pieces = self._pieces
        ends, starts = np.flatnonzero(~self.forward[1:]) + 1, np.flatnonzero(~self.backward[1:]) + 1
        if not len(ends) or not len(starts):
            return
        apart = 4.0 * sum(pieces.numbers.shape[1:])
        ids = self._ids * (not self._renumbered)
        u, v = (
            np.column_stack([pieces.centre[some], apart * (pieces.frame[some] + wait), apart * ids[some]])
            for some, wait in ((ends, lag), (starts, 0))
        )
        distance, nearest = KDTree(v).query(u)
        mutual = KDTree(u).query(v[nearest])[1] == np.arange(len(u))
        u, v = ends, starts[nearest]
        alike = np.abs(np.log(pieces.area[u] / pieces.area[v])) < np.log(_AREA_RATIO)
        near = distance < np.minimum((1 + lag / 2) * (pieces.stop - pieces.start)[u].max(1) + 4 * lag, apart / 2)
        # Across a gap, specks would find partners by chance.
        proven = (self.backward[u] & self.forward[v]) | (lag == 1)
        chosen = mutual & alike & near & proven
        self._add(u[chosen], v[chosen])

    def groups(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each piece's group, and the number of frames in which that group occurs."""
        u, v = np.hstack(self._pairs)
        graph = sparse.coo_array((np.ones(len(u), bool), (u, v)), shape=(len(self.forward),) * 2)
        group = sparse.csgraph.connected_components(graph, directed=False)[1].astype(int)
        length = len(self._pieces.numbers)
        return group, np.bincount(np.unique(group * length + self._pieces.frame) // length)[group]

    def _add(self, u: np.ndarray, v: np.ndarray) -> None:
        self._pairs.append(np.stack([u, v]))
        self.forward[u] = self.backward[v] = True


def _find_pieces(labels: np.ndarray) -> Pieces:
    numbers, count = np.zeros(labels.shape, np.int32), 0
    for frame, out in zip(labels, numbers, strict=True):
        if len(frame) == 1 and not ((frame != frame.max()) & (frame != 0)).any():  # OpenCV is faster, but only binary.
            more, found = cv2.connectedComponents((frame[0] != 0).view(np.uint8))
            more -= 1
        else:
            found, more = label(frame, return_num=True)
        np.add(found, count, out=out, where=frame != 0, casting="unsafe")
        count += more
    return Pieces(numbers, *_measure(numbers, labels, count + 1))


# These two are compiled, because `core.labels` takes twice as long on a window of many small objects.
@numba.njit(cache=True, nogil=True)
def _measure(numbers: np.ndarray, labels: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    frame, ids, area = np.zeros(count, np.int64), np.zeros(count, labels.dtype), np.zeros(count, np.int64)
    centre, start, stop = np.zeros((count, 3)), np.full((count, 3), 1 << 40), np.zeros((count, 3), np.int64)
    for t, z, y in np.ndindex(numbers.shape[:3]):
        for x in range(numbers.shape[3]):
            piece = numbers[t, z, y, x]
            if piece:
                frame[piece], ids[piece] = t, labels[t, z, y, x]
                area[piece] += 1
                for axis, at in enumerate((z, y, x)):
                    centre[piece, axis] += at
                    start[piece, axis] = min(start[piece, axis], at)
                    stop[piece, axis] = max(stop[piece, axis], at + 1)
    return frame, ids, area, centre / np.maximum(area, 1).reshape(-1, 1), start, stop


@numba.njit(cache=True, nogil=True)
def _overlaps(numbers: np.ndarray, lag: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return both pieces and the length of each run that is in one piece and, ``lag`` frames later, in another."""
    flat, step = numbers.ravel(), lag * numbers[0].size
    first, second, runs = [0], [0], [0]
    for at in range(len(flat) - step):
        u, v = flat[at], flat[at + step]
        if u and v:
            if u != first[-1] or v != second[-1]:
                first.append(int(u))
                second.append(int(v))
                runs.append(0)
            runs[-1] += 1
    return np.array(first)[1:], np.array(second)[1:], np.array(runs)[1:]
