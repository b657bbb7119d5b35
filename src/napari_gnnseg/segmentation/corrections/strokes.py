"""Check a caller's corrections, and find where their strokes lie in the frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_gnnseg.core.layout import Layout

KINDS = ("join", "split", "add", "drop", "keep", "divide", "paint")


class ContradictoryStrokes(ValueError):
    """No labels can obey all the strokes, as when they join what they also split."""


class NoEffect(Exception):
    """A correction has nothing to act on. The message tells the user why."""


class CrossingStrokes(NoEffect):
    """The strokes of a split have a pixel in common."""


@dataclass(frozen=True, eq=False)
class Correction:
    """One action of the user's.

    Attributes
    ----------
    kind : str
        ``"join"``, ``"split"``, ``"add"``, ``"drop"``, ``"keep"``, ``"divide"`` or ``"paint"``.
    strokes : tuple of arrays
        Each has points (n, ndim) in the labels' coordinates.
    ids : tuple of int
        Only for painting: the id that each stroke was painted with.
    anchors : tuple of points
        Only for painting: a pixel of the object that had that id, or None if there was no such object.
    """

    kind: str
    strokes: tuple[np.ndarray, ...]
    ids: tuple[int, ...] = ()
    anchors: tuple[tuple[int, ...] | None, ...] = ()


def read_correction(kind: str, strokes: Any, layout: Layout) -> Correction:
    """Check the strokes of one correction, which must not be painting."""
    if kind not in KINDS[:-1]:
        raise ValueError(f"A correction has the kind {kind!r}. Pass one of {', '.join(KINDS[:-1])}.")
    found = tuple(read_points(stroke, kind, layout.shape) for stroke in listed(strokes, kind))
    if not found:
        raise ValueError(f"{kind} has a list of 0 strokes. Pass 1 or more in each.")
    if kind == "split" and len(found) == 1 and not np.ptp(found[0], axis=0).any():
        raise ValueError("split has a list of one point. Pass 2 or more strokes in each, or one line to cut along.")
    if kind == "divide" and len(found) != 3:
        raise ValueError(f"divide has a list of {len(found)} strokes. Pass divide=[[mother, daughter, daughter]].")
    if kind == "divide" and layout.length == 1:
        raise ValueError(f"divide needs a movie, and the labels have the axes {layout.axes}. Pass axes with a T.")
    if kind in ("join", "divide") and np.ptp(locate(np.vstack(found), layout)[:, 0] // layout.length):
        raise ValueError(f"{kind} has strokes in different images along I, which share no objects. Pass T for a movie.")
    return Correction(kind, found)


def read_corrections(given: Any, layout: Layout) -> list[Correction]:
    """Check a list of `Correction`, or of pairs of a kind and its strokes."""
    found = []
    for one in listed(given, "corrections"):
        if isinstance(one, Correction) and one.kind == "paint":
            for points in (*one.strokes, *filter(None, one.anchors)):
                read_points(points, "paint", layout.shape)
            found.append(one)
        elif isinstance(one, Correction):
            found.append(read_correction(one.kind, one.strokes, layout))
        elif isinstance(one, Sequence) and len(one) == 2 and isinstance(one[0], str):
            found.append(read_correction(one[0], one[1], layout))
        else:
            raise TypeError(f'corrections has {one!r:.60}. Pass pairs of a kind and strokes, as in [("drop", [a])].')
    return found


def listed(given: Any, name: str) -> list[Any]:
    """Return the items of the argument ``name``, which must be a list or the like."""
    if isinstance(given, str) or not np.iterable(given):
        raise TypeError(f"{name} has {given!r} in place of a list. Pass lists of strokes, as in {_example(name)}.")
    return list(given)


def read_points(stroke: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Return a stroke as whole coordinates (n, ndim) within ``shape``."""
    try:
        points = np.array(stroke, float, ndmin=2)
    except (TypeError, ValueError):
        points = np.zeros((0, 0))
    if points.shape[1:] != (len(shape),) or not len(points):
        raise ValueError(
            f"{name} has the stroke {stroke!r:.60}. Pass {_example(name)}, where a and b are each a point of "
            f"{len(shape)} coordinates, or an array of such points."
        )
    points = np.floor(points + 0.5)
    if not (inside := ((points >= 0) & (points < shape)).all(1)).all():
        raise ValueError(f"{name} has the point {points[~inside][0].tolist()}. Pass points within the shape {shape}.")
    return points.astype(int)


def _example(name: str) -> str:
    return f"{name}=[a, b]" if name in ("add", "drop", "keep") else f"{name}=[[a, b], ...]"


def locate(points: np.ndarray, layout: Layout) -> np.ndarray:
    """Convert points of the labels to rows of a frame's number and the place in that frame."""
    along = dict.fromkeys("IT", np.zeros(len(points), int)) | dict(zip(layout.axes, points.T, strict=True))
    places = layout.upright_places(np.column_stack([along[letter] for letter in layout.space]))
    return np.column_stack([along["I"] * layout.length + along["T"], places])


def by_frame(stroke: np.ndarray) -> dict[int, np.ndarray]:
    """Return the places that a located stroke has in each frame, with the frames in order."""
    return {t: stroke[stroke[:, 0] == t, 1:] for t in np.unique(stroke[:, 0]).tolist()}
