"""Carrying a split that was drawn in one frame through the others.

In one multicut over time it would be cheapest to cut the strokes' own superpixels off, and leave all else joined.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import expit

from napari_gnnseg.segmentation.corrections.constraints import enforce, nodes_under
from napari_gnnseg.segmentation.corrections.strokes import Strokes
from napari_gnnseg.segmentation.problem import Solution
from napari_gnnseg.video.frame_record import FrameRecord
from napari_gnnseg.video.spacetime_graph import Links

# The votes spread within a frame for so many rounds, each with this weight beside those from the frame before.
_ROUNDS, _SPREAD = 8, 0.3


def propagate_splits(
    solved: Solution,
    records: Sequence[FrameRecord],
    starts: np.ndarray,
    strokes: Strokes,
    tick: Callable[[], None] | None,
) -> None:
    """Solve each frame that has both sides of a split alone, and spread the result to the other frames.

    ``starts`` holds each frame's first node, followed by the number of nodes. Call `enforce` afterwards.
    """
    edges = solved.base
    for t in np.unique(strokes.frames).tolist():
        own = strokes.part(strokes.frames == t)
        if pairs := own.conflicts(set(own.classes.tolist())):
            own = own.part(np.isin(own.classes, pairs))
            _shift_boundaries(solved, own, pairs)
            before = _ids_under(solved, own)
            within = ((starts[t] <= edges.pairs) & (edges.pairs < starts[t + 1])).all(0)
            solved.base = edges.take(within)
            enforce(solved, replace(own, joined=frozenset()), tick)
            after = _ids_under(solved, own)
            for old in np.unique(before[before > 0]):
                if len(parts := np.unique(after[before == old])) > 1:
                    _propagate(solved, records, starts, t, parts)
    solved.base = edges


def _ids_under(solved: Solution, strokes: Strokes) -> np.ndarray:
    return np.append(solved.ids, 0)[nodes_under(solved, strokes)]


def _shift_boundaries(solved: Solution, strokes: Strokes, pairs: list[tuple[int, int]]) -> None:
    """If the sides of a split lie mostly on two objects already, move their boundary and make no third object."""
    under = nodes_under(solved, strokes)
    for pair in pairs:
        sides = [under[(strokes.classes == one) & (under >= 0)] for one in pair]
        a, b = (np.bincount(solved.ids[nodes], minlength=1).argmax() for nodes in sides)
        for nodes, own, other in zip(sides, (a, b), (b, a), strict=True):
            solved.ids[nodes[solved.ids[nodes] == other]] = own


def _propagate(
    solved: Solution, records: Sequence[FrameRecord], starts: np.ndarray, frame: int, parts: np.ndarray
) -> None:
    """Divide the nodes of the objects ``parts`` in the other frames as they are divided in ``frame``."""
    ids = np.split(solved.ids, starts[1:])
    for way, stop in ((1, len(records)), (-1, -1)):
        for t in range(frame + way, stop, way):
            links, before, now = records[max(t, t - way)].back, ids[t - way], ids[t]
            own = np.isin(now, parts)
            step = _matrix(links, links.pairs[::-way], (len(now), len(before)))
            votes = given = _shares(step @ (before[:, None] == parts)) * own[:, None]
            near = _matrix(records[t].within, records[t].within.pairs, (len(now),) * 2)
            near += near.T
            for _ in range(_ROUNDS):
                votes = _shares(given + _SPREAD * _shares(near @ votes)) * own[:, None]
            if not votes.any():
                break
            now[votes.any(1)] = parts[votes[votes.any(1)].argmax(1)]


def _matrix(links: Links, pairs: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((links.weights * expit(links.affinity.astype(float)), tuple(pairs.astype(int))), shape)


def _shares(votes: np.ndarray) -> np.ndarray:
    return votes / np.maximum(votes.sum(1, keepdims=True), 1e-12)
