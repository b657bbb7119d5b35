"""Every use of napari's private attributes. Each function says what is lost if a release of napari drops them."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np


class PaintedPixels(NamedTuple):
    """The pixels that one paint event changed, as flat indices in the order of painting, with their labels."""

    pixels: np.ndarray
    old: np.ndarray
    new: np.ndarray


def unwrapped(viewer: Any) -> Any:
    """Return the viewer behind napari's proxy, or the viewer itself if there is no proxy.

    The proxy wraps each layer anew at every access, so layers could not be compared with ``is``.
    """
    return getattr(viewer, "__wrapped__", viewer)


def make_canvas_current(viewer: Any) -> None:
    """Make the canvas's OpenGL context the current one, or do nothing if the canvas cannot be found.

    When a layer is removed, napari runs the canvas's waiting OpenGL commands in whichever context is current. If that
    is the window's own, a later drawing crashes the process.
    """
    with suppress(AttributeError):
        viewer.window._qt_viewer.canvas.native.makeCurrent()


def history_of(layer: Any, *, undone: bool) -> set[int]:
    """Return the ``id`` of the first and last record of each step that a Labels layer can undo, or has ``undone``.

    Without a history the set is empty. The labels that an undo brings back then count as painted by hand.
    """
    steps = getattr(layer, "_redo_history" if undone else "_undo_history", ())
    return {id(record) for step in steps for record in (step[0], step[-1])}


def painted_pixels(event: Any, shape: tuple[int, ...]) -> PaintedPixels | None:
    """Return what a Labels layer's paint event changed, or None if its records have an unknown form.

    With None, painting is still found by comparing arrays, but joins and splits cannot be drawn.
    """
    parts = []
    try:
        for record in event.value:
            if hasattr(record, "slice_key"):  # From the brush, the bucket or a polygon.
                mask = np.ones(record.old_values.shape, bool) if record.mask is None else record.mask
                pixels, old, new = _flat_indices(mask, record.slice_key, shape), record.old_values, record.new_value
            else:  # From data_setitem.
                indices, old, new = record
                pixels = np.ravel_multi_index(tuple(indices), shape, mode="wrap").ravel()
            parts.append((pixels, np.ravel(old), np.broadcast_to(np.ravel(new), pixels.shape)))
    except (AttributeError, TypeError, ValueError):
        return None
    return PaintedPixels(*map(np.concatenate, zip(*parts, strict=True)))


def unchanged_under_brush(layer: Any, record: Any) -> np.ndarray:
    """Return the flat indices under one dab of the brush that had its label already, which napari does not record.

    There are none for any other kind of record. Such pixels then follow the next cut, as if they were not painted.
    """
    if not hasattr(record, "slice_key") or max((box := layer.data[record.slice_key]).shape) > layer.brush_size + 2:
        return np.zeros(0, int)
    grids = zip(np.indices(box.shape, sparse=True), box.shape, strict=True)
    in_brush = sum(((2 * index + 1) / side - 1) ** 2 for index, side in grids) <= 1
    return _flat_indices(in_brush & (box == record.new_value), record.slice_key, layer.data.shape)


def _flat_indices(mask: np.ndarray, box: tuple[slice, ...], shape: tuple[int, ...]) -> np.ndarray:
    """Return the flat indices, in an array of ``shape``, of a ``mask`` that covers its ``box``."""
    indices = (index + (span.start or 0) for index, span in zip(np.nonzero(mask), box, strict=True))
    return np.ravel_multi_index(tuple(indices), shape)
