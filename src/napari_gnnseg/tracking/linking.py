"""Giving the objects of each frame the ids of those before them, by assignment.

Frames are cut one by one and only renamed here, so a link can never merge two objects of a frame.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from napari_gnnseg.core.id_matching import optimal_matching
from napari_gnnseg.core.labels import Objects, Sums, objects_of
from napari_gnnseg.core.progress import ticking
from napari_gnnseg.core.threads import Tick
from napari_gnnseg.tracking.divisions import MAX_GAP, Detections
from napari_gnnseg.tracking.lineage import Lineage, Links
from napari_gnnseg.tracking.steps import LinkStep

# How far an object may be from where it is expected, in its diameters.
_REACH = 2.0
_CANDIDATES = 6
_GAP_COST, _UNLINKED = 0.3, 3.6
# An object whose size changes by more than this factor keeps its earlier speed.
_JUMP = 1.6
_VOTERS, _LEAST_VOTES = 300, 5
_Touching = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Rows of the objects before and now, and how much they share."""


def link(
    steps: Iterable[LinkStep], shape: Sequence[int], spacing: Sequence[float], *, tick: Tick | None = None
) -> Lineage:
    """Link the objects of each frame to those before them. ``shape`` is a frame's, and ``spacing`` a pixel's."""
    linker, labels = _Linker(), list[np.ndarray]()
    for step in ticking(steps, tick):
        touching = np.zeros(0, int), np.zeros(0, int), np.zeros(0)
        if step.overlaps is not None:
            before, after = map(np.searchsorted, (labels[-1], step.labels), step.overlaps[:2])
            touching = before, after, step.overlaps[2] * np.prod(spacing)
        linker.add(_objects(step, spacing), touching)
        labels.append(step.labels)
    extent = np.multiply(np.subtract(shape, 1), spacing)
    seen = Detections(linker.frames, extent)
    # A track gets a new id where it begins, and where it turns out to be one of two daughters.
    begins = seen.previous < 0
    begins[seen.heirs()] = True
    ids, tracks, first = np.cumsum(begins), [], 0
    for found in labels:
        rows = np.arange(first, first := first + len(found))
        ids[rows] = np.where(begins[rows], ids[rows], ids[seen.previous[rows]])
        tracks.append(ids[rows])
    parents = Detections([one._replace(ids=own) for one, own in zip(linker.frames, tracks, strict=True)], extent)
    pairs = np.column_stack([seen.previous, np.arange(len(ids))])[seen.previous >= 0]
    links = Links(seen.t[pairs], np.concatenate(labels)[pairs], np.ones(len(pairs)), np.ones(len(pairs), bool))
    return Lineage(labels, tracks, parents.parents(), links)


def find_parents(steps: Iterable[LinkStep], shape: Sequence[int], spacing: Sequence[float]) -> dict[int, list[int]]:
    """Return each daughter's mother, for labels that already hold through time."""
    extent = np.multiply(np.subtract(shape, 1), spacing)
    return Detections([_objects(step, spacing) for step in steps], extent).parents()


def _objects(step: LinkStep, spacing: Sequence[float]) -> Objects:
    found = objects_of(Sums(step.labels, step.moments), spacing)
    return found if step.products is not None else found._replace(sizes=100 * found.sizes)


