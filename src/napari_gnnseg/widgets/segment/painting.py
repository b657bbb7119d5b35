"""Record what the user paints into a result as steps of its session."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from qtpy.QtCore import QTimer

from napari_gnnseg.widgets.compat import painted_pixels

_QUICK_TO_COMPARE = 1 << 25


class Painting:
    """Passes napari's brush, bucket and polygons to the session of ``result``, and also changes from the console."""

    def __init__(self, viewer: Any, layer: Any, result: Any) -> None:
        self._viewer, self._layer, self._result = viewer, layer, result
        self._slice, self._is_ignoring = self._slice_now(), False
        layer.events.paint.connect(self._on_paint)
        layer.events.set_data.connect(self._on_refresh)
        layer.events.data.connect(self._catch_up_soon)

    def fits(self) -> bool:
        """Return whether the layer's data still has the labels' shape. Data of another type is converted."""
        data, labels = self._layer.data, self._result.session.labels
        if [size for size in data.shape if size > 1] != [size for size in labels.shape if size > 1]:
            return False
        if type(data) is not np.ndarray or data.dtype != np.uint32 or not data.flags.carray:
            self._layer.data = np.array(data, np.uint32, order="C")
        return True

    def catch_up(self, apart_from: Any = ()) -> bool:
        """Record the changes that came with no paint event, such as those from the console. Return `fits`."""
        if not self.fits():
            return False
        labels = self._result.labels
        differs = np.ravel(labels != self._result.session.labels)
        differs[np.asarray(apart_from, int)] = False
        if len(pixels := np.flatnonzero(differs)):
            self._record(pixels, labels.flat[pixels])
        return True

    @contextmanager
    def ignoring(self) -> Iterator[None]:
        """Take the layer's refreshes within the block for the result's own."""
        self._is_ignoring = True
        try:
            yield
        finally:
            self._is_ignoring = False

    def _record(self, pixels: np.ndarray, ids: np.ndarray) -> None:
        change = self._result.show(self._result.session.paint(pixels, ids), is_drawn=True)
        if change.applied and change.message:
            self._result.say(change.message)

    def _on_paint(self, event: Any) -> None:
        if (painted := painted_pixels(self._layer, event)) is None:
            self._catch_up_soon()  # The event may come before the pixels change.
        elif self.fits():
            if self._layer.data.size <= _QUICK_TO_COMPARE:  # Earlier changes then come earlier in the history.
                self.catch_up(apart_from=painted[0])
            self._record(*painted)

    def _on_refresh(self) -> None:
        """Notice a ``refresh()``, which draws the layer anew although the same slice is shown."""
        before, self._slice = self._slice, self._slice_now()
        if before == self._slice and not self._is_ignoring:
            self._catch_up_soon()

    def _catch_up_soon(self) -> None:
        QTimer.singleShot(0, self.catch_up)

    def _slice_now(self) -> Any:
        dims = self._viewer.dims
        return dims.point, dims.order, dims.ndisplay
