"""The helper layer that shows the stroke under way, the clicks that wait for more, and the ring of Next uncertain."""

from typing import Any

import numpy as np

from napari_gnnseg.widgets.geometry import geometry_of, pixel_on_screen
from napari_gnnseg.widgets.segment.result import Result

# Diameters in pixels of the screen.
_DOT, _CLICK, _RING = 4, 10, 90
_YELLOW, _CLEAR = (1, 0.9, 0, 1), (0, 0, 0, 0)


class Marks:
    """A Points layer that lies on a result. It is added when it is first needed."""

    def __init__(self, viewer: Any, result: Result) -> None:
        self._viewer, self._result = viewer, result
        self._layer: Any = None

    def prepare(self) -> None:
        """Add the layer. This changes napari's selection for a moment, so it must not happen during a drag."""
        if self._layer not in self._viewer.layers:
            layer, active = self._result.layer, self._viewer.layers.selection.active
            options = {"name": "marks", "metadata": {"gnnseg_tool": "marks"}, "border_width": 0.03}
            self._layer = self._viewer.add_points(ndim=layer.ndim, **options, **geometry_of(layer))
            self._viewer.layers.selection.active = active

    def strokes(self, strokes: list[np.ndarray]) -> None:
        """Show only these strokes, which are in the labels' coordinates."""
        sizes = [_CLICK if len(stroke) == 1 else _DOT for stroke in strokes for _ in stroke]
        self._show(np.vstack([np.zeros((0, len(self._result.graph.shape))), *strokes]), sizes, _YELLOW, _YELLOW)

    def ring(self, point: tuple[int, ...]) -> None:
        """Show only a ring around ``point``."""
        self.prepare()
        self._show(np.array([point]), [_RING], _CLEAR, (1, 1, 1, 1))

    def close(self) -> None:
        layer, self._layer = self._layer, None
        if layer in self._viewer.layers:
            self._viewer.layers.remove(layer)

    def _show(self, points: np.ndarray, sizes: list[int], face: Any, border: Any) -> None:
        layer = self._layer
        if layer not in self._viewer.layers or not (len(points) or len(layer.data)):
            return
        layer.data = self._result.in_layer(points)
        if len(points):
            layer.size = np.divide(sizes, pixel_on_screen(self._viewer, self._result.layer))
            layer.face_color, layer.border_color, layer.selected_data = [face], [border], set()
