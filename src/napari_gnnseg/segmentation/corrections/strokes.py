"""Checking a caller's joins and splits, and sorting their points into classes that each lie in one object."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from napari_gnnseg.core.layout import Layout


@dataclass(frozen=True)
class Strokes:
    """The arrays have one row for each point."""

    frames: np.ndarray
    """The number of its image or volume."""
    places: np.ndarray
    """(n, ndim), within that."""
    strokes: np.ndarray
    classes: np.ndarray
    joined: frozenset[int]
    """The classes that must be one object. The others are just one side of a split."""
    apart: frozenset[tuple[int, int]]

    def part(self, points: np.ndarray) -> "Strokes":
        rows = {name: getattr(self, name)[points] for name in ("frames", "places", "strokes", "classes")}
        return replace(self, **rows)

    def conflicts(self, classes: set[int]) -> list[tuple[int, int]]:
        return [pair for pair in self.apart if set(pair) <= classes]


def components(count: int, pairs: Any) -> np.ndarray:
    """The connected component of each of ``count`` things, which the (n, 2) ``pairs`` connect."""
    u, v = np.reshape(pairs, (-1, 2)).astype(int).T
    graph = sparse.coo_array((np.ones(len(u), bool), (u, v)), shape=(count, count))
    return sparse.csgraph.connected_components(graph, directed=False)[1]


def read_strokes(join: Sequence[Any], split: Sequence[Any], layout: Layout) -> Strokes:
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
                raise ValueError(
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
