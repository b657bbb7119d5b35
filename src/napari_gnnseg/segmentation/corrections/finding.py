"""Adding an object to a movie with an `ObjectFinder`, which sees the pictures and not the labels.

The object stays behind other tracks, which may pass in front. It takes pixels only from those that had it wrongly.
"""

from collections.abc import Collection
from itertools import chain

import numpy as np
from scipy import ndimage

from napari_gnnseg.core.boxes import grown, shape_of
from napari_gnnseg.core.waiting import sleeping_threads
from napari_gnnseg.segmentation.corrections.canvas import Canvas
from napari_gnnseg.segmentation.corrections.lines import connected
from napari_gnnseg.segmentation.corrections.pieces import Piece
from napari_gnnseg.segmentation.corrections.relinking import merge
from napari_gnnseg.segmentation.corrections.workbench import ObjectFinder, Workbench

# An object may be partly hidden by what is within so many pixels of it.
_NEAR = 3


@sleeping_threads()
def add_found(finder: ObjectFinder, bench: Workbench, t: int, places: np.ndarray) -> np.ndarray:
    """Add the object at ``places``, or lengthen its track if it has one. Return the places that it covers."""
    canvas, known = bench.canvas, known_part(bench, t, Piece.of(places)).places
    if len(known):
        found = Piece.of(np.vstack([known_part(bench, t, finder.outline(t, connected(places))).places, known]))
        wrong = np.unique(canvas.frames[t][*known.T]).tolist()
        if not (label := _same_object(canvas, t, found)):
            _draw(bench, t, found, label := canvas.new_id(), wrong)
        follow_found(finder, bench, t, _over(canvas, t, found, [label, *wrong]), label, wrong)
        known = known[canvas.frames[t][*known.T] > 0]
    return known


@sleeping_threads()
def follow_found(
    finder: ObjectFinder, bench: Workbench, t: int, drawn: Piece, label: int, wrong: Collection[int] = ()
) -> None:
    """Draw an object wherever ``finder`` sees it, over the tracks ``wrong``. It takes up the tracks that are of it."""
    canvas = bench.canvas
    around = grown(drawn.box, [_NEAR] * 2, canvas.layout.space_shape)
    is_in_view = np.array_equal(shape_of(around), np.add(drawn.mask.shape, 2 * _NEAR))
    beside = ndimage.maximum_filter(drawn.seen_in(around), 2 * _NEAR + 1)
    is_whole = bool(is_in_view and np.isin(canvas.frames[t][around][beside], (0, label)).all())
    sightings = chain(*(finder.follow(drawn, t, way, is_whole=is_whole) for way in (1, -1)))
    for done, (frame, found) in enumerate(sightings):
        bench.report("add", done, canvas.layout.length - 1)
        other = _same_object(canvas, frame, found)
        if other and set(canvas.track(label, t)).isdisjoint(canvas.track(other, t)):
            merge(canvas, other, label, t)
            label = other
        elif found.size and label not in canvas.sizes[frame]:
            _draw(bench, frame, found, label, wrong)


def known_part(bench: Workbench, t: int, piece: Piece) -> Piece:
    """Return those pixels of ``piece`` that are not missing from the image."""
    missing = bench.evidence_of(t).missing
    return piece if missing is None else Piece(piece.box, piece.mask & ~missing[piece.box])


def _draw(bench: Workbench, t: int, piece: Piece, label: int, wrong: Collection[int]) -> None:
    bench.canvas.fill(t, _over(bench.canvas, t, known_part(bench, t, piece), wrong), label)


def _over(canvas: Canvas, t: int, piece: Piece, labels: Collection[int]) -> Piece:
    """Return those pixels of ``piece`` that are free, or have one of these ``labels``."""
    return Piece(piece.box, piece.mask & np.isin(canvas.frames[t][piece.box], [0, *labels]))


def _same_object(canvas: Canvas, t: int, piece: Piece) -> int:
    """Return the id of the object whose IoU with ``piece`` is over one half, or 0 if there is none."""
    labels, counts = np.unique(canvas.frames[t][piece.box][piece.mask], return_counts=True)
    shares = zip(labels.tolist(), counts.tolist(), strict=True)
    return next((label for label, count in shares if label and 3 * count > piece.size + canvas.sizes[t][label]), 0)
