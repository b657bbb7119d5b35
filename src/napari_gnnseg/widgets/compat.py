"""Every use of napari's private attributes. Each function says what is lost if a release of napari drops them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import napari
import numpy as np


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


def focus_canvas(viewer: Any) -> None:
    """Send the keys to the canvas. If it cannot be found, they go there after the user's first click on it."""
    with suppress(AttributeError):
        viewer.window._qt_viewer.canvas.native.setFocus()


def open_viewers() -> list[Any]:
    """Return all viewers of this process, or else only the one that was used last."""
    return list(getattr(napari.Viewer, "_instances", None) or filter(None, [napari.current_viewer()]))


def when_closed(viewer: Any, action: Callable[[], None]) -> None:
    """Call ``action`` when the viewer's window is gone. Without this, its unsaved work is offered only after exit."""
    with suppress(AttributeError):
        viewer.window._qt_window.destroyed.connect(lambda *_: action())


def allow_outlines_in_3d(layer: Any) -> None:
    """Keep napari from warning, at every redraw, that the 3D view has no outlines. Without this it does warn."""
    with suppress(AttributeError):
        trace = layer._calculate_contour
        layer._calculate_contour = lambda labels, *box: trace(labels, *box) if labels.ndim == 2 else None


def redraw(layer: Any, box: tuple[slice, ...]) -> None:
    """Show the pixels in ``box`` of a Labels layer, which have changed in place.

    Tracing outlines is slow, so only those near the box are traced again. Without that, all of them are.
    """
    with suppress(AttributeError):
        if layer.contour and layer.visible and np.may_share_memory(layer._slice.image.raw, layer.data):
            layer._accumulate_updated_slice(box)
            layer._partial_labels_refresh()
            layer.events.set_data()
            return
    layer.refresh(extent=False)


def painted_pixels(layer: Any, event: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the flat indices that a paint event covers, in the order of painting, and their new ids.

    It is None if the event's records have an unknown form. The painting is then found by comparing arrays.
    """
    parts, shape = [], layer.data.shape
    try:
        for record in event.value:
            if hasattr(record, "slice_key"):  # From the brush, the bucket or a polygon.
                mask = np.ones(record.old_values.shape, bool) if record.mask is None else record.mask
                pixels = _flat_indices(mask | _unchanged_under_brush(layer, record), record.slice_key, shape)
                new = record.new_value
            else:  # From data_setitem.
                indices, _, new = record
                pixels = np.ravel_multi_index(tuple(indices), shape, mode="wrap").ravel()
            parts.append((pixels, np.broadcast_to(np.ravel(new), pixels.shape)))
        pixels, ids = map(np.concatenate, zip(*parts, strict=True))
    except (AttributeError, TypeError, ValueError):
        return None
    return pixels, ids


def _unchanged_under_brush(layer: Any, record: Any) -> np.ndarray:
    """Return the mask of the pixels under one dab of the brush that had its label already, which napari leaves out."""
    box = layer.data[record.slice_key]
    if max(box.shape) > layer.brush_size + 2:
        return np.zeros(box.shape, bool)
    grids = zip(np.indices(box.shape, sparse=True), box.shape, strict=True)
    in_brush = sum(((2 * index + 1) / side - 1) ** 2 for index, side in grids) <= 1
    return in_brush & (box == record.new_value)


def _flat_indices(mask: np.ndarray, box: tuple[slice, ...], shape: tuple[int, ...]) -> np.ndarray:
    """Return the flat indices, in an array of ``shape``, of a ``mask`` that covers its ``box``."""
    indices = (index + (span.start or 0) for index, span in zip(np.nonzero(mask), box, strict=True))
    return np.ravel_multi_index(tuple(indices), shape)
