"""Following the connected pieces of the masks through a window, to tell objects from specks.

Ids alone cannot do that: a binary mask has one id for all its objects, and a tool that sees one frame at a time
numbers them anew in each.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from scipy.spatial import KDTree
from torch import Tensor

from napari_gnnseg.refinement.pixels import Pieces, connect, find_pieces

MAX_GAP = 2
"""An object may be missing from this many frames in a row."""
_LEAST_FRAMES = 3
# Two pieces are of a like size if their areas differ by less than this factor.
_AREA_RATIO = 3
# The share of clear matches between frames that must change their id for ids to count as arbitrary.
_RENUMBERED = 0.1
# A piece is beside one of the largest few of its frame if it is within this share of that one's length.
_HOSTS, _BESIDE = 8, 0.05


@dataclass(frozen=True)
class Groups:
    """The pieces of a window, grouped into objects."""

    pieces: Pieces
    group: np.ndarray
    """Each piece's object. 0 is the background, and any piece that is part of no lasting object."""
    objects: Tensor
    """The same table on the device."""
    speck: np.ndarray
    """The pieces to delete."""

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


def find_groups(labels: Tensor) -> Groups:
    """Link the connected pieces of ``labels`` through time, and tell lasting objects from specks."""
    pieces = find_pieces(labels)
    links = _Links(pieces)
    for lag in range(1, MAX_GAP + 2):
        links.by_overlap(lag)
        links.by_distance(lag)
    group, frames = links.groups()
    lasting = (frames >= min(_LEAST_FRAMES, len(labels))) & (group > 0)
    # An object may be on its way in or out when the clip starts or ends.
    at_end = (pieces.frame == 0) | (pieces.frame == len(labels) - 1)
    at_border = ((pieces.start == 0) | (pieces.stop == labels.shape[1:]))[:, 1:].any(1)
    cut_short = np.isin(group, group[at_end & (at_border | (frames > 1))])
    speck = ~lasting & ~cut_short & ~_stands_alone(pieces, lasting)
    group *= lasting
    return Groups(pieces, group, torch.from_numpy(group).int().to(labels.device), speck)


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
        table = _overlaps(pieces, lag)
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
        u, v = torch.from_numpy(np.hstack(self._pairs))
        group = connect(u, v, len(self.forward)).numpy()
        length = len(self._pieces.numbers)
        return group, np.bincount(np.unique(group * length + self._pieces.frame) // length)[group]

    def _add(self, u: np.ndarray, v: np.ndarray) -> None:
        self._pairs.append(np.stack([u, v]))
        self.forward[u] = self.backward[v] = True


def _overlaps(pieces: Pieces, lag: int) -> sparse.coo_array:
    """Count the pixels that each piece shares with each piece ``lag`` frames later."""
    flat, step = pieces.numbers.flatten(), lag * pieces.numbers[0].numel()
    # From one of these places to the next, neither frame changes its piece.
    places = torch.cat([pieces.starts, pieces.starts - step]).clamp_(0, max(len(flat) - step, 0)).sort().values
    lengths = places.diff()
    places, lengths = places[:-1][lengths > 0], lengths[lengths > 0]
    found = torch.stack([flat[places], flat[places + step], lengths.int()])
    u, v, shared = found[:, (found > 0).all(0)].long().cpu().numpy()
    return sparse.csr_array((shared, (u, v)), shape=(len(pieces.id),) * 2).tocoo()
