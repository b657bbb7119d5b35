"""The action that makes one object, or one track, of several."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy import ndimage

from napari_gnnseg.core.boxes import grown
from napari_gnnseg.segmentation.corrections.adding import ON_NOTHING, add_object, free_places, propose
from napari_gnnseg.segmentation.corrections.canvas import Canvas
from napari_gnnseg.segmentation.corrections.following import frames_beyond
from napari_gnnseg.segmentation.corrections.relinking import hand_over, merge, part_from_mother
from napari_gnnseg.segmentation.corrections.strokes import NoEffect, by_frame
from napari_gnnseg.segmentation.corrections.workbench import Workbench


def join(bench: Workbench, strokes: Sequence[np.ndarray]) -> None:
    """Join the objects under the strokes: first those of each frame, and then their tracks."""
    canvas, points = bench.canvas, np.vstack(strokes)
    if not canvas.objects_under(points) and not bench.strict:
        raise NoEffect(f"{ON_NOTHING} Use Add to make one.")
    _reach_into_background(bench, strokes)
    if not len(points := points[canvas.under(points) > 0]):
        raise NoEffect(ON_NOTHING)
    frames = by_frame(points)
    for t, places in frames.items():
        labels = np.unique(canvas.frames[t][*places.T]).tolist()
        # The longest track keeps its id, and of several the largest object.
        labels.sort(key=lambda label: (-len(canvas.track(label, t)), -canvas.sizes[t][label]))
        for other in labels[1:]:
            _join_in_frame(bench, t, labels[0], other)
        for sister in labels[1:]:
            if not canvas.track(sister, t) and sister in canvas.parents:
                part_from_mother(canvas, sister, t)
    for (start, before), (stop, after) in pairwise(frames.items()):
        head, tail = int(canvas.frames[start][*before[0]]), int(canvas.frames[stop][*after[0]])
        if head != tail and bench.cuts_tracks:
            merge(canvas, head, tail, start)
        elif head != tail:
            hand_over(canvas, (start, head), (stop, tail), bench.spacing)


def _reach_into_background(bench: Workbench, strokes: Sequence[np.ndarray]) -> None:
    """Find the objects under strokes that lie on none, and extend an object from which a lone stroke leads out."""
    canvas = bench.canvas
    is_lone = len(canvas.objects_under(np.vstack(strokes))) == 1
    for stroke in strokes:
        for t, places in by_frame(stroke).items():
            if not len(free := free_places(bench, t, places)):
                continue
            own = [label for frame, label in canvas.objects_under(np.vstack(strokes)) if frame == t]
            if own and is_lone and len(free) < len(places):
                canvas.fill(t, propose(bench, t, places, own[0]), own[0])
            elif not canvas.objects_under(stroke):
                if own:
                    canvas.fill(t, propose(bench, t, free), own[0])
                else:
                    add_object(bench, t, free)


def _join_in_frame(bench: Workbench, t: int, kept: int, other: int) -> None:
    """Join two objects of the frame ``t``, and of the frames around it for as long as they touch."""
    canvas, frames = bench.canvas, [t]
    for way in (1, -1):
        for frame in frames_beyond(canvas, t, way):
            if not _touch(canvas, frame, kept, other):
                break
            frames.append(frame)
    are_sisters = other in canvas.parents and canvas.parents[other] == canvas.parents.get(kept)
    if (bench.cuts_tracks or len(frames) == len(canvas.track(other, t))) and not are_sisters:
        merge(canvas, kept, other, t)
    else:
        canvas.rename(other, kept, frames)


def _touch(canvas: Canvas, t: int, first: int, second: int) -> bool:
    if first not in canvas.sizes[t] or second not in canvas.sizes[t]:
        return False
    piece, frame = canvas.piece(t, second), canvas.frames[t]
    box = grown(piece.box, [2] * frame.ndim, frame.shape)
    return bool((frame[box][ndimage.maximum_filter(piece.seen_in(box), 5)] == first).any())
