"""What every widget with a Run button does."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

import napari
from magicgui import widgets
from qtpy.QtCore import Qt

from napari_gnnseg.progress import Report
from napari_gnnseg.widgets.job import Job

log = logging.getLogger(__name__)
_MEANINGS = {"X": "wide", "Y": "high", "C": "channels", "I": "images", "Z": "deep", "T": "frames"}


class Runner(widgets.Container):
    """A form over Run, Cancel, a bar and two lines of text. A subclass defines `_check` and `_start`."""

    def __init__(self, viewer: "napari.viewer.Viewer", fields: Sequence[widgets.Widget], tooltip: str) -> None:
        self._viewer = viewer
        self._job: Job | None = None
        self._sources: list[Any] = []
        self.reading, self.status = _text(), _text()
        self.run = widgets.PushButton(text="Run", tooltip=tooltip)
        self.cancel = widgets.PushButton(text="Cancel", tooltip="Stop this run.")
        self.bar = widgets.ProgressBar()
        form: widgets.Container = widgets.Container()
        form.extend(fields)
        super().__init__(widgets=[form, self.reading, self.run, self.cancel, self.bar, self.status], labels=False)
        self.native.layout().addStretch()
        self.run.clicked.connect(self._start)
        self.cancel.clicked.connect(lambda: self._finish("Cancelled."))
        viewer.layers.events.removed.connect(self._on_removed)
        self.native_parent_changed.connect(self._on_moved)

    def _check(self) -> tuple[tuple[int, ...], str]:
        """The input's shape and axes. Raises a ValueError that says why Run must be off."""
        raise NotImplementedError

    def _start(self) -> None:
        raise NotImplementedError

    def _launch(
        self, message: str, sources: list[Any], work: Callable[[Report], Any], show: Callable[[Any], str]
    ) -> None:
        """Run ``work`` in a thread until one of the layers in ``sources`` goes. ``show`` says what it found."""
        start = time.perf_counter()

        def returned(result: Any) -> None:
            seconds = time.perf_counter() - start
            self._finish("")
            self.status.value = f"{show(result)} in {seconds:.1f} s."

        self._sources = sources
        self._job = Job(work, progressed=self._progress, returned=returned, failed=self._fail)
        self.status.value = message
        self._progress("", 0, 0)
        self._refresh()

    @staticmethod
    def _reoffer(field: Any) -> None:
        """Renew a field's choice of layers. magicgui alone would lose a chosen one that was renamed."""
        chosen = field.value
        with field.changed.blocked():
            field.reset_choices()
            if isinstance(chosen, list):
                field.value = [layer for layer in chosen if layer in field.choices]
            elif field.choices:
                field.value = chosen if chosen in field.choices else field.choices[0]

    def _refresh(self) -> None:
        """Say how the axes will be read, or why Run is off."""
        try:
            self.reading.value = ", ".join(f"{n} {_MEANINGS[a]}" for n, a in zip(*self._check(), strict=True))
            self.run.enabled = self._job is None
        except ValueError as error:
            self.reading.value, self.run.enabled = str(error), False
        self.cancel.visible = self.bar.visible = self._job is not None

    def _progress(self, stage: str, done: int, total: int) -> None:
        # A range of 0 shows a busy bar, which says more than one stuck at 0 of 1.
        self.bar.native.setRange(0, total if total > 1 else 0)
        self.bar.native.setValue(done)

    def _fail(self, error: Exception) -> None:
        if not isinstance(error, ValueError | TypeError | OSError):
            log.error("The run failed", exc_info=error)
        self._finish(f"Failed: {str(error) or type(error).__name__}")

    def _on_removed(self, event: Any) -> None:
        if event.value in self._sources:
            self._finish("Cancelled, because its layer was removed.")

    def _on_moved(self) -> None:
        # napari closes a widget by taking it out of its dock.
        if self._job is not None and self.native.parent() is None:
            self._finish("Cancelled.")

    def _finish(self, message: str) -> None:
        if self._job is not None:
            self._job.cancel()
        self._job, self._sources = None, []
        self.status.value = message
        self._refresh()


def _text() -> widgets.Label:
    label = widgets.Label()
    label.native.setWordWrap(True)
    # Messages quote file and layer names, which must not be read as markup.
    label.native.setTextFormat(Qt.TextFormat.PlainText)
    return label
