"""Check a caller's joins and splits, and sort their points into classes that each lie in one object."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from napari_gnnseg.core.layout import Layout


class ContradictoryStrokes(ValueError):
    """No labels can obey all the strokes, because they join what they also split."""


@dataclass(frozen=True)
class Strokes:
    """The points of all joins and splits. The arrays have one row for each point."""

    frames: np.ndarray
    """The number of the image or volume that each point is in."""
    places: np.ndarray
    """The coordinates (n, ndim) within that image or volume."""
    strokes: np.ndarray
    """The number of the stroke that each point belongs to."""
    classes: np.ndarray
    """Each point's class. Strokes that are joined, or that cross, have the same one."""
    joined: frozenset[int]
    """The classes that must be one object. The others are just one side of a split."""
    apart: frozenset[tuple[int, int]]
    """The pairs of classes that must be in different objects."""

    def part(self, points: np.ndarray) -> "Strokes":
        """Return only the points that a mask selects."""
        rows = {name: getattr(self, name)[points] for name in ("frames", "places", "strokes", "classes")}
        return replace(self, **rows)

    def conflicts(self, classes: set[int]) -> list[tuple[int, int]]:
        """Return the pairs among ``classes`` that must be in different objects."""
        return [pair for pair in self.apart if set(pair) <= classes]


def components(count: int, pairs: Any) -> np.ndarray:
    """Return the connected component of each of ``count`` nodes, which the (n, 2) ``pairs`` connect."""
    u, v = np.reshape(pairs, (-1, 2)).astype(int).T
    graph = sparse.coo_array((np.ones(len(u), bool), (u, v)), shape=(count, count))
    return sparse.csgraph.connected_components(graph, directed=False)[1]


def read_strokes(join: Sequence[Any], split: Sequence[Any], layout: Layout) -> Strokes:
    """Check the options ``join`` and ``split`` of `cut`, and return their points."""
    drawn: list[np.ndarray] = []
    lists: dict[str, list[range]] = {"join": [], "split": []}
    for name, given in (("join", join), ("split", split)):
        for strokes in _listed(given, name):
            found = [_points(stroke, name, layout.shape) for stroke in _listed(strokes, name)]
            if len(found) < (least := 1 if name == "join" else 2):
                raise ValueError(f"{name} has a list of {len(found)} strokes. Pass {least} or more in each.")
            lists[name].append(range(len(drawn), len(drawn) + len(found)))
            drawn += found
    points = np.vstack([np.zeros((0, len(layout.shape)), int), *drawn])
    strokes = np.arange(len(drawn)).repeat([len(one) for one in drawn])
    # Strokes that cross have a pixel in common, so they cannot be in different objects.
    _, first, pixel = np.unique(
        np.ravel_multi_index(tuple(points.T), layout.shape), return_index=True, return_inverse=True
    )
    together = [(own[0], other) for own in lists["join"] for other in own]
    classes = components(len(drawn), [*together, *zip(strokes[first][pixel], strokes, strict=True)])
    apart = set()
    for index, own in enumerate(lists["split"]):
        for a, b in combinations(classes[own].tolist(), 2):
            if a == b:
                raise ContradictoryStrokes(
                    f"The strokes contradict each other: those of split {index + 1} cross, or a join or other strokes "
                    "connect them. Remove one."
                )
            apart.add((a, b))
    along = {
        letter: points[:, layout.axes.index(letter)] if letter in layout.axes else 0 * strokes for letter in "ITZYX"
    }
    if any(np.ptp(along["I"][np.isin(strokes, own)]) for own in lists["join"]):
        raise ValueError("join has strokes in different images along I, which share no objects. Pass T for a movie.")
    return Strokes(
        along["I"] * layout.length + along["T"],
        np.column_stack([along[letter] for letter in layout.space]),
        strokes,
        classes[strokes],
        frozenset(int(classes[own[0]]) for own in lists["join"]),
        frozenset(apart),
    )


def _listed(given: Any, name: str) -> list[Any]:
    if isinstance(given, str) or not np.iterable(given):
        raise TypeError(f"{name} has {given!r} in place of a list. Pass lists of strokes, as in {name}=[[a, b]].")
    return list(given)


def _points(stroke: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Return a stroke as whole coordinates (n, ndim) within ``shape``."""
    try:
        points = np.array(stroke, float, ndmin=2)
    except (TypeError, ValueError):
        points = np.zeros((0, 0))
    if points.shape[1:] != (len(shape),) or not len(points):
        raise ValueError(
            f"{name} has the stroke {stroke!r:.60}. Pass {name}=[[a, b], ...], where a and b are each a point of "
            f"{len(shape)} coordinates, or an array of such points."
        )
    points = np.floor(points + 0.5)
    if not (inside := ((points >= 0) & (points < shape)).all(1)).all():
        raise ValueError(f"{name} has the point {points[~inside][0].tolist()}. Pass points within the shape {shape}.")
    return points.astype(int)
