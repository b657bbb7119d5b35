"""The actions that bring objects in or take them out: add, drop, keep and paint."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from napari_gnnseg.segmentation.corrections.canvas import Canvas
from napari_gnnseg.segmentation.corrections.finding import add_found, follow_found, known_part
from napari_gnnseg.segmentation.corrections.following import follow_object
from napari_gnnseg.segmentation.corrections.lines import connected, normal_of, surrounded
from napari_gnnseg.segmentation.corrections.pieces import Piece, diameter_of
from napari_gnnseg.segmentation.corrections.proposing import Search
from napari_gnnseg.segmentation.corrections.relinking import find_family, reconnect
from napari_gnnseg.segmentation.corrections.runs import FRAME, OLD, differences, draw, inverse
from napari_gnnseg.segmentation.corrections.strokes import NoEffect, by_frame
from napari_gnnseg.segmentation.corrections.workbench import Workbench

ON_NOTHING = "That stroke is on no object."
_NEIGHBOURS = 8
# A rim is thinner than this share of the object within it.
_RIM = 0.75


def add(bench: Workbench, strokes: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Make an object of what lies under each stroke, or within it if it is closed. Return a point of each."""
    canvas, marks = bench.canvas, []
    for t, places in (part for stroke in strokes for part in by_frame(stroke).items()):
        if (inside := surrounded(places, canvas.layout.space_shape)) is not None:
            _add_outlined(bench, t, inside)
            marks.append(np.append(t, inside.middle)[None])
        elif bench.finder is not None:
            if len(known := add_found(bench.finder, bench, t, places)):
                marks.append(np.append(t, known[0])[None])
        elif len(free := free_places(bench, t, places)) * 2 >= len(places):
            add_object(bench, t, free)
            marks.append(np.append(t, free[0])[None])
    if not marks:
        raise NoEffect("There is an object there already, or no image. To redraw an object, draw all around it.")
    return marks


def free_places(bench: Workbench, t: int, places: np.ndarray) -> np.ndarray:
    """Return those of ``places`` that are in no object, and not missing from the image."""
    places, missing = places[bench.canvas.frames[t][*places.T] == 0], bench.evidence_of(t).missing
    return places if missing is None else places[~missing[*places.T]]


def propose(bench: Workbench, t: int, places: np.ndarray, own: int = 0) -> Piece:
    """Return the free pixels of the object at ``places``, which may go on in the object ``own``."""
    labels, line = bench.canvas.frames[t], connected(places)
    line = line[np.isin(labels[*line.T], (0, own))]
    if bench.finder is None:
        found = Search(bench.evidence_of(t), labels, line, own).whole(_usual_diameter(bench, t, places.mean(0)))
    else:
        found = known_part(bench, t, bench.finder.outline(t, line))
    found = Piece.of(np.vstack([found.places, places]))
    return Piece(found.box, found.mask & (labels[found.box] == 0))


def add_object(bench: Workbench, t: int, places: np.ndarray) -> None:
    """Add the object at these free ``places``, and follow it through time."""
    label = bench.canvas.new_id()
    bench.canvas.fill(t, propose(bench, t, places), label)
    _follow(bench, t, label)


def _follow(bench: Workbench, t: int, label: int) -> None:
    if bench.finder is not None:
        follow_found(bench.finder, bench, t, bench.canvas.piece(t, label), [label])
    elif bench.canvas.layout.length > 1:
        for way in (1, -1):
            follow_object(bench.canvas, bench.evidence_of, label, t, way)
        find_family(bench.canvas, label, t, bench.spacing)
        reconnect(bench.canvas, label, t, bench.spacing)


