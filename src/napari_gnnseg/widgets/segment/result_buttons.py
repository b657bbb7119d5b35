"""The buttons that take a result further: to a file, its lineage, Teach, or a script."""

from collections.abc import Callable
from pathlib import Path

import napari
from qtpy.QtWidgets import QFileDialog

from napari_gnnseg.plugin.saved_work import SUFFIX
from napari_gnnseg.widgets.controls import button, dock_below_image, open_panel
from napari_gnnseg.widgets.lineage import LineageWidget, show_lineage
from napari_gnnseg.widgets.recorded_calls import folder_command
from napari_gnnseg.widgets.segment.result import Result
from napari_gnnseg.widgets.segment.taught_models import is_temporary, save_model
from napari_gnnseg.widgets.segment.work_files import with_suffix


class ResultButtons:
    """Acts on the result that ``current`` returns. ``report`` shows a message, and ``copy`` copies a line."""

    def __init__(
        self,
        viewer: "napari.viewer.Viewer",
        current: Callable[[], Result],
        report: Callable[[str], None],
        copy: Callable[[str], None],
    ) -> None:
        self._viewer, self._current, self._report, self._copy = viewer, current, report, copy
        self.save = button("Save…", "Save the graph and your corrections, to go on later.", self._save)
        self.lineage = button("Lineage", "Show the lineage trees under the image.", self._show_lineage)
        self.teach = button("Teach…", "Teach a model with your corrections.", self._teach)
        self.copy_call = button("Copy Python", "Copy the line that gives this result in the console.", self._python)
        self.copy_command = button(
            "Copy command", "Copy the command that segments all such files in the image's folder.", self._command
        )

    def refresh(self, result: Result | None) -> None:
        """Show the buttons that apply to ``result``."""
        self.lineage.visible = result is not None and "T" in result.graph.axes
        self.copy_call.visible = result is not None
        self.copy_command.visible = result is not None and result.notes.proofread is None

    def _save(self) -> None:
        result = self._current()
        start = str(result.path or _new_name(result))
        if name := QFileDialog.getSaveFileName(self.save.native, "Save the work", start, f"Saved work (*{SUFFIX})")[0]:
            try:
                result.save(with_suffix(name))
                result.say(f"Saved as {result.path}. To go on later, drop that file on napari.")
            except (OSError, ValueError) as error:
                result.say(f"Not saved: {error}")

    def _show_lineage(self) -> None:
        is_open = any(isinstance(one, LineageWidget) for one in self._viewer.window.dock_widgets.values())
        tree = show_lineage(self._viewer, self._current().layer)
        if is_open:
            tree.parentWidget().raise_()  # type: ignore[union-attr]
        else:
            dock_below_image(tree)

    def _teach(self) -> None:
        layer = self._current().layer
        open_panel(self._viewer, "Teach").choose(layer)

    def _python(self) -> None:
        if (line := self._current().call()) is None:
            self._report("Not copied: save the work first, because the line reads it from its file.")
        else:
            self._copy(line)

    def _command(self) -> None:
        result, title = self._current(), "The command needs the taught model, so save it first"
        try:
            if (request := result.request) is None:
                raise ValueError("open the image first.")
            if (model := request.options["model"]) is None and request.own_map is None:
                raise ValueError("this work was made with a map or a model that is not here. Use Copy Python.")
            if is_temporary(model) and not save_model(self.copy_command.native, model, title):
                raise ValueError("the taught model is gone when napari closes. Save it first.")
            self._copy(folder_command(request.path, request.command_options(result.session.detail)))
        except (ValueError, OSError) as error:
            self._report(f"Not copied: {error}")


def _new_name(result: Result) -> Path:
    """Return a name beside the image that no other work has."""
    image = result.notes.path
    path = Path(result.layer.name + SUFFIX) if image is None else Path(image).with_suffix(SUFFIX)
    stem, number = path.stem, 1
    while path.exists():
        path = path.with_stem(f"{stem} {(number := number + 1)}")
    return path
