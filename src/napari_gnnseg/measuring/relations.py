"""How objects relate to others: which ones touch, and which one of another labelling holds each."""

from collections.abc import Callable

import numpy as np

from napari_gnnseg.core.boxes import grown
from napari_gnnseg.core.progress import ticking
from napari_gnnseg.metrics.overlaps import Overlaps
from napari_gnnseg.tracking.label_stack import LabelStack


def overlaps_of(first: LabelStack, second: LabelStack, index: int, tick: Callable[[], None]) -> Overlaps:
    """Count the pixels that two labellings share in the frame at ``index``."""
    boxes = ticking(first.boxes, tick)
    return Overlaps.of([Overlaps.between(first.read(index, box), second.read(index, box)) for box in boxes])


def holders(overlaps: Overlaps, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each of ``ids``, the second object that holds most of it or 0, and the share that it holds."""
    pairs = np.flatnonzero(overlaps.of_objects)
    largest_first = pairs[np.argsort(-overlaps.pixels[pairs], kind="stable")]
    held, firsts = np.unique(overlaps.first[largest_first], return_index=True)
    best, rows = largest_first[firsts], np.searchsorted(ids, held)
    holder, share = np.zeros(len(ids), overlaps.second.dtype), np.zeros(len(ids))
    holder[rows], share[rows] = overlaps.second[best], (overlaps.pixels / overlaps.sizes()[0])[best]
    return holder, share


def count_neighbours(labels: LabelStack, index: int, ids: np.ndarray, tick: Callable[[], None]) -> np.ndarray:
    """Return, for each of ``ids``, how many other objects share a side of a pixel with it."""
    shape, contacts = labels.layout.space_shape, []
    for box in ticking(labels.boxes, tick):
        part = labels.read(index, grown(box, [1] * len(shape), shape))
        for axis in range(part.ndim):
            before, after = np.moveaxis(part, axis, 0)[:-1], np.moveaxis(part, axis, 0)[1:]
            touch = (before != after) & (before != 0) & (after != 0)
            before, after = before[touch], after[touch]
            contacts.append(Overlaps.between(np.minimum(before, after), np.maximum(before, after)))
    pairs = Overlaps.of(contacts)
    return np.bincount(np.searchsorted(ids, np.concatenate([pairs.first, pairs.second])), minlength=len(ids))
