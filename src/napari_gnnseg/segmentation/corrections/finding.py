"""Adding an object to a movie with an `ObjectFinder`, which sees the pictures and not the labels.

The object stays behind other tracks, which may pass in front. It takes pixels only from those that had it wrongly.
"""

from collections import Counter
from collections.abc import Collection, Mapping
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

# An object may be partly hidden by what is within so many pixels of it, and a stroke may slip by as many.
_NEAR = 3
# A track is of an object if it lies on it in this share of the frames that have both.
_OFTEN = 0.75


@sleeping_threads()
def add_found(finder: ObjectFinder, bench: Workbench, t: int, places: np.ndarray) -> np.ndarray:
    """Add the object at ``places``, or lengthen its track if it has one. Return the places that it covers."""
    canvas, known = bench.canvas, known_part(bench, t, Piece.of(places)).places
    if len(known):
        line = connected(places)
        found = Piece.of(np.vstack([known_part(bench, t, finder.outline(t, line)).places, known]))
        labels, counts = np.unique(canvas.frames[t][*line.T], return_counts=True)
        meant = labels[(labels > 0) & ((counts > _NEAR) | (counts == counts.max()))].tolist()
        label = follow_found(finder, bench, t, _over(canvas, t, found, meant), meant)
        known = known[canvas.frames[t][*known.T] == label]
    return known


@sleeping_threads()
def follow_found(finder: ObjectFinder, bench: Workbench, t: int, start: Piece, meant: Collection[int]) -> int:
    """Make one track of the object ``start`` wherever ``finder`` sees it, and return its id.

    It takes up the tracks that are of it, and takes its pixels from the other ones among ``meant``.
    """
    canvas, sightings = bench.canvas, {t: start}
    is_whole = _is_in_full_view(canvas, t, start)
    for frame, found in chain(*(finder.follow(start, t, way, is_whole=is_whole) for way in (1, -1))):
        bench.report("add", len(sightings) - 1, canvas.layout.length - 1)
        sightings[frame] = found
    sightings = {frame: found for frame, found in sightings.items() if found.size}
    label, *others = _tracks_of(canvas, sightings, meant) or [canvas.new_id()]
    for other in others:
        merge(canvas, label, other, t)
    wrong = [one for one in meant if one not in (label, *others)]
    for frame, found in sightings.items():
        if _same_object(canvas, frame, found) in (0, *wrong):
            canvas.fill(frame, _over(canvas, frame, known_part(bench, frame, found), wrong), label)
            _clear_rims(canvas, frame, found, wrong)
    return label


def known_part(bench: Workbench, t: int, piece: Piece) -> Piece:
    """Return those pixels of ``piece`` that are not missing from the image."""
    missing = bench.evidence_of(t).missing
    return piece if missing is None else Piece(piece.box, piece.mask & ~missing[piece.box])


def _is_in_full_view(canvas: Canvas, t: int, piece: Piece) -> bool:
    """Return whether neither the frame's edge nor another object is near enough to hide a part of ``piece``."""
    around = grown(piece.box, [_NEAR] * 2, canvas.layout.space_shape)
    inside = piece.seen_in(around)
    beside = canvas.frames[t][around][ndimage.maximum_filter(inside, 2 * _NEAR + 1) & ~inside]
    is_within = np.array_equal(shape_of(around), np.add(piece.mask.shape, 2 * _NEAR))
    return bool(is_within and np.isin(beside, (0, _same_object(canvas, t, piece))).all())


def _tracks_of(canvas: Canvas, sightings: Mapping[int, Piece], meant: Collection[int]) -> list[int]:
    """Return the tracks of the object that was sighted, oldest first. Those among ``meant`` may be only parts of it."""
    on_it = Counter[int]()
    for t, found in sightings.items():
        under = canvas.frames[t][found.box][found.mask]
        parts = {one for one in meant if 2 * np.count_nonzero(under == one) > canvas.sizes[t].get(one, 0)}
        on_it.update({_same_object(canvas, t, found), *parts} - {0})
    return sorted(one for one in on_it if on_it[one] >= _OFTEN * sum(one in canvas.sizes[t] for t in sightings))


def _clear_rims(canvas: Canvas, t: int, piece: Piece, labels: Collection[int]) -> None:
    """Remove the thin strips that are left of these ``labels`` around ``piece``."""
    width = 2 * _NEAR + 1
    around = grown(piece.box, [2 * width] * 2, canvas.layout.space_shape)
    left = np.isin(canvas.frames[t][around], list(labels))
    if left.any():
        beside = ndimage.maximum_filter(piece.seen_in(around), 2 * width - 1)
        canvas.fill(t, Piece(around, left & beside & ~ndimage.grey_opening(left, width)), 0)


def _over(canvas: Canvas, t: int, piece: Piece, labels: Collection[int]) -> Piece:
    """Return those pixels of ``piece`` that are free, or have one of these ``labels``."""
    return Piece(piece.box, piece.mask & np.isin(canvas.frames[t][piece.box], [0, *labels]))


def _same_object(canvas: Canvas, t: int, piece: Piece) -> int:
    """Return the id of the object whose IoU with ``piece`` is over one half, or 0 if there is none."""
    labels, counts = np.unique(canvas.frames[t][piece.box][piece.mask], return_counts=True)
    shares = zip(labels.tolist(), counts.tolist(), strict=True)
    return next((label for label, count in shares if label and 3 * count > piece.size + canvas.sizes[t][label]), 0)
