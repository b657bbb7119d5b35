"""Taking the view from one uncertain boundary to the next."""

from typing import Any

import napari
import numpy as np

from napari_gnnseg.core.progress import silent
from napari_gnnseg.widgets.job import BackgroundJob
from napari_gnnseg.widgets.segment.result import Result

# The ring's size, in pixels of the screen, and the least number of those for a pixel of the image.
_RING, _ZOOM = 60, 2.0


class Doubts:
    def __init__(self, viewer: "napari.viewer.Viewer", result: Result) -> None:
        self._viewer, self._result, self._say = viewer, result, result.say
        self._detail: float | None = None
        self._points: list[tuple[int, ...]] = []
        self._seen: set[tuple[int, ...]] = set()
        self._job: BackgroundJob | None = None
        self.ring: Any = None

    def next(self) -> None:
        detail = self._result.shown_detail
        if detail == self._detail:
            self._show()
        elif self._job is None:

            def returned(points: np.ndarray) -> None:
                self._job, self._detail, self._points = None, detail, list(map(tuple, points.tolist()))
                self._show()

            def failed(error: Exception) -> None:
                self._job = None
                self._say(f"Failed: {error}")

            graph = self._result.graph
            self._job = BackgroundJob(
                lambda _: graph.doubts(detail=detail), progressed=silent, returned=returned, failed=failed
            )

    def close(self) -> None:
        if self._job is not None:
            self._job.cancel()

    def _show(self) -> None:
        viewer, layer = self._viewer, self._result.layer
        if (point := next((one for one in self._points if one not in self._seen), None)) is None:
            self._seen.clear()
            self._say("No more uncertain boundaries.")
            return
        self._seen.add(point)
        at = np.unravel_index(np.ravel_multi_index(point, self._result.graph.shape), layer.data.shape)
        world = list(viewer.dims.point)
        world[-layer.ndim :] = layer.data_to_world(at)
        viewer.dims.point = tuple(world)
        camera, pixel = viewer.scene.camera, abs(layer.scale[-1])
        camera.center, camera.zoom = [world[axis] for axis in viewer.dims.displayed], max(camera.zoom, _ZOOM / pixel)
        if self.ring not in viewer.layers:
            active = viewer.layers.selection.active
            looks = {"face_color": "transparent", "border_color": "white", "border_width": 0.06}
            self.ring = viewer.add_points([at], name="least certain", **looks, **self._result.geometry)
            viewer.layers.selection.active = active
        self.ring.data = [at]
        self.ring.size, self.ring.selected_data = _RING / camera.zoom / pixel, set()
        self._say(f"Uncertain boundary {self._points.index(point) + 1} of {len(self._points)}. Press U for the next.")
