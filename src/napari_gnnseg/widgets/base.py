"""What every widget with a Run button does."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

import napari
import numpy as np
from magicgui import widgets
from qtpy.QtWidgets import QApplication

import napari_gnnseg as gs
from napari_gnnseg.core.progress import Report
from napari_gnnseg.widgets.controls import group, text
from napari_gnnseg.widgets.job import BackgroundJob
from napari_gnnseg.widgets.plot import Plot
from napari_gnnseg.widgets.stalls import load_libraries, short_collections

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_VIEWS = 0.25
_WIDTH = 320
_MEANINGS = {"X": "wide", "Y": "high", "C": "channels", "I": "images", "Z": "deep", "T": "frames"}


class Runner(widgets.Container):
    """A form over Run, Cancel, a bar and two lines of text. A subclass defines `_check` and `_start`."""

    def __init__(
        self,
        viewer: "napari.viewer.Viewer",
        fields: Sequence[widgets.Widget],
        tooltip: str,
        *,
        above: Sequence[widgets.Widget] = (),
        beside: Sequence[widgets.Widget] = (),
        below: Sequence[widgets.Widget] = (),
        plot: Plot | None = None,
    ) -> None:
        """More widgets can go ``above``, ``beside`` and ``below`` Run."""
        self._viewer = viewer
        self._job: BackgroundJob | None = None
        self._sources: list[Any] = []
        self.reading, self.status = text(), text()
        self.run = widgets.PushButton(text="Run", tooltip=tooltip)
        self.cancel = widgets.PushButton(text="Cancel", tooltip="Stop this run.")
        self.bar = widgets.ProgressBar()
        form, actions = group(*fields, labels=True), group(*beside, self.run, row=True)
        parts = [form, *above, self.reading, actions, self.cancel, self.bar, self.status, *below]
        super().__init__(widgets=parts, labels=False)
        if plot is not None:
            self.native.layout().addWidget(plot)
        self.native.layout().addStretch()
        self.native.setMinimumWidth(_WIDTH)
        viewer.update_console({"gs": gs, "np": np})
        self.run.clicked.connect(lambda: self._start())
        self.cancel.clicked.connect(lambda: self._finish("Cancelled."))
        viewer.layers.events.removing.connect(self._on_removing)
        viewer.layers.events.removed.connect(self._on_removed)
        self.native_parent_changed.connect(self._on_moved)

    def _check(self) -> tuple[tuple[int, ...], str]:
        """The input's shape and axes. Raises a ValueError that says why Run must be off."""
        raise NotImplementedError

    def _start(self) -> None:
        raise NotImplementedError

    def _launch(
        self,
        message: str,
        sources: list[Any],
        work: Callable[[Report], Any],
        show: Callable[[Any], str],
        meanwhile: Callable[[], None] | None = None,
    ) -> None:
        """Run ``work`` in a thread until one of the layers in ``sources`` goes. ``show`` says what it found.

        ``meanwhile`` is called a few times a second, to show how far it has come.
        """
        start = shown = time.perf_counter()

        def load_and_work(report: Report) -> Any:
            load_libraries()
            with short_collections():
                return work(report)

        def progressed(stage: str, done: int, total: int) -> None:
            nonlocal shown
            self._progress(stage, done, total)
            if meanwhile is not None and time.perf_counter() - shown > _SECONDS_BETWEEN_VIEWS:
                meanwhile()
                shown = time.perf_counter()

        def returned(result: Any) -> None:
            seconds = time.perf_counter() - start
            self._finish("")
            try:
                self.status.value = f"{show(result)} in {seconds:.1f} s."
            except Exception as error:  # napari may refuse the layer.
                self._fail(error)

        self._sources = sources
        self._job = BackgroundJob(load_and_work, progressed=progressed, returned=returned, failed=self._fail)
        self.status.value = message
        self._progress("", 0, 0)
        self._refresh()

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

    def _copy(self, line: str) -> None:
        QApplication.clipboard().setText(str(line))  # type: ignore[union-attr]
        self.status.value = f"Copied: {line}"

    def _fail(self, error: Exception) -> None:
        if not isinstance(error, ValueError | TypeError | OSError):
            log.error("The run failed", exc_info=error)
        self._finish(f"Failed: {str(error) or type(error).__name__}")

    def _on_removing(self) -> None:
        # napari runs the canvas's waiting OpenGL commands when a layer goes, in whichever context is current. If that
        # is the window's own, a later drawing crashes the process.
        self._viewer.window._qt_viewer.canvas.native.makeCurrent()

    def _on_removed(self, event: Any) -> None:
        if event.value in self._sources:
            self._finish("Cancelled, because its layer was removed.")

    def _on_moved(self) -> None:
        # napari closes a widget by taking it out of its dock.
        if self.native.parent() is None:
            self._finish("Cancelled.")

    def _finish(self, message: str) -> None:
        if self._job is not None:
            self._job.cancel()
        self._job, self._sources = None, []
        self.status.value = message
        self._refresh()