class _Linker:
    """Extends the tracks one frame at a time."""

    def __init__(self) -> None:
        self.frames: list[Objects] = []
        """With the number of its track as each object's id."""
        # Per track that may still go on: its number, last frame, centre, speed and size.
        self._open = [np.zeros(0, int)] * 2
        self._count = self._settled = 0

    def add(self, now: Objects, touching: _Touching | None) -> None:
        t = len(self.frames)
        if not t:
            self._open += [now.centres[:0], now.centres[:0], now.sizes[:0]]
        tracks, last, centres, speeds, sizes = self._open
        old, new = self._assign(now, touching)
        ids, speed = np.zeros(len(now.ids), int), np.zeros_like(now.centres)
        ids[new] = tracks[old]
        moved = (now.centres[new] - centres[old]) / (t - last[old])[:, None]
        speed[:] = np.median(moved, 0) if len(moved) >= _LEAST_VOTES else 0
        speed[new] = np.where(tracks[old, None] > self._settled, moved, (speeds[old] + 2 * moved) / 3)
        # When two objects are taken for one, or are two again, the centre jumps though nothing moves.
        jumped = np.abs(np.log(now.sizes[new] / sizes[old])) > np.log(_JUMP)
        speed[new[jumped]] = speeds[old[jumped]]
        fresh = np.flatnonzero(ids == 0)
        ids[fresh] = self._count + 1 + np.arange(len(fresh))
        self._settled, self._count = self._count, self._count + len(fresh)
        waiting = t - last <= MAX_GAP
        waiting[old] = False
        current = ids, np.full(len(ids), t), now.centres, speed, now.sizes
        self._open = [np.concatenate([a[waiting], b]) for a, b in zip(self._open, current, strict=True)]
        self.frames.append(now._replace(ids=ids))

    def _assign(self, now: Objects, touching: _Touching | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the open tracks that continue, and the objects that continue them."""
        tracks, last, centres, speeds, sizes = self._open
        if not len(tracks) or not len(now.ids) or touching is None:
            return np.zeros(0, int), np.zeros(0, int)
        waited = len(self.frames) - last
        expected = Objects(tracks, sizes, centres + speeds * waited[:, None])
        tree, ranks = KDTree(now.centres), list(range(1, min(_CANDIDATES, len(now.ids)) + 1))
        nearest = tree.query(expected.centres, ranks)[1]
        if (shift := _shared_shift(expected, now.centres[nearest] - expected.centres[:, None])).any():
            centres += shift
            expected = expected._replace(centres=expected.centres + shift)
            nearest = tree.query(expected.centres, ranks)[1]
        shape = len(tracks), len(now.ids)
        # The tracks of the last frame are at the end, in the order of its rows.
        before, after, shared = touching
        before = before + np.count_nonzero(waited > 1)
        iou = sparse.csr_array((shared / (sizes[before] + now.sizes[after] - shared), (before, after)), shape)
        near = np.arange(len(tracks)).repeat(nearest.shape[1]) * shape[1] + nearest.ravel()
        u, v = np.divmod(np.union1d(near, before * shape[1] + after), shape[1])
        diameters = np.maximum(expected.diameters[u], now.diameters[v])
        apart = np.linalg.norm(expected.centres[u] - now.centres[v], axis=1) / diameters
        growth = np.abs(np.log(expected.diameters[u] / now.diameters[v]))
        # Overlap says little about an object that is expected to have left its place.
        stays = np.linalg.norm(expected.centres - centres + shift, axis=1) < 0.4 * expected.diameters
        agreement = np.where(stays[u], iou[u, v], np.maximum(1 - 2 * apart, 0))
        costs = 1.01 - agreement + apart + 1.5 * growth + _GAP_COST * (waited[u] - 1)
        # A track that has only just begun may be a piece that was cut off by mistake.
        costs += _GAP_COST * (tracks[u] > self._settled)
        fits = (apart < _REACH) & (costs < _UNLINKED)
        return optimal_matching(sparse.csr_array((costs[fits] ** 0.5, (u[fits], v[fits])), shape), _UNLINKED**0.5)


def _shared_shift(expected: Objects, offsets: np.ndarray) -> np.ndarray:
    """Return a displacement that most objects share, as when the stage jumps, or zeros if there is none.

    ``offsets`` lead from each expected object to the nearest few that were found.
    """
    moves, none = offsets[:: len(offsets) // _VOTERS + 1].reshape(-1, offsets.shape[2]), np.zeros(offsets.shape[2])
    tree, radius = KDTree(moves), 0.2 * np.median(expected.diameters)
    votes, still = (tree.query_ball_point(x, radius, return_length=True) for x in (moves, none))
    if votes.max() < max(0.4 * len(moves) / offsets.shape[1], 2 * still, _LEAST_VOTES):
        return none
    # In a regular pattern several moves fit, and the shortest is the likeliest.
    good = moves[votes >= 0.8 * votes.max()]
    return moves[tree.query_ball_point(good[np.linalg.norm(good, axis=1).argmin()], radius)].mean(0)
