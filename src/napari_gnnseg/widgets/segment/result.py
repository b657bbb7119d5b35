"""A Labels layer that is backed by an editing session, so that it can be corrected, cut again and saved."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import napari
import numpy as np

from napari_gnnseg.core.progress import Report, silent
from napari_gnnseg.core.tracked import carrying
from napari_gnnseg.plugin.recovery import Autosave, Slot
from napari_gnnseg.plugin.saved_work import Notes, write_work
from napari_gnnseg.widgets.compat import redraw, when_closed
from napari_gnnseg.widgets.job import BackgroundJob
from napari_gnnseg.widgets.outlines import show_outlines
from napari_gnnseg.widgets.recorded_calls import Code, box_code, layer_code, python_call
from napari_gnnseg.widgets.segment.painting import Painting
from napari_gnnseg.widgets.segment.request import Request
from napari_gnnseg.widgets.segment.slow_adds import SlowAdds

# A cut that has run this many seconds is cancelled when a newer one is asked for. A shorter one is finished first.
_RESTART_SECONDS = 0.3
_REPLACED = "The layer's data has been replaced by another shape, so it cannot be corrected. Press Run."
_results: WeakValueDictionary[int, "Result"] = WeakValueDictionary()


class Listener(NamedTuple):
    """The callbacks by which a result informs the widget that shows it."""

    say: Callable[[str], None] = lambda _: None
    progressed: Report = silent
    changed: Callable[["Result"], None] = lambda _: None
    """Called when the labels have changed or were saved, and no more cuts are waiting."""


def result_of(layer: Any) -> "Result | None":
    """Return the result that owns ``layer``, or None if it is any other layer."""
    return _results.get(id(layer))


def result_with(data: Any) -> "Result | None":
    """Return the result whose layer has the very array ``data``."""
    return next((result for result in _results.values() if result.layer.data is data), None)


def move_model(old: str, new: str) -> None:
    """Make the recorded calls name a model's new folder."""
    for result in _results.values():
        if result.request is not None and result.request.options["model"] == old:
            result.request.options["model"] = new
            result.record()


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


