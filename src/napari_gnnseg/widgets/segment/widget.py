"""The Segment widget."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import napari
import numpy as np
from magicgui import widgets
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QFileDialog

import napari_gnnseg as gs
from napari_gnnseg.core.progress import Report
from napari_gnnseg.models.catalog import finds_motion
from napari_gnnseg.plugin.recovery import Slot
from napari_gnnseg.plugin.saved_work import SUFFIX, Notes, Work, read_work
from napari_gnnseg.widgets.base import Runner
from napari_gnnseg.widgets.compat import unwrapped
from napari_gnnseg.widgets.controls import (
    button,
    dock_below_image,
    folded,
    group,
    make_scrollable,
    open_panel,
    refresh_choices,
    text,
)
from napari_gnnseg.widgets.image_choice import ImageChooser
from napari_gnnseg.widgets.job import BackgroundJob
from napari_gnnseg.widgets.lineage import LineageWidget, show_lineage
from napari_gnnseg.widgets.model_choice import automatic_device, model_name, model_summary, own_models
from napari_gnnseg.widgets.recorded_calls import folder_command
from napari_gnnseg.widgets.segment.correction_panel import CorrectionPanel
from napari_gnnseg.widgets.segment.folder_run import output_folder, segment_folder, suffix_in
from napari_gnnseg.widgets.segment.form import Form
from napari_gnnseg.widgets.segment.image_search import attach_image, open_image_of, open_images
from napari_gnnseg.widgets.segment.outputs import KINDS
from napari_gnnseg.widgets.segment.proofreading import LabelsChooser, WriteBack
from napari_gnnseg.widgets.segment.recovery_offer import RecoveryOffer
from napari_gnnseg.widgets.segment.request import Request, current_view
from napari_gnnseg.widgets.segment.result import Listener, Result, result_of
from napari_gnnseg.widgets.segment.results import OpenResults
from napari_gnnseg.widgets.segment.work_files import with_suffix
from napari_gnnseg.widgets.taught_models import is_temporary, save_model

# The table and the tracks wait this long after a change, so that they do not slow a run of quick corrections.
_OUTPUTS_PAUSE_MS = 200
_proofread_layers: WeakKeyDictionary[Result, Any] = WeakKeyDictionary()


class SegmentWidget(Runner):
    """Choose an image and what to find, or another tool's labels, get a Labels layer, and correct it."""

    def __init__(self, viewer: "napari.viewer.Viewer") -> None:
        self._viewer = viewer = unwrapped(viewer)
        self._chooser = chooser = ImageChooser(viewer, self._on_image)
        self.image, self.channels, self.level, self.axes = chooser.image, chooser.channels, chooser.level, chooser.axes
        self._image: Any = None
        self._partial_layer: Any = None
        self._device: str | None = None
        self._form = form = Form(chooser, self._report, self._refresh)
        self.model, self.method, self.diameter = form.model, form.method, form.diameter
        self.device, self.out, self.only_view = form.device, form.out, form.only_view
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
            below=[group(self.detail, labels=True), self._tools, self._onward],
        )
        self.insert(0, self.offer.box)
        make_scrollable(self.native)
        self._connect()
        chooser.start()
        self._given.choose(viewer.layers.selection.active)
        for result in filter(None, map(result_of, viewer.layers)):  # Left by a widget that was closed.
            self._results.adopt(result)
        self._on_active()
        self._offer_recovery()

    def _make_controls(self) -> None:
        self.also = {kind: widgets.CheckBox(text=kind, tooltip=tooltip) for kind, tooltip in KINDS.items()}
        self.about = text()
        self.preview = button("Preview", "Segment only what is in view now.", lambda: self._start(preview=True))
        self.proofread = button("Proofread", "Correct a copy of the layer under Labels.", self.start_proofreading)
        tooltip = "From 0 (few objects) to 1 (many). It acts at once."
        self.detail = widgets.FloatSlider(label="Detail", value=0.5, min=0, max=1, step=0.01, tooltip=tooltip)
        self.save = button("Save…", "Save the graph and your corrections, to go on later.", self._save)
        self.write_back = button("Write back", "Put this part into the layer that it came from.", self._write_back)
        self.lineage = button("Lineage", "Show the lineage trees under the image.", self._show_lineage)
        self.teach = button("Teach…", "Teach a model with your corrections.", self._teach)
        self.run_folder = button("Run on folder…", "Segment a folder of images like this one.", self._run_folder)
        self.copy_call = button(
            "Copy Python", "Copy the line that gives this result in the console.", self._copy_python
        )
        self.copy_command = button(
            "Copy command", "Copy the command that segments all such files in the image's folder.", self._copy_command
        )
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
            self.preview.enabled = self.run_folder.enabled = not self._job.running
        except ValueError:
            self.preview.enabled = self.run_folder.enabled = False
        self.proofread.visible, self.proofread.enabled = bool(self.given.choices), not self._job.running
        summary = model_summary(self.model.value, "cpu" if self.device.value == "cpu" else self._device)
        self.about.value = f"What to find is a guess. {summary}" if self._form.find.is_guess else summary
        result = self._results.current and self.result
        self._tools.visible = self.copy_call.visible = result is not None
        self.copy_command.visible = result is not None and result.notes.proofread is None
        self.detail.enabled = result is None or result.notes.proofread is None
        if result is not None:
            self.lineage.visible = "T" in result.graph.axes
            self.write_back.visible = result.notes.proofread is not None and result.notes.view is not None
            self.write_back.enabled = not self._job.running
            self._panel.refresh()

    def _report(self, message: str) -> None:
        self.status.value = message

    def _say(self, message: str) -> None:
        self.hint.value = message

    def _show_count(self) -> None:
        """Say how many objects the current result has now, and whether its corrections are saved."""
        if self._job.running:
            return
        if self._results.current is None:
            self._report("")
            return
        result, count, steps = self.result, self.result.session.count, len(self.result.session.corrections)
        line = f"{count} {'track' if 'T' in result.graph.axes else 'object'}{'s' * (count != 1)}"
        line += "." if result.notes.proofread else f" at detail {result.session.detail:.2f}."
        if steps:
            line += f" {steps} correction{'s' * (steps != 1)}, {'not saved' if result.is_unsaved else 'saved'}."
        if result.autosave.error is not None:
            line += f" No copy could be kept for recovery, so save soon: {result.autosave.error}"
        self._report(line)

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

    def _build(self, request: Request, given: Any = None, read: Callable[[], Any] = lambda: None) -> None:
        """Start a run in memory. To proofread the layer ``given``, ``read`` returns its labels."""
        so_far: list[np.ndarray] = []
        detail = self.detail.value

        def store_partial(index: Any, labels: np.ndarray) -> None:
            if not so_far:
                so_far.append(np.zeros(request.shape, np.uint32))
            so_far[0][index] = labels

        def work(report: Report) -> tuple[Any, np.ndarray]:
            request.settle_model()
            if request.view is not None:
                request.keep_scale()
            preview = store_partial if given is None else None
            graph = gs.build_graph(request.image(), labels=read(), progress=report, preview=preview, **request.options)
            graph.origin = replace(graph.origin, path=request.noted(Notes("")).path)  # type: ignore[type-var]
            session = graph.edit(detail=detail, progress=report)
            return session, session.labels.copy()

        def show_partial() -> None:
            if so_far and self._partial_layer is None:
                metadata = {"gnnseg_tool": "progress"}
                self._partial_layer = request.add_labels(self._viewer, so_far, name="so far", metadata=metadata)
                self._partial_layer.editable = False
            elif so_far:
                self._partial_layer.refresh()

        def show(found: tuple[Any, np.ndarray]) -> str:
            self._add(request, *found, given)
            how = f"by {model_name(found[0].graph.model)}" if given is None else f"of {given.name} opened"
            return f"{found[0].count} objects {how}"

        self._launch("Running…", [*request.layers, given], work, show, meanwhile=show_partial)

    def _add(self, request: Request, session: Any, labels: np.ndarray, given: Any) -> None:
        """Show a new result in place of those that it replaces. The layer ``given`` for proofreading is only hidden."""
        wanted, proofread = self.detail.value, None if given is None else given.name
        named = {} if given is None else {"name": f"{given.name} {'proofread' if request.view is None else 'part'}"}
        with self._results.arranging():
            self._results.make_way(request, proofread)
            layer = request.add_labels(self._viewer, [labels], **named)
            result = Result(self._viewer, layer, session, request.noted(Notes(layer.name, proofread=proofread)))
            result.attach(request, is_built_here=True)
            self._show_image_of(result)
        if given is not None:
            given.visible, _proofread_layers[result] = False, given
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

        self._launch("Running…", list(request.layers), partial(request.stream_to_disk, path, detail), show)

    def _run_folder(self) -> None:
        request, detail = self._form.request(), self.detail.value
        start = "" if request.path is None else str(request.path.parent)
        if not (name := QFileDialog.getExistingDirectory(self.native, "The folder of images", start)):
            return

        def work(report: Report) -> str:
            suffix = suffix_in(Path(name), request.path)
            request.settle_model()
            out = output_folder(Path(name), options := request.command_options(detail))
            return f"Labels and table: {out}\n{segment_folder(Path(name), suffix, out, options, report)},"

        self._launch(f"Segmenting {name}…", [], work, str)

    def _recover(self, slot: Slot) -> None:
        try:
            work = read_work(slot.file)
        except ValueError as error:
            slot.release()
            self._report(f"Not recovered: {error}")
        else:
            with self._results.arranging():
                layer = self._viewer.add_labels(work.labels, **work.layer_options())
            self.resume(work, layer, slot)

    def _write_back(self) -> None:
        result = self.result
        try:
            back = WriteBack(self._viewer, result, _proofread_layers.get(result))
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
        partial_layer, self._partial_layer = self._partial_layer, None
        for bench in self._results.benches:
            if bench.result.busy and not self._sources:  # With no run to end, Cancel stops the cuts.
                bench.result.cancel()
        super()._finish(message)
        if message:  # Cancelled or failed.
            self._show_detail()
        if partial_layer is not None:
            self._results.remove_soon(partial(self._discard, partial_layer))

    def _discard(self, layer: Any) -> None:
        if layer in self._viewer.layers:
            self._viewer.layers.remove(layer)

    # What the user does with a result

    def _save(self) -> None:
        result = self.result
        image = None if result.notes.path is None else Path(result.notes.path)
        start = result.path or (Path(result.layer.name + SUFFIX) if image is None else image.with_suffix(SUFFIX))
        if start != result.path and start.exists():  # It may hold other work on the same image.
            start = start.with_stem(f"{start.stem} 2")
        if name := QFileDialog.getSaveFileName(self.native, "Save the work", str(start), f"Saved work (*{SUFFIX})")[0]:
            try:
                result.save(with_suffix(name))
                self._say(f"Saved as {result.path}. To go on later, drop that file on napari.")
            except (OSError, ValueError) as error:
                self._say(f"Not saved: {error}")

    def _show_lineage(self) -> None:
        is_open = any(isinstance(one, LineageWidget) for one in self._viewer.window.dock_widgets.values())
        tree = show_lineage(self._viewer, self.result.layer)
        if is_open:
            tree.parent().raise_()  # type: ignore[union-attr]
        else:
            dock_below_image(tree)

    def _teach(self) -> None:
        layer = self.result.layer
        open_panel(self._viewer, "Teach").choose(layer)

    def _copy_python(self) -> None:
        if (line := self.result.call()) is None:
            self._report("Not copied: save the work first, because the line reads it from its file.")
        else:
            self._copy(line)

    def _copy_command(self) -> None:
        try:
            if (request := self.result.request) is None:
                raise ValueError("open the image first.")
            title = "The command needs the taught model, so save it first"
            if is_temporary(model := request.options["model"]) and not save_model(self.native, model, title):
                raise ValueError("the taught model is gone when napari closes. Save it first.")
            self._copy(folder_command(request.path, request.command_options(self.result.session.detail)))
        except (ValueError, OSError) as error:
            self._report(f"Not copied: {error}")

    # What happens in the viewer

    def _on_image(self) -> None:
        self._form.find.follow_image()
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
        if isinstance(layer, napari.layers.Image):
            self._chooser.follow(layer)
        elif isinstance(layer, napari.layers.Labels):
            self._given.choose(layer)

    def _after_layers_changed(self) -> None:
        """Attach saved work to its image if that has been opened since, and offer any unsaved work on the image."""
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
        if not self._job.running:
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
        if self._results.current is not None and not self._job.running and detail != self.result.detail:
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
            self._results.close()
            self._viewer.layers.selection.events.active.disconnect(self._on_active)

    def _on_device(self, device: str) -> None:
        self._device = device
        self._refresh()

    def _on_model(self, name: str, *_: object) -> None:
        refresh_choices(self.model)
        self.model.value = own_models[name]
