"""Following the connected pieces of the masks through a window, to tell objects from specks.

Ids alone cannot do that: a binary mask has one id for all its objects, and a tool that sees one frame at a time
numbers them anew in each.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from skimage.measure import label

from napari_gnnseg.core.labels import Runs, moments, overlaps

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
    numbers = _number_pieces(labels)
    runs = Runs(numbers)
    pieces = _measure(numbers, runs, labels)
    links = _Links(pieces, runs)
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

    def __init__(self, pieces: Pieces, runs: Runs) -> None:
        self._pieces, self._runs, self._pairs = pieces, runs, [np.zeros((2, 0), int)]
        self._ids = np.unique(pieces.id, return_inverse=True)[1]
        self._renumbered = False
        self.forward, self.backward = np.zeros((2, len(pieces.id)), bool)

    def by_overlap(self, lag: int) -> None:
        """Link pieces that are mostly the same pixels, whatever their ids, and then any of one id that overlap."""
        pieces, overlap = self._pieces, overlaps(self._runs, self._runs, lag=lag)
        (u, v), shared = overlap.pairs, overlap.values[:, 0]
        free = ~self.forward[u] & ~self.backward[v]
        same = pieces.id[u] == pieces.id[v]
        clear = 3 * shared > pieces.area[u] + pieces.area[v]
        renamed = free & ~same & clear
        if lag == 1:
            self._renumbered = renamed.sum() > _RENUMBERED * clear.sum()
        if self._renumbered:  # Ids say nothing, so only two pieces that overlap each other most belong together.
            most = np.zeros((2, len(pieces.id)))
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


def _number_pieces(labels: np.ndarray) -> np.ndarray:
    """Label the connected components of each frame, in one sequence through all frames."""
    numbers, count = np.zeros(labels.shape, np.int32), 0
    for frame, out in zip(labels, numbers, strict=True):
        if len(frame) == 1 and not ((frame != frame.max()) & (frame != 0)).any():  # OpenCV is faster, but only binary.
            more, found = cv2.connectedComponents((frame[0] != 0).view(np.uint8))
            more -= 1
        else:
            found, more = label(frame, return_num=True)
        np.add(found, count, out=out, where=frame != 0, casting="unsafe")
        count += more
    return numbers


def _measure(numbers: np.ndarray, runs: Runs, labels: np.ndarray) -> Pieces:
    sums = np.pad(moments(runs).values, ((1, 0), (0, 0)))
    means = sums[:, 1:] / np.maximum(sums[:, :1], 1)
    inside = runs.ids[runs.rows] > 0
    piece, first = runs.ids[runs.rows[inside]], np.unravel_index(runs.starts[inside], runs.shape)
    ids = np.zeros(len(sums), labels.dtype)
    ids[piece] = labels[first]
    start, stop = np.full((len(sums), 3), 1 << 40), np.zeros((len(sums), 3), np.int64)
    for axis, length in enumerate((1, 1, runs.lengths[inside])):
        np.minimum.at(start[:, axis], piece, first[axis + 1])
        np.maximum.at(stop[:, axis], piece, first[axis + 1] + length)
    return Pieces(numbers, means[:, 0].astype(np.int64), ids, sums[:, 0].astype(np.int64), means[:, 1:], start, stop)
