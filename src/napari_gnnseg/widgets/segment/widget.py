"""The Segment widget."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import napari
import numpy as np
from magicgui import widgets
from qtpy.QtCore import QTimer

import napari_gnnseg as gs
from napari_gnnseg.core.progress import Report
from napari_gnnseg.models.catalog import finds_motion
from napari_gnnseg.widgets.base import Runner
from napari_gnnseg.widgets.compat import unwrapped
from napari_gnnseg.widgets.controls import button, folded, group, refresh_choices, text
from napari_gnnseg.widgets.image_choice import ImageChooser
from napari_gnnseg.widgets.job import BackgroundJob
from napari_gnnseg.widgets.model_choice import automatic_device, model_name, model_summary, own_models
from napari_gnnseg.widgets.segment.doubts import Doubts
from napari_gnnseg.widgets.segment.form import Form
from napari_gnnseg.widgets.segment.outputs import KINDS, ExtraOutputs
from napari_gnnseg.widgets.segment.request import Request, current_view
from napari_gnnseg.widgets.segment.result import Listener, Result, result_of


class _OpenResult(NamedTuple):
    """A result whose layer is in the viewer, with the tools that act on it."""

    result: Result
    doubts: Doubts
    extras: ExtraOutputs


class SegmentWidget(Runner):
    """Choose an image and what to find, get a Labels layer, and correct it."""

    def __init__(self, viewer: "napari.viewer.Viewer") -> None:
        self._viewer = viewer = unwrapped(viewer)
        self._chooser = chooser = ImageChooser(viewer, self._on_image)
        self.image, self.channels, self.level, self.axes = chooser.image, chooser.channels, chooser.level, chooser.axes
        self._open: list[_OpenResult] = []
        """The results whose layers are still there. The slider and the tools act on the last."""
        self._partial_layer: Any = None
        self._device: str | None = None
        self._form = form = Form(chooser, lambda message: setattr(self.status, "value", message), self._refresh)
        self.model, self.method, self.diameter = form.model, form.method, form.diameter
        self.device, self.out = form.device, form.out
        self.also = {kind: widgets.CheckBox(text=kind, tooltip=tooltip) for kind, tooltip in KINDS.items()}
        self.preview = button("Preview", "Segment only what is in view now.", lambda: self._start(preview=True))
        self.detail = widgets.FloatSlider(
            label="Detail",
            value=0.5,
            min=0,
            max=1,
            step=0.01,
            tooltip="From 0 (few objects) to 1 (many). It acts at once.",
        )
        self.join = button("Join", "Draw across two objects to make them one.", lambda: self._draw(join=True))
        self.split = button("Split", "Draw once on each side of a missed boundary.", lambda: self._draw(join=False))
        self.undo = button("Undo", "Take back the last correction (Ctrl+Z).", lambda: self.result.undo())
        self.doubt = button(
            "Next uncertain (U)", "Go to the least certain boundary.", lambda: self._open[-1].doubts.next()
        )
        self.copy_call = self._copy_call_button(lambda: self.result.call())
        self.copy_command = button(
            "Copy command",
            "Copy the command that segments all such files in the image's folder.",
            self._copy_command,
        )
        self.about, self.hint = text(), text()
        self._tools = group(
            group(self.join, self.split, self.undo, row=True),
            self.doubt,
            self.hint,
            group(self.copy_call, self.copy_command, row=True),
        )
        super().__init__(
            [*chooser.fields, self.model],
            "Add the objects as a new Labels layer.",
            above=[
                form.advanced,
                folded("Also give", *self.also.values()),
                self.about,
            ],
            beside=[self.preview],
            below=[group(self.detail, labels=True), self._tools],
        )
        for field in (self.device, self.out):
            field.changed.connect(self._refresh)
        for box in self.also.values():
            box.changed.connect(self._update_outputs)
        self.detail.changed.connect(self._on_detail)
        for signal in (own_models.events.added, own_models.events.changed):
            signal.connect(self._on_model)
            self.native.destroyed.connect(lambda _=None, signal=signal: signal.disconnect(self._on_model))
        viewer.layers.selection.events.active.connect(self._on_active)
        chooser.start()
        for result in filter(None, map(result_of, viewer.layers)):  # Left by a widget that was closed.
            self._adopt(result)
        self._show_detail()
        self._probe = BackgroundJob(self._fail)
        self._probe.start(lambda _: automatic_device(), self._on_device)
        self.native.destroyed.connect(self._probe.cancel)

    @property
    def result(self) -> Result:
        """The result on which the slider and the tools act."""
        return self._open[-1].result

    def reset_choices(self, *_: Any) -> None:
        """Update the choices. napari calls this when layers are added, removed or renamed."""
        self._chooser.reset()

    def _check(self) -> tuple[tuple[int, ...], str]:
        return self._form.check()

    def _refresh(self) -> None:
        super()._refresh()
        self._tools.visible = bool(self._open)
        try:
            self._form.check_input()
            self.preview.enabled = not self._job.running
        except ValueError:
            self.preview.enabled = False
        summary = model_summary(self.model.value, "cpu" if self.device.value == "cpu" else self._device)
        self.about.value = f"What to find is a guess. {summary}" if self._form.find.is_guess else summary

    def _on_image(self) -> None:
        self._form.find.follow_image()
        self._refresh()

    def _on_moved(self) -> None:
        super()._on_moved()
        if self.native.parent() is None:
            self._form.find.cancel()

    def _start(self, *, preview: bool = False) -> None:
        self._form.find.follow_image()
        axes = self._form.check_input()[1]
        level, detail = self.level.value, self.detail.value
        in_time = finds_motion(self.model.value)
        view = current_view(self._viewer, self.image.value, level, axes, in_time=in_time) if preview else None
        request = self._form.request(view)
        if (path := self._form.destination()) is not None and not preview:
            self._stream(request, path, detail)
            return
        so_far: list[np.ndarray] = []

        def store_partial(index: Any, labels: np.ndarray) -> None:
            if not so_far:
                so_far.append(np.zeros(request.shape, np.uint32))
            so_far[0][index] = labels

        def work(report: Report) -> tuple[Any, tuple[np.ndarray, np.ndarray]]:
            request.settle_model()
            if preview:
                request.keep_scale()
            graph = gs.build_graph(request.image(), progress=report, preview=store_partial, **request.options)
            labels = graph.cut(detail=detail, progress=report)
            return graph, (labels, labels.copy())

        def show_partial() -> None:
            if so_far and self._partial_layer is None:
                metadata = {"gnnseg_tool": "progress"}
                self._partial_layer = request.add_labels(self._viewer, so_far, name="so far", metadata=metadata)
                self._partial_layer.editable = False
            elif so_far:
                self._partial_layer.refresh()

        def show(found: tuple[Any, tuple[np.ndarray, np.ndarray]]) -> str:
            graph, labels = found
            self._add(request, graph, labels, detail)
            return f"{labels[0].max()} objects by {model_name(graph.model)}"

        self._launch("Running…", list(request.layers), work, show, meanwhile=show_partial)

    def _stream(self, request: Request, path: Path, detail: float) -> None:
        """Start a run whose labels go to disk, and are shown from there."""

        def show(levels: list[Any]) -> str:
            layer = request.add_labels(self._viewer, levels, metadata=request.record(detail, out=str(path)))
            layer.editable = False
            return f"Written to {path.name}"

        self._launch("Running…", list(request.layers), partial(request.stream_to_disk, path, detail), show)

    def _add(self, request: Request, graph: Any, labels: tuple[np.ndarray, np.ndarray], detail: float) -> None:
        """Show a new result, and remove the previews that the user has not corrected."""
        wanted = self.detail.value
        for old in [one for one in self._open if one.result.request.view is not None and not one.result.touched()]:
            for layer in (*old.extras.layers(), old.result.layer):
                self._viewer.layers.remove(layer)
        self._adopt(result := Result(self._viewer, request, graph, labels, detail))
        self._update_outputs()
        if wanted != detail:  # It was moved during the run.
            result.recut(wanted)
        self._show_detail()

    def _adopt(self, result: Result) -> None:
        """Make the slider and the tools act on ``result``."""
        # The outputs are updated later, because a paint event may come before the pixels change.
        painted = partial(QTimer.singleShot, 0, self._update_outputs)
        result.listener = Listener(self._say, self._cutting, self._settled, painted)
        self._open.append(own := _OpenResult(result, Doubts(self._viewer, result), ExtraOutputs(self._viewer, result)))
        result.layer.bind_key("U", lambda _: own.doubts.next(), overwrite=True)
        self._say("Move Detail, or correct the objects with Join and Split.")
        self._refresh()

    def _show_detail(self) -> None:
        if self._open:
            self.detail.value = self.result.detail

    def _copy_command(self) -> None:
        try:
            self._copy(self.result.request.command(self.result.shown_detail))
        except (ValueError, OSError) as error:
            self.status.value = f"Not copied: {error}"

    def _draw(self, *, join: bool) -> None:
        own = self._open[-1]
        own.result.draw(join=join).bind_key("U", lambda _: own.doubts.next(), overwrite=True)

    def _say(self, message: str) -> None:
        self.hint.value = message

    def _on_detail(self, detail: float) -> None:
        if self._open and not self._job.running and detail != self.result.detail:
            self.result.recut(detail)

    def _cutting(self, stage: str, done: int, total: int) -> None:
        self.cancel.visible = self.bar.visible = True
        self._progress(stage, done, total)

    def _settled(self, result: Result) -> None:
        if not self._job.running:
            self.cancel.visible = self.bar.visible = False
            self.status.value = f"{result.count} objects at detail {result.shown_detail:.2f}."
        self._update_outputs()

    def _update_outputs(self) -> None:
        if self._open:
            self._open[-1].extras.update({kind for kind, box in self.also.items() if box.value})

    def _on_active(self, event: Any) -> None:
        """Switch to the result that the newly selected layer belongs to."""
        for one in self._open:
            if event.value is not None and event.value in one.result.layers():
                self._open = [*(other for other in self._open if other is not one), one]
                self._show_detail()

    def _on_removed(self, event: Any) -> None:
        super()._on_removed(event)
        for one in [one for one in self._open if one.result.layer is event.value]:
            self._open.remove(one)
            one.result.cancel()
            one.doubts.job.cancel()
            one.extras.close()
            if not self._job.running:
                self._show_detail()
            self._refresh()

    def _finish(self, message: str) -> None:
        partial_layer, self._partial_layer = self._partial_layer, None
        for one in self._open:
            if one.result.busy and not self._sources:  # With no run to end, Cancel stops the cuts.
                one.result.cancel()
        super()._finish(message)
        if message:  # Cancelled or failed.
            self._show_detail()
        if partial_layer is not None:
            # This is deferred, because napari may be in the middle of removing another layer.
            QTimer.singleShot(0, lambda: self._discard(partial_layer))

    def _discard(self, layer: Any) -> None:
        if layer in self._viewer.layers:
            self._viewer.layers.remove(layer)

    def _on_device(self, device: str) -> None:
        self._device = device
        self._refresh()

    def _on_model(self, name: str, *_: object) -> None:
        refresh_choices(self.model)
        self.model.value = own_models[name]
