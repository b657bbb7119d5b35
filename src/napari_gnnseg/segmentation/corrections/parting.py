"""The actions that part objects and tracks: a split by strokes or along a line, and a division."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import sparse

from napari_gnnseg.segmentation.corrections import relinking
from napari_gnnseg.segmentation.corrections.adding import ON_NOTHING, add_object, free_places
from napari_gnnseg.segmentation.corrections.lines import connected, normal_of, prolonged, sides_of
from napari_gnnseg.segmentation.corrections.pieces import Piece, filled
from napari_gnnseg.segmentation.corrections.splitting import split_object
from napari_gnnseg.segmentation.corrections.strokes import CrossingStrokes, NoEffect, by_frame
from napari_gnnseg.segmentation.corrections.workbench import Workbench


def split(bench: Workbench, strokes: Sequence[np.ndarray]) -> None:
    """Put the strokes into different objects, and into different tracks."""
    canvas, frames = bench.canvas, [by_frame(stroke) for stroke in strokes]
    pixels = [set(map(tuple, stroke.tolist())) for stroke in strokes]
    if any(not first.isdisjoint(second) for first, second in combinations(pixels, 2)):
        raise CrossingStrokes("The strokes of that split cross. Draw one on each side of the boundary.")
    for stroke, own in zip(strokes, frames, strict=True):
        if not canvas.objects_under(stroke):
            t, places = next(iter(own.items()))
            if not bench.strict or not len(free := free_places(bench, t, places)):
                raise NoEffect(f"{ON_NOTHING} Draw on each side of the missed boundary, or one line along it.")
            add_object(bench, t, free)
    for t in sorted(set[int]().union(*frames)):
        _split_in_frame(bench, t, [own[t] for own in frames if t in own])
    for first, second in combinations(strokes, 2):
        _split_in_time(bench, first, second)


def _split_in_frame(bench: Workbench, t: int, strokes: Sequence[np.ndarray]) -> None:
    """Divide each object that has several of the strokes.

    A stroke that lies mostly on a neighbour only moves the boundary: its share goes to that neighbour.
    """
    canvas = bench.canvas
    under = [canvas.frames[t][*places.T] for places in strokes]
    homes = [_commonest(labels) for labels in under]
    for label in np.unique(np.concatenate(under)).tolist():
        present = [number for number, labels in enumerate(under) if label and label in labels]
        if len(present) < 2:
            continue
        piece = canvas.piece(t, label)
        seeds = np.zeros(piece.mask.shape, np.int32)
        for side, number in enumerate(present, 1):
            seeds[*(strokes[number][under[number] == label] - piece.corner).T] = side
        sides = _sides_that_keep_joins(bench, t, piece, seeds)
        own_homes = [homes[number] for number in present]
        if homes.count(label) == 1 and len(set(homes)) == len(homes) and label in own_homes:
            canvas.fill(t, piece, np.array([0, *own_homes])[sides])
        else:
            _part(bench, t, label, piece, sides)


def _commonest(labels: np.ndarray) -> int:
    found, counts = np.unique(labels[labels > 0], return_counts=True)
    return int(found[counts.argmax()]) if len(found) else 0


def _sides_that_keep_joins(bench: Workbench, t: int, piece: Piece, seeds: np.ndarray) -> np.ndarray:
    """Split ``piece``, and put each earlier join on it wholly on one side, unless the split is aimed at that join."""
    evidence, joins = bench.evidence_of(t), _joins_on(bench, t, piece)
    while True:
        sides = split_object(evidence, piece, seeds)
        if not (broken := [number for number, at in enumerate(joins) if np.ptp(sides[*at])]):
            return sides
        at, nodes = joins.pop(broken[0]), evidence.nodes(piece.box)
        touched = np.unique(seeds[*at])
        if not touched.any() or not bench.strict:
            touched = np.unique(seeds[np.isin(nodes, nodes[*at])])
        if np.count_nonzero(touched) <= 1 or (bench.strict and not seeds[*at].any()):
            seeds[*at] = touched.max() or _commonest(sides[*at])


def _joins_on(bench: Workbench, t: int, piece: Piece) -> list[np.ndarray]:
    """Return the indices (ndim, n) in ``piece`` of each earlier join on it. Joins that cross count as one."""
    found = []
    for points in bench.joins:
        places = points[points[:, 0] == t, 1:] - piece.corner
        places = places[((places >= 0) & (places < piece.mask.shape)).all(1)]
        if len(places := places[piece.mask[*places.T]]):
            found.append(places)
    if not found:
        return []
    places, joins = np.vstack(found), np.arange(len(found)).repeat([len(one) for one in found])
    pixels = np.unique(places, axis=0, return_inverse=True)[1].ravel()
    members = sparse.csr_array((np.ones(len(joins)), (joins, pixels)))
    groups = sparse.csgraph.connected_components(members @ members.T)[1][joins]
    return [places[groups == group].T for group in np.unique(groups)]


def _part(bench: Workbench, t: int, label: int, piece: Piece, sides: np.ndarray) -> None:
    """Make objects of the ``sides`` of the object ``label``, in this frame and in those around it."""
    canvas, frames = bench.canvas, bench.canvas.track(label, t)
    parts = [canvas.new_id() for _ in range(sides.max())]
    canvas.fill(t, piece, np.array([0, *parts])[sides])
    if len(frames) > 1:
        for way in (1, -1):
            bench.follow_split(canvas, bench.evidence_of, label, parts, t, way)
    first, last = min(canvas.track(part, t)[0] for part in parts), max(canvas.track(part, t)[-1] for part in parts)
    left, daughters = canvas.track(label, t), relinking.daughters_of(canvas, label)
    if len(parts) == len(daughters) and left and left[-1] < first:
        # The division was found too late.
        for daughter in daughters:
            del canvas.parents[daughter]
        canvas.parents |= {part: [label] for part in parts}
    else:
        ends = [(end, beyond) for end, beyond in ((first, first - 1), (last, last + 1)) if beyond in left]
        heir = max(parts, key=lambda part: canvas.sizes[t][part])
        for end, beyond in ends[:1]:
            there = [part for part in parts if part in canvas.sizes[end]]
            heir = min(there, key=lambda part: relinking.distance(canvas, (end, part), (beyond, label), bench.spacing))
        canvas.rename(heir, label, canvas.track(heir, t))
        parts.remove(heir)
    for part in parts if canvas.layout.length > 1 else ():
        relinking.reconnect(canvas, part, t, bench.spacing)


def _split_in_time(bench: Workbench, first: np.ndarray, second: np.ndarray) -> None:
    """Begin a new track at the later of two strokes, or part a daughter from her mother."""
    canvas = bench.canvas
    if not (canvas.objects_under(first) and canvas.objects_under(second)):
        return
    (start, head), (stop, tail) = sorted(canvas.objects_under(stroke)[0] for stroke in (first, second))
    if start == stop or stop not in canvas.clip(start):
        return
    if head == tail:
        relinking.detach(canvas, head, stop)
    elif head in canvas.parents.get(tail, ()):
        relinking.part_from_mother(canvas, tail, start)


def split_along(bench: Workbench, stroke: np.ndarray) -> list[np.ndarray]:
    """Cut the objects that a line crosses. Return a point on each side of the last of them."""
    canvas, frames = bench.canvas, by_frame(stroke)
    t, places = next(iter(frames.items()))
    if len(frames) > 1 or (places.shape[1] == 3 and normal_of(places) is None):
        raise ValueError("split has a line that leaves its plane. Draw it within one plane of one frame.")
    line = connected(places)
    crossed = [label for _, label in canvas.objects_under(np.insert(line, 0, t, axis=1))]
    if not crossed:
        raise NoEffect(ON_NOTHING)
    pieces = {label: canvas.piece(t, label) for label in crossed}
    cuts = {label: seeds for label, piece in pieces.items() if (seeds := sides_of(line, piece)) is not None}
    if not cuts:
        # The line stops short of the outline.
        piece = pieces[crossed[0]]
        if (seeds := sides_of(prolonged(line, max(piece.mask.shape)), piece)) is None:
            raise NoEffect("That line parts nothing. Draw it right across the object.")
        cuts = {crossed[0]: seeds}
    for label, flat in cuts.items():
        piece = pieces[label]
        if flat.ndim == 2:
            sides = filled(flat, flat > 0) * piece.mask
        else:
            sides = split_object(bench.evidence_of(t), piece, flat)
        _part(bench, t, label, piece, sides)
    return [np.append(t, Piece(piece.box, flat == side).middle)[None] for side in range(1, flat.max() + 1)]


def divide(bench: Workbench, strokes: Sequence[np.ndarray]) -> None:
    """Make the objects under the last two strokes the daughters of the object under the first."""
    canvas = bench.canvas
    if not all(objects := [canvas.objects_under(stroke) for stroke in strokes]):
        raise NoEffect(f"{ON_NOTHING} Draw on the mother, and then on each daughter.")
    if objects[0][0][0] >= min(objects[1][0][0], objects[2][0][0]):
        raise NoEffect("The mother must be in an earlier frame than both daughters.")
    if objects[1][0] == objects[2][0]:
        split(bench, strokes[1:])
    mother, *daughters = (canvas.objects_under(stroke)[0] for stroke in strokes)
    if daughters[0][1] == daughters[1][1]:
        raise NoEffect("Both daughters are on one track. Draw on two objects.")
    relinking.divide(canvas, mother, daughters)
