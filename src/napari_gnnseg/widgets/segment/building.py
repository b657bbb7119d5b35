"""One run in memory: the work of its thread, and the frames that it shows while it lasts."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

import napari_gnnseg as gs
from napari_gnnseg.core.progress import Report
from napari_gnnseg.widgets.segment.request import Request


class Build:
    """Builds the graph of a ``request`` and opens its session. To proofread, ``read`` returns the given labels."""

    def __init__(self, viewer: Any, request: Request, detail: float, read: Callable[[], Any] | None) -> None:
        self._viewer, self._request, self._detail, self._read = viewer, request, detail, read
        self._so_far: np.ndarray | None = None
        self._layer: Any = None

    def work(self, report: Report) -> tuple[Any, np.ndarray]:
        """Return the session, and a copy of its labels for a layer. Call it off the GUI thread."""
        request = self._request
        request.settle_model()
        if request.view is not None:
            request.keep_scale()
        more: dict[str, Any] = {"preview": self._store} if self._read is None else {"labels": self._read()}
        graph: Any = gs.build_graph(request.image(), progress=report, **more, **request.arguments())
        if request.path is not None:  # A snapshot of a layer does not know its file.
            graph.origin = replace(graph.origin, path=str(request.path.absolute()))
        session = graph.edit(detail=self._detail, progress=report)
        return session, session.labels.copy()

    def show_frames(self) -> None:
        """Show the frames that are done, in a helper layer."""
        if self._layer is not None:
            self._layer.refresh()
        elif self._so_far is not None:
            metadata = {"gnnseg_tool": "progress"}
            self._layer = self._request.add_labels(self._viewer, [self._so_far], name="so far", metadata=metadata)
            self._layer.editable = False

    def remove_frames(self) -> None:
        if self._layer in self._viewer.layers:
            self._viewer.layers.remove(self._layer)

    def _store(self, index: Any, labels: np.ndarray) -> None:
        if self._so_far is None:
            self._so_far = np.zeros(self._request.shape, np.uint32)
        self._so_far[index] = labels
