"""The Segment widget."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import napari
import numpy as np
from magicgui import widgets
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QFileDialog

from napari_gnnseg.core.progress import Report
from napari_gnnseg.models.catalog import finds_motion
from napari_gnnseg.plugin.recovery import Slot
from napari_gnnseg.plugin.saved_work import Notes, Work, read_work
from napari_gnnseg.widgets.base import Runner
from napari_gnnseg.widgets.compat import unwrapped
from napari_gnnseg.widgets.controls import (
    button,
    folded,
    group,
    make_scrollable,
    refresh_choices,
    text,
)
from napari_gnnseg.widgets.image_choice import ImageChooser
from napari_gnnseg.widgets.job import BackgroundJob
from napari_gnnseg.widgets.model_choice import automatic_device, model_name, own_models
from napari_gnnseg.widgets.segment.building import Build
from napari_gnnseg.widgets.segment.correction_panel import CorrectionPanel
from napari_gnnseg.widgets.segment.folder_run import output_folder, segment_folder, suffix_in
from napari_gnnseg.widgets.segment.form import Form
from napari_gnnseg.widgets.segment.image_search import attach_image, open_image_of, open_images
from napari_gnnseg.widgets.segment.outputs import KINDS
from napari_gnnseg.widgets.segment.proofreading import LabelsChooser, WriteBack
from napari_gnnseg.widgets.segment.recovery_offer import RecoveryOffer
from napari_gnnseg.widgets.segment.request import Request, current_view
from napari_gnnseg.widgets.segment.result import Listener, Result
from napari_gnnseg.widgets.segment.result_buttons import ResultButtons
from napari_gnnseg.widgets.segment.results import OpenResults

# The table and the tracks wait this long after a change, so that they do not slow a run of quick corrections.
_OUTPUTS_PAUSE_MS = 200


class SegmentWidget(Runner):
    """Choose an image and what to find, or another tool's labels, get a Labels layer, and correct it."""

    def __init__(self, viewer: "napari.viewer.Viewer") -> None:
        self._viewer = viewer = unwrapped(viewer)
        self._chooser = chooser = ImageChooser(viewer, self._on_image)
        self.image, self.channels, self.level, self.axes = chooser.image, chooser.channels, chooser.level, chooser.axes
        self._image: Any = None
        self._building: Build | None = None
        self._device: str | None = None
        self._form = form = Form(chooser, self._report, self._refresh)
        self.model, self.method, self.diameter = form.model, form.method, form.diameter
        self.device, self.out, self.only_view = form.device, form.out, form.only_view
        self.boundaries, self.affinities, self.offsets = form.maps.fields
        self._given = LabelsChooser(viewer, chooser, form)
        self._panel = panel = CorrectionPanel(viewer, lambda: self._results.current)
        self.join, self.split, self.add, self.drop, self.keep, self.divide = panel.tools.values()
        self.undo, self.redo, self.doubt, self.hint = panel.undo, panel.redo, panel.doubt, panel.hint
        listener = Listener(self._say, self._cutting, self._on_changed)
        self._results = OpenResults(viewer, listener, self._on_switched, panel.refresh)
        self.offer, self.given = RecoveryOffer(self._recover, self._report), self._given.field
        self._make_controls()
        super().__init__(
            [*chooser.fields, self.model, self.given],
            "Find the objects. A result of this image that you have not corrected is replaced.",
            above=[form.advanced, folded("Also give", *self.also.values()), self.about],
            beside=[self.proofread, self.preview],
            below=[self._slider, self._tools, self._onward],
        )
        self.insert(0, self.offer.box)
        make_scrollable(self.native)
        self._connect()
        chooser.start()
        self._given.choose(viewer.layers.selection.active)
        self._results.adopt_others()
        self._on_active()
        self._offer_recovery()

    def _make_controls(self) -> None:
        self.also = {kind: widgets.CheckBox(text=kind, tooltip=tooltip) for kind, tooltip in KINDS.items()}
        self.about = text()
        self.preview = button("Preview", "Segment only what is in view now.", lambda: self._start(preview=True))
        self.proofread = button("Proofread", "Correct a copy of the layer under Labels.", self.start_proofreading)
        tooltip = "From 0 (few objects) to 1 (many). It acts at once."
        self.detail = widgets.FloatSlider(label="Detail", value=0.5, min=0, max=1, step=0.01, tooltip=tooltip)
        self._slider = group(self.detail, labels=True)
        self.write_back = button("Write back", "Put this part into the layer that it came from.", self._write_back)
        self.run_folder = button("Run on folder…", "Segment a folder of images like this one.", self._run_folder)
        self._buttons = buttons = ResultButtons(self._viewer, lambda: self.result, self._report, self._copy)
        self.save, self.lineage, self.teach = buttons.save, buttons.lineage, buttons.teach
        self.copy_call, self.copy_command = buttons.copy_call, buttons.copy_command
        self._tools = group(self._panel.box, group(self.save, self.write_back, self.lineage, self.teach, row=True))
        self._onward = group(self.run_folder, self.copy_call, self.copy_command, row=True)

    def _connect(self) -> None:
        for field in (self.device, self.out):
            field.changed.connect(self._refresh)
        self._outputs_timer = QTimer(self.native)
        self._outputs_timer.setSingleShot(True)
        self._outputs_timer.timeout.connect(self._update_outputs)
        for box in self.also.values():
            box.changed.connect(self._update_outputs)
        self.detail.changed.connect(self._on_detail)
        for signal in (own_models.events.added, own_models.events.changed):
            signal.connect(self._on_model)
            self.native.destroyed.connect(lambda _=None, signal=signal: signal.disconnect(self._on_model))
        self._layers_timer = QTimer(self.native)
        self._layers_timer.setSingleShot(True)
        self._layers_timer.timeout.connect(self._after_layers_changed)
        self._viewer.layers.selection.events.active.connect(self._on_active)
        self._probe = BackgroundJob(self._fail)
        self._probe.start(lambda _: automatic_device(), self._on_device)
        self.native.destroyed.connect(self._probe.cancel)

    @property
    def result(self) -> Result:
        """The result on which the slider and the tools act."""
        if self._results.current is None:
            raise AttributeError("The chosen image has no result.")
        return self._results.current.result

    def reset_choices(self, *_: Any) -> None:
        """Update the choices. napari calls this when layers are added, removed or renamed."""
        self._given.reset()
        self._chooser.reset()
        self._layers_timer.start(0)

    def start_proofreading(self, labels: Any = None) -> None:
        """Open a copy of a Labels layer for correction. The default is the one under Labels."""
        if (bench := self._results.of_layer(labels)) is not None:
            self._results.switch_to(bench)
            return
        self._given.choose(labels)
        try:
            request, read = self._given.request()
        except ValueError as error:
            self._report(str(error))
        else:
            self._build(request, self.given.value, read)

    def resume(self, work: Work, layer: Any, slot: Slot | None = None) -> None:
        """Take up saved work, whose labels are in ``layer``, or recovered work with its ``slot``."""
        with self._results.arranging():
            result = Result(self._viewer, layer, work.session, work.notes, slot)
            if slot is None:
                result.mark_saved(work.path)
            problem = open_image_of(self._viewer, result, work.path.parent)
            self._show_image_of(result)
            self._viewer.layers.selection.active = layer
        self._results.adopt(result)
        self._given.reset()
        self._viewer.fit_to_view()
        self._say(problem or self.hint.value)

    # What the panel shows

    def _check(self) -> tuple[tuple[int, ...], str]:
        return self._form.check()

    def _refresh(self) -> None:
        super()._refresh()
        try:
            self._form.check_input()
            self.preview.enabled = not self._job.running
            self.run_folder.enabled = not self._job.running and self._form.maps.kind is None
        except ValueError:
            self.preview.enabled = self.run_folder.enabled = False
        self.proofread.visible = bool(self.given.choices)
        self.proofread.enabled = self.offer.recover.enabled = not self._job.running
        self.about.value = self._form.summary(self._device)
        result = None if self._results.current is None else self.result
        self._tools.visible = result is not None
        self._buttons.refresh(result)
        self._slider.visible = self.detail.enabled = result is None or result.notes.proofread is None
        if result is not None:
            self.write_back.visible = result.notes.proofread is not None and result.notes.view is not None
            self.write_back.enabled = not self._job.running
            self._panel.refresh()

    def _report(self, message: str) -> None:
        self.status.value = message

    def _say(self, message: str) -> None:
        self.hint.value = message

    def _show_count(self) -> None:
        """Say how many objects the current result has now, and whether its corrections are saved."""
        if not self._job.running:
            self._report("" if self._results.current is None else self.result.summary())

    def _show_detail(self) -> None:
        if self._results.current is not None:
            self.detail.value = self.result.detail

    def _show_image_of(self, result: Result) -> None:
        if (request := result.request) is not None and self.image.value not in request.layers:
            with self._results.arranging():
                self._chooser.reset()
                self._chooser.choose(request.layers, request.level, request.axes, request.options["channels"])

    def _update_outputs(self) -> None:
        if (bench := self._results.current) is not None:
            bench.extras.update({kind for kind, box in self.also.items() if box.value})

    def _offer_recovery(self) -> None:
        self.offer.refresh(self.image.value, only_its_own=self._results.current is not None)

    # Runs

    def _start(self, *, preview: bool = False) -> None:
        self._form.find.follow_image()
        axes, level = self._form.check_input()[1], self.level.value
        in_time = finds_motion(self.model.value)
        view = current_view(self._viewer, self.image.value, level, axes, in_time=in_time) if preview else None
        request = self._form.request(view)
        if (path := self._form.destination()) is not None and not preview:
            self._stream(request, path, self.detail.value)
        else:
            self._build(request)

    def _build(self, request: Request, given: Any = None, read: Callable[[], Any] | None = None) -> None:
        """Start a run in memory. To proofread the layer ``given``, ``read`` returns its labels."""
        self._building = build = Build(self._viewer, request, self.detail.value, read)

        def show(found: tuple[Any, np.ndarray]) -> str:
            self._add(request, *found, given)
            how = f"by {model_name(found[0].graph.model)}" if given is None else f"of {given.name} opened"
            return f"{self.result.count_text()} {how}"

        self._launch("Running…", [*request.sources, given], build.work, show, meanwhile=build.show_frames)

    def _add(self, request: Request, session: Any, labels: np.ndarray, given: Any) -> None:
        """Show a new result in place of those that it replaces. The layer ``given`` for proofreading is only hidden."""
        wanted, proofread = self.detail.value, None if given is None else given.name
        named = {} if given is None else {"name": f"{given.name} {'proofread' if request.view is None else 'part'}"}
        with self._results.arranging():
            self._results.make_way(request, proofread)
            if given is not None:
                request.align(given)
            layer = request.add_labels(self._viewer, [labels], **named)
            result = Result(self._viewer, layer, session, request.noted(Notes(layer.name, proofread=proofread)))
            result.attach(request, is_built_here=True)
            self._show_image_of(result)
        if given is not None:
            result.stand_in_for(given)
        elif wanted != session.detail:  # It was moved during the run.
            result.recut(wanted)
        self._given.reset()
        self._results.adopt(result, is_replaceable=True)

    def _stream(self, request: Request, path: Path, detail: float) -> None:
        """Start a run whose labels go to disk, and are shown from there."""

        def show(levels: list[Any]) -> str:
            layer = request.add_labels(self._viewer, levels, metadata=request.record(detail, out=str(path)))
            layer.editable = False
            return f"Written to {path.name}"

        self._launch("Running…", request.sources, partial(request.stream_to_disk, path, detail), show)

    def _run_folder(self) -> None:
        request, detail = self._form.request(), self.detail.value
        start = "" if request.path is None else str(request.path.parent)
        if not (name := QFileDialog.getExistingDirectory(self.native, "The folder of images", start)):
            return

        def work(report: Report) -> str:
            suffix = suffix_in(Path(name), request.path)
            request.settle_model()
            out = output_folder(Path(name), options := request.command_options(detail))
            summary = segment_folder(Path(name), suffix, out, options, report)
            return f"The labels and their table are in {out}.\n{summary},"

        self._launch(f"Segmenting {name}…", [], work, str)

    def _recover(self, slot: Slot) -> None:
        def work(report: Report) -> Work:
            try:
                found = read_work(slot.file)
                report("recover", 0, 0)
            except Exception:  # It has failed or was cancelled, so it can be offered again.
                slot.release()
                raise
            return found

        def show(found: Work) -> str:
            with self._results.arranging():
                layer = self._viewer.add_labels(found.labels, **found.layer_options())
            self.resume(found, layer, slot)
            return f"{self.result.summary()} Recovered"

        self._launch("Recovering…", [], work, show)

    def _write_back(self) -> None:
        result = self.result
        try:
            back = WriteBack(self._viewer, result)
        except ValueError as error:
            self._report(str(error))
            return
        revision = result.revision

        def show(patch: Any) -> str:
            if result.revision != revision:
                raise ValueError("The part was changed meanwhile. Press Write back again.")
            if is_on_disk := back.write(patch):
                result.mark_saved(result.path)
            self._viewer.layers.remove(result.layer)
            self._viewer.layers.selection.active = back.layer
            advice = "" if is_on_disk else "Save that layer to keep them. "
            return f"{len(patch.values):,} pixels of {back.layer.name} have changed. {advice}Written back"

        self._launch("Writing back…", [result.layer, back.layer], back.prepare, show)

    def _finish(self, message: str) -> None:
        build, self._building = self._building, None
        is_idle = not (self._job.running or self._sources)
        for bench in self._results.benches:
            if bench.result.busy and message and is_idle:  # With no run to end, Cancel stops the cuts.
                bench.result.cancel()
        super()._finish(message)
        if message:  # Cancelled or failed.
            self._show_detail()
            self._layers_timer.start(0)
        if build is not None:
            self._results.remove_soon(build.remove_frames)

    # What happens in the viewer

    def _on_image(self) -> None:
        self._form.follow_image()
        before, self._image = self._image, self.image.value
        if self._image is not before and self._image is not None and not self._results.is_arranging:
            self._results.switch_to(self._results.of_image(self._image))
            self._show_count()
            self._layers_timer.start(0)
        self._refresh()

    def _on_active(self) -> None:
        """Turn to the layer that the user has selected."""
        layer = self._viewer.layers.selection.active
        if self._results.is_arranging or layer is None or "gnnseg_tool" in layer.metadata:
            return
        if (bench := self._results.of_layer(layer)) is not None:
            self._show_image_of(bench.result)
            self._results.switch_to(bench)
            return
        if self._results.current is not None:
            self._results.current.pointer.put_down()
        if isinstance(layer, napari.layers.Image) and layer not in self._form.maps.layers():
            self._chooser.follow(layer)
        elif isinstance(layer, napari.layers.Labels):
            self._given.choose(layer)

    def _after_layers_changed(self) -> None:
        """Attach saved work to its image if that has been opened since, and offer any unsaved work on the image."""
        self._results.adopt_others()
        for bench in [one for one in self._results.benches if one.result.request is None]:
            with self._results.arranging():
                is_attached = attach_image(self._viewer, bench.result, open_images(self._viewer))
            if is_attached:
                self._viewer.layers.selection.active = bench.result.layer
                self._on_active()
                self._say("")
        self._offer_recovery()

    def _on_switched(self) -> None:
        self._say("Pick a tool, or press U to go to a likely error.")
        if self._building is None:
            self._show_detail()
        self._show_count()
        self._refresh()
        self._outputs_timer.start(0)
        self._layers_timer.start(0)

    def _on_changed(self, result: Result) -> None:
        if self._results.current is not None and result is self.result:
            self.cancel.visible = self.bar.visible = self._job.running
            self._show_count()
            self._panel.refresh()
            self._outputs_timer.start(_OUTPUTS_PAUSE_MS)

    def _on_detail(self, detail: float) -> None:
        if self._results.current is not None and self._building is None and detail != self.result.detail:
            self.result.recut(detail)

    def _cutting(self, stage: str, done: int, total: int) -> None:
        self.cancel.visible = self.bar.visible = True
        self._progress(stage, done, total)

    def _on_removed(self, event: Any) -> None:
        self._results.forget(event.value)
        super()._on_removed(event)

    def _on_moved(self) -> None:
        super()._on_moved()
        if self.native.parent() is None:
            self._form.find.cancel()
            self._layers_timer.stop()
            self._results.close()
            self._viewer.layers.selection.events.active.disconnect(self._on_active)

    def _on_device(self, device: str) -> None:
        self._device = device
        self._refresh()

    def _on_model(self, name: str, *_: object) -> None:
        refresh_choices(self.model)
        self.model.value = own_models[name]