def _add_outlined(bench: Workbench, t: int, inside: Piece) -> None:
    """Make one object of ``inside``. It replaces the objects that lie mostly in it, and takes from the others."""
    canvas = bench.canvas
    labels, normal = canvas.frames[t], normal_of(inside.places) if inside.mask.ndim == 3 else None
    under, shared = np.unique(labels[inside.box][inside.mask], return_counts=True)
    replaced = []
    for label, count in sorted(zip(under.tolist(), shared.tolist(), strict=True), key=lambda one: -one[1]):
        if label:
            old = canvas.piece(t, label)
            if normal is not None:
                box = (*old.box[:normal], inside.box[normal], *old.box[normal + 1 :])
                old = Piece(box, old.seen_in(box))
            if 2 * count > old.size or (2 * count > inside.size and _is_rim_of(old, inside)):
                replaced.append(label)
                canvas.fill(t, old, 0)
    label = replaced[0] if replaced else canvas.new_id()
    if normal is not None and not replaced:
        solid = Search(bench.evidence_of(t), labels, inside.middle[None]).solid(inside.tight(), normal)
        solid.mask[(slice(None),) * normal + (inside.corner[normal] - solid.corner[normal],)] = False
        canvas.fill(t, solid, label)
    canvas.fill(t, inside, label)
    if not replaced:
        _follow(bench, t, label)


def _is_rim_of(old: Piece, inside: Piece) -> bool:
    """Return whether what an outline leaves of an object is a rim, and too thin to be another object."""
    rest, own = (np.pad(mask.squeeze(), 1) for mask in (old.mask & ~inside.seen_in(old.box), inside.mask))
    return bool(ndimage.distance_transform_edt(rest).max() < _RIM * ndimage.distance_transform_edt(own).max())


def _usual_diameter(bench: Workbench, t: int, place: np.ndarray) -> float | None:
    """Return the median diameter of the objects nearest to ``place``, or None if the frame has none."""
    sizes, corners = bench.canvas.sizes[t], bench.canvas.corners[t]
    if not sizes:
        return None
    labels = list(sizes)
    boxes = np.array([corners[label] for label in labels]).reshape(len(labels), 2, 3)[..., -len(place) :]
    near = np.argsort(np.square((boxes.mean(1) - place) * bench.spacing).sum(1), kind="stable")[:_NEIGHBOURS]
    return float(diameter_of(np.median([sizes[labels[row]] for row in near]), bench.spacing))


def drop(bench: Workbench, strokes: Sequence[np.ndarray]) -> None:
    """Remove the tracks under the strokes."""
    canvas = bench.canvas
    if not (objects := canvas.objects_under(np.vstack(strokes))):
        raise NoEffect(ON_NOTHING)
    for t, label in objects:
        canvas.rename(label, 0, canvas.track(label, t))


def keep(bench: Workbench, strokes: Sequence[np.ndarray]) -> None:
    """Remove all tracks but those under the strokes."""
    canvas = bench.canvas
    if not (objects := canvas.objects_under(np.vstack(strokes))):
        raise NoEffect(ON_NOTHING)
    kept: dict[int, set[int]] = {}
    for t, label in objects:
        kept.setdefault(canvas.clip(t).start, set()).add(label)
    new = np.zeros(canvas.layout.space_shape, np.uint32)
    for t, frame in enumerate(canvas.frames):
        labels = kept.get(canvas.clip(t).start, set()) & canvas.sizes[t].keys()
        pieces = {label: canvas.piece(t, label) for label in labels}
        for label, piece in pieces.items():
            new[piece.box][piece.mask] = label
        canvas.write(differences(frame, new, t, [0] * frame.ndim))
        for piece in pieces.values():
            new[piece.box] = 0


def keep_too(canvas: Canvas, strokes: Sequence[np.ndarray], removed: np.ndarray) -> None:
    """Bring back the tracks under the strokes, out of the runs that a `keep` has just ``removed``."""
    wanted = np.zeros(len(removed), bool)
    for t, places in by_frame(np.vstack(strokes)).items():
        before, own = np.zeros(canvas.layout.space_shape, np.uint32), inverse(removed[removed[:, FRAME] == t])
        own[:, FRAME] = 0
        draw([before], own)
        labels, clip = before[*places.T][canvas.frames[t][*places.T] == 0], canvas.clip(t)
        wanted |= np.isin(removed[:, OLD], labels) & (clip.start <= removed[:, FRAME]) & (removed[:, FRAME] < clip.stop)
    if not wanted.any():
        raise NoEffect("That stroke is on no object that was removed.")
    canvas.write(inverse(removed[wanted]))


def paint(canvas: Canvas, stroke: np.ndarray, label: int) -> None:
    """Give the pixels of a stroke an id."""
    for t, places in by_frame(stroke).items():
        canvas.fill(t, Piece.of(places), label)
