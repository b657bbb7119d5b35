"""Move the view from one uncertain boundary to the next."""

from typing import Any

import napari
import numpy as np

from napari_gnnseg.widgets.geometry import go_to
from napari_gnnseg.widgets.job import BackgroundJob
from napari_gnnseg.widgets.segment.result import Result

# In screen pixels: the ring's diameter, and the least width at which a pixel of the image is shown.
_RING, _ZOOM = 60, 2.0


class Doubts:
    """Steps through a result's uncertain boundaries, and marks the current one with a ring."""

    def __init__(self, viewer: "napari.viewer.Viewer", result: Result) -> None:
        self._viewer, self._result, self._say = viewer, result, result.say
        self._detail: float | None = None
        self._points: list[tuple[int, ...]] = []
        self._seen: set[tuple[int, ...]] = set()
        self.job = BackgroundJob(lambda error: result.say(f"Failed: {error}"))
        self.ring: Any = None

    def next(self) -> None:
        """Go to the least certain boundary that has not been visited yet."""
        detail, graph = self._result.shown_detail, self._result.graph

        def returned(points: np.ndarray) -> None:
            self._detail, self._points = detail, list(map(tuple, points.tolist()))
            self._show()

        if detail == self._detail:
            self._show()
        elif not self.job.running:
            self.job.start(lambda _: graph.doubts(detail=detail), returned)

    def _show(self) -> None:
        viewer, layer = self._viewer, self._result.layer
        if (point := next((one for one in self._points if one not in self._seen), None)) is None:
            self._seen.clear()
            self._say("No more uncertain boundaries.")
            return
        self._seen.add(point)
        at = np.unravel_index(np.ravel_multi_index(point, self._result.graph.shape), layer.data.shape)
        go_to(viewer, layer, at)
        camera, pixel = viewer.scene.camera, abs(layer.scale[-1])
        camera.zoom = max(camera.zoom, _ZOOM / pixel)
        if self.ring not in viewer.layers:
            active = viewer.layers.selection.active
            style = {"face_color": "transparent", "border_color": "white", "border_width": 0.06}
            self.ring = viewer.add_points([at], name="least certain", **style, **self._result.geometry)
            viewer.layers.selection.active = active
        self.ring.data = [at]
        self.ring.size, self.ring.selected_data = _RING / camera.zoom / pixel, set()
        self._say(f"Uncertain boundary {self._points.index(point) + 1} of {len(self._points)}. Press U for the next.")
