"""A Labels layer that is backed by its graph, so that the slider and strokes cut it again."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import napari
import numpy as np

from napari_gnnseg.core.labels import Runs
from napari_gnnseg.core.progress import Report
from napari_gnnseg.segmentation.corrections.strokes import ContradictoryStrokes
from napari_gnnseg.widgets.job import BackgroundJob
from napari_gnnseg.widgets.recorded_calls import Code, layer_code, python_call
from napari_gnnseg.widgets.segment.manual_edits import Merged, Painting
from napari_gnnseg.widgets.segment.request import Request
from napari_gnnseg.widgets.segment.strokes import StrokeLayer

# A cut that has run this many seconds is cancelled when a newer one is asked for. A shorter one is finished first.
_RESTART_SECONDS = 0.3
_results: WeakValueDictionary[int, "Result"] = WeakValueDictionary()


class Listener(NamedTuple):
    """The callbacks by which a result informs the widget that shows it."""

    say: Callable[[str], None]
    progressed: Report
    settled: Callable[["Result"], None]
    """Called when no more cuts are waiting."""
    painted: Callable[[], None]


def result_of(layer: Any) -> "Result | None":
    """Return the result that owns ``layer``, or None if it is any other layer."""
    return _results.get(id(layer))


def move_model(old: str, new: str) -> None:
    """Make the recorded calls name a model's new folder."""
    for result in _results.values():
        if result.request.options["model"] == old:
            result.request.options["model"] = new
            result.record()


