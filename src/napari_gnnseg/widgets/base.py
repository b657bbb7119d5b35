"""The base class of the widgets, which runs their work in the background."""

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
from napari_gnnseg.widgets.compat import make_canvas_current
from napari_gnnseg.widgets.controls import Plot, aligned, button, group, text
from napari_gnnseg.widgets.job import BackgroundJob

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_VIEWS = 0.25
_WIDTH = 320
_MEANINGS = {"X": "wide", "Y": "high", "C": "channels", "I": "images", "Z": "deep", "T": "frames"}


class Runner(widgets.Container):
    """A form with Run and Cancel buttons, a progress bar and a status line.

    A subclass sets ``_viewer`` first, and defines `_check` and `_start`.
    """

    _viewer: "napari.viewer.Viewer"

    def __init__(
        self,
        fields: Sequence[widgets.Widget],
        tooltip: str,
        *,
        above: Sequence[widgets.Widget] = (),
        beside: Sequence[widgets.Widget] = (),
        below: Sequence[widgets.Widget] = (),
        plot: Plot | None = None,
    ) -> None:
        """Lay out ``fields`` at the top, and more widgets ``above``, ``beside`` and ``below`` the Run button."""
        self._job = BackgroundJob(self._fail, self._progress)
        self._meanwhile: Callable[[], None] | None = None
        self._last_shown = 0.0
        self._sources: list[Any] = []
        self.reading, self.status = text(), text()
        self.run = button("Run", tooltip, self._start)
        self.cancel = button("Cancel", "Stop this run.", lambda: self._finish("Cancelled."))
        self.bar = widgets.ProgressBar()
        form, actions = aligned(*fields), group(*beside, self.run, row=True)
        parts = [form, *above, self.reading, actions, self.cancel, self.bar, self.status, *below]
        super().__init__(widgets=parts, labels=False)
        if plot is not None:
            self.native.layout().addWidget(plot)
        self.native.layout().addStretch()
        self.native.setMinimumWidth(_WIDTH)
        self._viewer.update_console({"gs": gs, "napari": napari, "np": np})
        self._viewer.layers.events.removing.connect(self._on_removing)
        self._viewer.layers.events.removed.connect(self._on_removed)
        self.native_parent_changed.connect(self._on_moved)
        # Python waits for a run's thread before it exits.
        QApplication.instance().aboutToQuit.connect(self._job.cancel)  # type: ignore[union-attr]

    def _check(self) -> tuple[tuple[int, ...], str]:
        """Return the input's shape and axes, or raise a ValueError that says why Run must be off."""
        raise NotImplementedError

    def _start(self) -> None:
        """Read the form and call `_launch`."""
        raise NotImplementedError

    def _launch(
        self,
        message: str,
        sources: list[Any],
        work: Callable[[Report], Any],
        show: Callable[[Any], str],
        meanwhile: Callable[[], None] | None = None,
    ) -> None:
        """Run ``work`` in a thread, and cancel it if one of the layers in ``sources`` is removed.

        ``show`` gets the result, adds it to the viewer and returns a line for the status. ``meanwhile`` is called a few
        times a second, to show a partial result.
        """
        start = self._last_shown = time.perf_counter()

        def returned(result: Any) -> None:
            seconds = time.perf_counter() - start
            self._finish("")
            try:
                self.status.value = f"{show(result)} in {seconds:.1f} s."
            except Exception as error:  # napari may refuse the layer.
                self._fail(error)

        self._sources, self._meanwhile = sources, meanwhile
        self._job.start(work, returned)
        self.status.value = message
        self._progress("", 0, 0)
        self._refresh()

    def _refresh(self) -> None:
        """Say how the axes will be read, or why Run is off."""
        try:
            sizes = zip(*self._check(), strict=True)
            self.reading.value = ", ".join(f"{size} {_MEANINGS[letter]}" for size, letter in sizes)
            self.run.enabled = not self._job.running
        except ValueError as error:
            self.reading.value, self.run.enabled = str(error), False
        self.cancel.visible = self.bar.visible = self._job.running

    def _progress(self, stage: str, done: int, total: int) -> None:
        # A range of 0 shows a busy bar, which says more than one stuck at 0 of 1.
        self.bar.native.setRange(0, total if total > 1 else 0)
        self.bar.native.setValue(done)
        if self._meanwhile is not None and time.perf_counter() - self._last_shown > _SECONDS_BETWEEN_VIEWS:
            self._meanwhile()
            self._last_shown = time.perf_counter()

    def _copy_call_button(self, call: Callable[[], str]) -> widgets.PushButton:
        return button("Copy Python", "Copy the line that gives this result in the console.", lambda: self._copy(call()))

    def _copy(self, line: str) -> None:
        QApplication.clipboard().setText(str(line))  # type: ignore[union-attr]
        self.status.value = f"Copied: {line}"

    def _fail(self, error: Exception) -> None:
        if not isinstance(error, ValueError | TypeError | OSError):
            log.error("The run failed", exc_info=error)
        self._finish(f"Failed: {str(error) or type(error).__name__}")

    def _on_removing(self) -> None:
        make_canvas_current(self._viewer)

    def _on_removed(self, event: Any) -> None:
        if event.value in self._sources:
            self._finish("Cancelled, because its layer was removed.")

    def _on_moved(self) -> None:
        # napari closes a widget by taking it out of its dock.
        if self.native.parent() is None:
            self._finish("Cancelled.")
            # napari would go on telling it of new layers, and it would go on reading them.
            for name in ("inserted", "removed", "reordered", "renamed"):
                self._viewer.layers.events[name].disconnect(self.reset_choices)

    def _finish(self, message: str) -> None:
        """End any run, and show ``message`` as the status."""
        self._job.cancel()
        self._sources, self._meanwhile = [], None
        self.status.value = message
        self._refresh()