class Result:
    """A Labels layer that shows a session's labels. The layer keeps its result alive.

    Attributes
    ----------
    request : Request or None
        The image and the options. Saved work has none while its image is not open.
    notes : Notes
        What was last known of the image, and the name of the layer that is being proofread.
    given : Labels layer or None
        That layer, unless the work was opened from a file.
    detail : float
        The value that was last asked for. ``session.detail`` is that of the labels in the layer.
    path : Path or None
        The file in which the work was last saved.
    revision : int
        Counts the changes, so that background work which missed one can be thrown away.
    """

    def __init__(
        self, viewer: "napari.viewer.Viewer", layer: Any, session: Any, notes: Notes, slot: Slot | None = None
    ) -> None:
        """Take over ``layer``, which holds a copy of the session's labels. Recovered work brings its ``slot``."""
        self.layer, self.session, self.notes, self.detail = layer, session, notes, session.detail
        self.request: Request | None = None
        self.path: Path | None = None
        self.given: Any = None
        self.listener, self.revision, self.autosave = Listener(), 0, Autosave(slot)
        self._job = BackgroundJob(self._failed, self._progress)
        self.slow_adds = SlowAdds(self)
        self._stale, self._started, self._was_recut, self._is_built_here = False, 0.0, False, False
        self._saved, self._saving = ((), self.detail), threading.Lock()
        show_outlines(layer)
        self._painting = Painting(viewer, layer, self)
        # napari's keys and its console call these, so the brush and the tools share the session's history.
        layer.undo, layer.redo = self.undo, self.redo
        layer.events.name.connect(self.record)
        viewer.layers.events.removed.connect(self._on_removed)
        when_closed(viewer, self.autosave.close)
        _results[id(layer)] = self
        self.record()

    @property
    def graph(self) -> Any:
        return self.session.graph

    @property
    def labels(self) -> np.ndarray:
        """The layer's array, without an axis for the channels."""
        return self.layer.data.reshape(self.graph.shape)

    @property
    def channel_axis(self) -> int | None:
        """The layer's axis of length 1 that stands for the image's channels, if it has one."""
        return self.request.axes.index("C") if self.request and self.layer.ndim > len(self.graph.shape) else None

    @property
    def busy(self) -> bool:
        return self._job.running or self.slow_adds.running

    @property
    def is_unsaved(self) -> bool:
        """Whether closing the layer would lose corrections."""
        corrections = self.session.corrections
        return bool(corrections or self._saved[0]) and (corrections, self.session.detail) != self._saved

    def is_corrected(self) -> bool:
        """Return whether the user has changed the labels in any way, even if that is undone now or still under way."""
        has_steps = self.session.can_undo or self.session.can_redo
        return not self._painting.catch_up() or has_steps or self.slow_adds.running

    def is_unchanged_since(self, revision: int) -> bool:
        """Return whether background work that began at this ``revision`` has missed no change."""
        return self._painting.catch_up() and self.revision == revision

    def fits(self) -> bool:
        """Return whether the layer's data still has the shape of the labels."""
        return self._painting.fits()

    def count_text(self) -> str:
        return _counted(self.session.count, "track" if "T" in self.graph.axes else "object")

    def summary(self) -> str:
        """Say how many objects there are now, and whether the corrections are saved."""
        line = self.count_text() + ("." if self.notes.proofread else f" at detail {self.session.detail:.2f}.")
        if steps := len(self.session.corrections):
            line += f" {_counted(steps, 'correction')}, {'not saved' if self.is_unsaved else 'saved'}."
        if self.autosave.error is not None:
            line += f" No copy could be kept for recovery, so save soon: {self.autosave.error}"
        return line

    def attach(self, request: Request, *, is_built_here: bool) -> None:
        """Say which image the labels belong to, and whether the graph was built from it in this window."""
        self.request, self._is_built_here = request, is_built_here
        for layer in request.sources:
            layer.events.name.connect(self.record)
        self.record()

    def stand_in_for(self, given: Any) -> None:
        """Hide the layer that is being proofread, and follow its name."""
        given.visible, self.given = False, given
        given.events.name.connect(self._on_given_renamed)

    def in_layer(self, points: Any) -> np.ndarray:
        """Convert coordinates of the labels to those of the layer."""
        axis = self.channel_axis
        return np.asarray(points) if axis is None else np.insert(points, axis, 0, axis=-1)

    def in_labels(self, points: Any) -> np.ndarray:
        """Convert coordinates of the layer to those of the labels."""
        axis = self.channel_axis
        return np.asarray(points) if axis is None else np.delete(points, axis, axis=-1)

    def tracked(self) -> np.ndarray:
        """Return a view of the labels that carries the parents of a movie's tracks."""
        return carrying(self.labels, self.session.parents if "T" in self.graph.axes else None)

    def copy(self) -> np.ndarray:
        """Return a copy of `tracked`, with all that was painted from the console."""
        self._painting.catch_up()
        return self.session.result()

    def corrected(self) -> np.ndarray:
        """Return the labels of only those objects that a correction or painting has touched."""
        self._painting.catch_up()
        return self.session.corrected()

    def say(self, message: str) -> None:
        self.listener.say(message)

    def apply(self, kind: str, strokes: Any) -> Any:
        """Make one correction, and return its `Change`."""
        if not self._painting.fits():
            raise ValueError(_REPLACED)
        return self.show(self.session.apply(kind, strokes))

    def undo(self) -> None:
        if not self.slow_adds.take_back():
            self._travel(self.session.undo, "Took back the {}.", -1)

    def redo(self) -> None:
        self._travel(self.session.redo, "Made the {} again.", 1)

    def show(self, change: Any, *, is_drawn: bool = False) -> Any:
        """Write a session's ``change`` into the layer, and return it. Painting ``is_drawn`` by napari."""
        if change.applied:
            change.write_to(self.labels)
            if not is_drawn and (box := change.box) is not None:
                axis = self.channel_axis
                with self._painting.ignoring():
                    redraw(self.layer, box if axis is None else (*box[:axis], slice(0, 1), *box[axis:]))
            self._changed()
        return change

    def recut(self, detail: float) -> None:
        """Cut again soon, at ``detail`` and with all corrections."""
        self.detail, self._stale = detail, True
        if not self._job.running or time.perf_counter() - self._started > _RESTART_SECONDS:
            self._start()

    def cancel(self) -> None:
        self.slow_adds.cancel()
        self._stop_cutting()

    def _stop_cutting(self) -> None:
        self._job.cancel()
        self._stale, self.detail = False, self.session.detail

    def save(self, path: Path) -> None:
        """Write the graph and the corrections to ``path``, and remove the copy that was kept for recovery."""
        if not self._painting.catch_up():
            raise ValueError(_REPLACED)
        self._writer()(path)
        self.mark_saved(path)

    def mark_saved(self, path: Path | None) -> None:
        """Note that the present corrections are safe, as they are in the file ``path``."""
        self.path, self._saved = path and path.absolute(), (self.session.corrections, self.session.detail)
        self._changed()

    def graph_code(self) -> Code | None:
        """Return the code that gives this result's graph, or None for recovered work that is not saved yet."""
        if self.request is None or not self._is_built_here:
            return None if self.path is None else python_call("gs.load_graph", str(self.path))
        given = None if self.notes.proofread is None else layer_code(self.notes.proofread)
        if given is not None and self.request.view:
            given = Code(f"{given}.data{box_code(self.request.box)}")
        return python_call("gs.build_graph", self.request.code(), **self.request.arguments_code(), labels=given)

    def call(self) -> str | None:
        """Return the line of Python that gives the layer's array, or None if the work must be saved for that."""
        corrections, own = self.session.corrections, layer_code(self.layer.name)
        if self.request is None or not self._is_built_here:
            is_saved = (corrections, self.session.detail) == self._saved
            return f"{self.graph_code()}.cut()" if self.path and is_saved else None
        if not (self._was_recut or corrections or self.notes.proofread):
            return self.request.record(self.session.detail)["gnnseg_call"]
        listed = Code(f"{own}.metadata['gnnseg_corrections']") if corrections else None
        previous = own if self.channel_axis is None else Code(f"{own}.data.reshape({self.graph.shape})")
        cut = f"{self.graph_code()}.cut"
        return str(python_call(cut, detail=self.session.detail, corrections=listed, previous=previous))

    def record(self, _: object = None) -> None:
        """Write the options, the call, the corrections and the parents into the layer's metadata."""
        metadata, request = self.layer.metadata, self.request
        options = {"axes": self.graph.axes} if request is None else request.arguments()
        metadata["gnnseg"] = options | {"detail": self.session.detail}
        metadata["gnnseg_call"], metadata["gnnseg_corrections"] = self.call(), self.session.corrections
        if "T" in self.graph.axes:
            metadata["parents"] = self.session.parents

    def _travel(self, step: Callable[[], Any], message: str, way: int) -> None:
        """Undo or redo one step, and say which kind it was."""
        if not self._painting.fits():
            self.say(_REPLACED)
            return
        before = self.session.corrections
        if (change := self.show(step())).applied:
            kind = (before if way < 0 else self.session.corrections)[-1].kind
            self.say(message.format("painting" if kind == "paint" else kind))
        else:
            self.say(change.message)

    def _changed(self) -> None:
        self.revision += 1
        self.record()
        if self.is_unsaved:
            self.autosave.keep(self._writer())
        else:
            self.autosave.discard()
        if not self.busy:
            self.listener.changed(self)

    def _writer(self) -> Callable[[Path], None]:
        """Return a function that saves the work, and that any thread may call."""
        session, notes = self.session, self.notes if self.request is None else self.request.noted(self.notes)
        scale, translate = (self.in_labels(numbers).tolist() for numbers in (self.layer.scale, self.layer.translate))
        count, units = len(session.corrections), self.in_labels(list(map(str, self.layer.units))).tolist()
        notes = replace(notes, scale=scale, translate=translate, units=units)
        self.notes = notes = replace(notes, name=self.layer.name, corrections=count)

        def write(path: Path) -> None:
            with self._saving:
                write_work(path, session, notes)

        return write

    def _start(self) -> None:
        """Start a cut in the background. If the user corrects or paints meanwhile, it is made again."""
        detail = self.detail
        self._stop_cutting()
        if not self._painting.catch_up():
            self.say(_REPLACED)
            return
        session, revision = self.session, self.revision

        def returned(other: Any) -> None:
            if not self.is_unchanged_since(revision):
                self._start()
                return
            self.session, self._was_recut = other, True
            self.labels[...] = other.labels
            with self._painting.ignoring():
                self.layer.refresh(extent=False)
            self._changed()
            if self._stale:
                self._start()

        self.detail, self._started = detail, time.perf_counter()
        self._job.start(lambda report: session.at_detail(detail, progress=report), returned)

    def _failed(self, error: Exception) -> None:
        self._stop_cutting()
        self.listener.changed(self)
        self.say(f"Failed: {error}")

    def _progress(self, stage: str, done: int, total: int) -> None:
        is_slow = time.perf_counter() - self._started > _RESTART_SECONDS
        if is_slow and self._stale:
            self._start()
        elif is_slow:
            self.listener.progressed(stage, done, total)

    def _on_given_renamed(self) -> None:
        self.notes = replace(self.notes, proofread=self.given.name)
        self.record()

    def _on_removed(self, event: Any) -> None:
        """Leave unsaved corrections to be recovered. napari also removes all layers when it closes."""
        if event.value is self.layer:
            self.cancel()
            self.listener = Listener()
            self._painting.catch_up()
            self.autosave.close()