class Result:
    """A Labels layer with its graph, the user's strokes and the user's painting.

    ``detail`` is the value that was last asked for, and ``shown_detail`` that of the labels in the layer.
    """

    listener: Listener
    """Set by the widget that adopts the result."""

    def __init__(
        self,
        viewer: "napari.viewer.Viewer",
        request: Request,
        graph: Any,
        labels: tuple[np.ndarray, np.ndarray],
        detail: float,
    ) -> None:
        """Add the layer. ``labels`` holds two copies of the first cut: one to show, and one to compare it with."""
        self.request, self.graph, self.detail, self.shown_detail = request, graph, detail, detail
        self._viewer = viewer
        self._job = BackgroundJob(self._failed, self._progress)
        self._stale, self._started = False, 0.0
        self._corrections: dict[str, list[Any]] = {"join": [], "split": []}
        self.strokes: StrokeLayer | None = None
        self.geometry = request.placed(labels[0])[1]
        self.layer = request.add_labels(viewer, [labels[0]])
        self._painting = Painting(self.layer, labels[1].reshape(self.layer.data.shape), lambda: self.listener.painted())
        self._was_recut, self.count = False, int(labels[0].max())
        for layer in (self.layer, *request.layers):
            layer.events.name.connect(self.record)
        self.layer.bind_key("Control-Z", lambda _: self.undo())
        _results[id(self.layer)] = self
        self.record()

    @property
    def labels(self) -> np.ndarray:
        """The layer's array, without an axis for the channels."""
        return self.layer.data.reshape(self.graph.shape)

    @property
    def busy(self) -> bool:
        return self._job.running

    def draw(self, *, join: bool) -> Any:
        """Activate the brush for a join or a split, and return the layer of strokes."""
        if self.strokes is not None and self.strokes.layer not in self._viewer.layers:
            self._viewer.add_layer(self.strokes.layer)
        if self.strokes is None:
            self.strokes = StrokeLayer(self._viewer, self.layer, self._painting, self.geometry, self.recut, self.say)
        self.strokes.draw(join=join)
        return self.strokes.layer

    def say(self, message: str) -> None:
        self.listener.say(message)

    def layers(self) -> list[Any]:
        return [self.layer, *([] if self.strokes is None else [self.strokes.layer])]

    def touched(self) -> bool:
        """Return whether the user has drawn or painted on this result."""
        return self.strokes is not None or bool(len(self._painting.pixels()))

    def undo(self) -> None:
        """Take back the last stroke or painting."""
        if self.strokes is not None and self.strokes.last_time() > self._painting.last_time():
            self.strokes.undo()
        else:
            self.layer.undo()
            self._painting.follow_history()

    def corrected(self) -> np.ndarray:
        """Return the labels of only those objects that have a stroke or painting on them."""
        labels = self.labels
        strokes = [at for lists in self._corrections.values() for one in lists for at in one]
        ids = np.concatenate([labels.flat[self._painting.pixels()], *(labels[*at.T] for at in strokes)])
        return np.where(np.isin(labels, ids), labels, 0)

    def graph_code(self) -> Code:
        """Return the code that builds this result's graph."""
        return python_call("gs.build_graph", self.request.code(), **self.request.options)

    def recut(self, detail: float | None = None) -> None:
        """Cut again soon, at ``detail`` and with the present strokes."""
        self.detail, self._stale = self.detail if detail is None else detail, True
        if not self.busy or time.perf_counter() - self._started > _RESTART_SECONDS:
            self._start()

    def cancel(self) -> None:
        self._job.cancel()
        self._stale, self.detail = False, self.shown_detail

    def _start(self) -> None:
        """Start a cut in the background. If the user paints meanwhile, it is thrown away and made again."""
        self._painting.follow_history()  # A hidden layer sends no event when it is undone.
        joins = [] if self.strokes is None else self.strokes.joins()
        detail, data, revision = self.detail, self.layer.data, self._painting.revision
        # The corrections outlive their layer, so that deleting it to tidy up loses nothing.
        drawn = self._corrections if self.strokes is None else self.strokes.corrections(self.graph.shape)
        self.cancel()
        if data.size != np.prod(self.graph.shape) or data.dtype != np.uint32:
            self.say("The layer's data has been replaced, so it cannot be cut again. Press Run.")
            return

        def work(report: Report) -> tuple[Merged, int]:
            previous = self._painting.computed.reshape(self.graph.shape)
            labels = self.graph.cut(detail=detail, previous=previous, progress=report, **drawn)
            merged = self._painting.merged(labels.reshape(data.shape), joins)
            return merged, int(np.count_nonzero(Runs(merged.shown).ids))

        def returned(found: tuple[Merged, int]) -> None:
            if self._painting.revision != revision or self.layer.data is not data:
                self._stale = True
            else:
                self._painting.show(found[0])
                self.shown_detail, self._corrections, self._was_recut, self.count = detail, drawn, True, found[1]
                self.record()
            if self._stale:
                self._start()
            else:
                self.listener.settled(self)

        self.detail, self._started = detail, time.perf_counter()
        self._job.start(work, returned)

    def _failed(self, error: Exception) -> None:
        self.cancel()
        self.listener.settled(self)
        if self.strokes is not None and isinstance(error, ContradictoryStrokes):
            self.strokes.refuse("That stroke contradicts an earlier one, so it was taken back.")
        else:
            self.say(f"Failed: {error}")

    def _progress(self, stage: str, done: int, total: int) -> None:
        is_slow = time.perf_counter() - self._started > _RESTART_SECONDS
        if is_slow and self._stale:
            self._start()
        elif is_slow:
            self.listener.progressed(stage, done, total)

    def call(self) -> str:
        """Return the line of Python that gives the layer's array, apart from any painting."""
        if not self._was_recut:
            return self.request.record(self.shown_detail)["gnnseg_call"]
        own = layer_code(self.layer.name)
        strokes = {name: Code(f"{own}.metadata['gnnseg_{name}']") for name, lists in self._corrections.items() if lists}
        previous = own if self.layer.data.shape == self.graph.shape else Code(f"{own}.data.reshape({self.graph.shape})")
        return python_call(f"{self.graph_code()}.cut", detail=self.shown_detail, **strokes, previous=previous)

    def record(self, _: object = None) -> None:
        """Write the options, the call and the strokes into the layer's metadata."""
        self.layer.metadata.update(self.request.record(self.shown_detail), gnnseg_call=str(self.call()))
        self.layer.metadata.update({f"gnnseg_{name}": lists for name, lists in self._corrections.items()})
