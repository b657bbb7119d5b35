"""Carrying a split that was drawn in one frame through the others.

In one multicut over time it would be cheapest to cut the strokes' own superpixels off, and leave all else joined.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import expit

from napari_gnnseg.segmentation.corrections.constraints import Costs, Solution, enforce
from napari_gnnseg.segmentation.corrections.strokes import Strokes
from napari_gnnseg.video.frame_record import FrameRecord
from napari_gnnseg.video.spacetime_graph import Links

# The votes spread within a frame for so many rounds, each with this weight beside those from the frame before.
_ROUNDS, _SPREAD = 8, 0.3


def part(
    solved: Solution, seen: Sequence[FrameRecord], starts: np.ndarray, strokes: Strokes, tick: Callable[[], None] | None
) -> None:
    """Solve each frame that has both sides of a split by itself, and let the others follow. `enforce` does the rest.

    ``starts`` has each frame's first node, and last the number of nodes.
    """
    edges = solved.base
    for t in np.unique(strokes.frames).tolist():
        own = strokes.part(strokes.frames == t)
        if pairs := own.conflicts(set(own.classes.tolist())):
            own = own.part(np.isin(own.classes, pairs))
            _mend(solved, own, pairs)
            before = _ids_under(solved, own)
            within = ((starts[t] <= edges.pairs) & (edges.pairs < starts[t + 1])).all(0)
            solved.base = Costs(*(one[..., within] for one in edges))
            enforce(solved, replace(own, joined=frozenset()), tick)
            after = _ids_under(solved, own)
            for old in np.unique(before[before > 0]):
                if len(names := np.unique(after[before == old])) > 1:
                    _carry(solved, seen, starts, t, names)
    solved.base = edges


def _ids_under(solved: Solution, strokes: Strokes) -> np.ndarray:
    return np.append(solved.ids, 0)[solved.nodes_under(strokes)]


def _mend(solved: Solution, strokes: Strokes, pairs: list[tuple[int, int]]) -> None:
    """Two sides that mostly lie on two objects already only move the boundary between those, and make no third."""
    under = solved.nodes_under(strokes)
    for pair in pairs:
        sides = [under[(strokes.classes == one) & (under >= 0)] for one in pair]
        a, b = (np.bincount(solved.ids[nodes], minlength=1).argmax() for nodes in sides)
        for nodes, own, other in zip(sides, (a, b), (b, a), strict=True):
            solved.ids[nodes[solved.ids[nodes] == other]] = own


def _carry(solved: Solution, seen: Sequence[FrameRecord], starts: np.ndarray, frame: int, names: np.ndarray) -> None:
    """Share the nodes of these objects out as they are in ``frame``."""
    ids = np.split(solved.ids, starts[1:])
    for way, stop in ((1, len(seen)), (-1, -1)):
        for t in range(frame + way, stop, way):
            links, before, now = seen[max(t, t - way)].back, ids[t - way], ids[t]
            own = np.isin(now, names)
            step = _matrix(links, links.pairs[::-way], (len(now), len(before)))
            votes = given = _shares(step @ (before[:, None] == names)) * own[:, None]
            near = _matrix(seen[t].within, seen[t].within.pairs, (len(now),) * 2)
            near += near.T
            for _ in range(_ROUNDS):
                votes = _shares(given + _SPREAD * _shares(near @ votes)) * own[:, None]
            if not votes.any():
                break
            now[votes.any(1)] = names[votes[votes.any(1)].argmax(1)]


def _matrix(links: Links, pairs: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((links.weights * expit(links.affinity.astype(float)), tuple(pairs.astype(int))), shape)


def _shares(votes: np.ndarray) -> np.ndarray:
    return votes / np.maximum(votes.sum(1, keepdims=True), 1e-12)
