"""Open any tool's labels for correction, and write a corrected part back into them."""

from collections.abc import Callable
from typing import Any

import napari
import numpy as np
from magicgui import widgets

from napari_gnnseg.core.labels import Runs
from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.memory import TooLarge, check_memory
from napari_gnnseg.core.progress import Report
from napari_gnnseg.core.tracked import carrying, parents_of
from napari_gnnseg.io.layers import layer_axes, layer_data
from napari_gnnseg.measuring.inputs import Inputs
from napari_gnnseg.measuring.table import table_of
from napari_gnnseg.plugin.pairing import image_of, level_that_fits
from napari_gnnseg.plugin.write_back import Patch, is_writable, patch_for, patched
from napari_gnnseg.widgets.compat import unwrapped
from napari_gnnseg.widgets.controls import layer_choices, narrow, open_panel, refresh_choices
from napari_gnnseg.widgets.image_choice import ImageChooser
from napari_gnnseg.widgets.segment.form import Form
from napari_gnnseg.widgets.segment.request import Request, current_view
from napari_gnnseg.widgets.segment.result import Result, result_of


def proofread_selected(viewer: "napari.viewer.Viewer") -> None:
    """Open the Segment widget, and proofread the selected Labels layer. This is the entry of napari's Layers menu."""
    viewer = unwrapped(viewer)
    selected = viewer.layers.selection.active
    open_panel(viewer, "Segment").start_proofreading(selected)


class LabelsChooser:
    """The field that names the labels to proofread. Choosing them also chooses their image."""

    def __init__(self, viewer: "napari.viewer.Viewer", chooser: ImageChooser, form: Form) -> None:
        self._viewer, self._chooser, self._form = viewer, chooser, form
        self.field = narrow(
            widgets.ComboBox(label="Labels", choices=self._candidates, tooltip="Another tool's labels, to proofread.")
        )
        self.field.native.activated.connect(lambda _: self.choose(self.field.value))

    def reset(self) -> None:
        refresh_choices(self.field)
        self.field.visible = bool(self.field.choices)

    def choose(self, labels: Any) -> None:
        """Choose these labels, if they can be proofread, and the image that they most likely belong to."""
        self.reset()
        if labels not in self.field.choices:
            return
        self.field.value = labels
        images = sorted(self._chooser.image.choices, key=lambda image: image is self._chooser.image.value)
        if (image := image_of(labels, images)) is not None:
            self._chooser.follow(image)
            self._chooser.level.value = level_that_fits(image, labels) or 0
            named = labels.metadata.get("gnnseg", {}).get("axes") or layer_axes(labels) or ""
            if not self._chooser.axes.value and len(named) == len(layer_data(image).shape):
                self._chooser.axes.value = named

    def request(self) -> tuple[Request, Callable[[], np.ndarray]]:
        """Return what to build the graph of, and a function that reads the labels there, off the GUI thread.

        It is the part in view if the user asks for that, or if the whole would not fit in memory.
        """
        if (layer := self.field.value) is None:
            raise ValueError("Open the labels to proofread as a Labels layer, and their image too.")
        shape, axes = self._form.check_input()
        whole, letters = layer_data(layer), axes.replace("C", "")
        wanted = tuple(size for size, letter in zip(shape, axes, strict=True) if letter != "C")
        is_partial = self._form.only_view.value or not _fits_in_memory(wanted, letters)
        is_padded = not is_partial and [n for n in whole.shape if n > 1] == [n for n in wanted if n > 1]
        if tuple(whole.shape) != wanted and not is_padded:
            raise ValueError(
                f"{layer.name} has the shape {tuple(whole.shape)}, but the image needs labels of {wanted}. "
                "Choose their own image, and check its axes."
            )
        image, level = self._chooser.image.value, self._chooser.level.value
        view = current_view(self._viewer, image, level, axes, in_time=True) if is_partial else None
        request, parents = self._form.request(view), parents_of(layer)
        if not _fits_in_memory(request.shape, letters):
            raise ValueError("Even the part in view is too large for memory. Zoom in, in the 2D view.")

        def read() -> np.ndarray:
            labels = np.array(whole[request.box] if view else whole).reshape(request.shape)
            if parents is None:
                # The divisions of a part, once written back, would pass for all those of the movie.
                return carrying(labels, {}) if view and "T" in axes else labels
            ids = set(Runs(labels).ids.tolist())
            return carrying(labels, {child: its for child, its in parents.items() if ids >= {child, *its}})

        return request, read

    def _candidates(self, _: object = None) -> list[tuple[str, Any]]:
        layers = layer_choices(self._viewer, napari.layers.Labels)[::-1]
        return [(name, layer) for name, layer in layers if result_of(layer) is None]


def _fits_in_memory(shape: tuple[int, ...], axes: str) -> bool:
    try:
        check_memory(Layout(shape, axes))
    except TooLarge:
        return False
    return True


class WriteBack:
    """Writes the corrections of a part into the layer that it was taken from."""

    def __init__(self, viewer: "napari.viewer.Viewer", result: Result) -> None:
        name, request, layer = result.notes.proofread, result.request, result.given
        if layer not in viewer.layers:  # The work was opened from a file.
            layer = dict(layer_choices(viewer, napari.layers.Labels)).get(str(name))
        if layer is None or request is None or request.box is None:
            raise ValueError(f"Open the image, and the labels that this part was taken from, with the name {name}.")
        self.layer, self._box, self._graph = layer, request.box, result.graph
        self._whole, self._parents, self._after = layer_data(layer), parents_of(layer), result.copy()
        shape = self._whole.shape
        if len(shape) != len(self._box) or any(span.stop > size for span, size in zip(self._box, shape, strict=True)):
            raise ValueError(f"{name} has the shape {tuple(shape)}, so this part was not taken from it.")
        self._spacing = request.options["spacing"]

    def prepare(self, report: Report) -> Patch:
        """Work out what changes. This reads all the labels once, so call it off the GUI thread."""
        original = self._graph.edit()
        while original.can_undo:
            original.undo()
        parents, axes = self._parents, self._graph.axes
        if parents is None and parents_of(self._after):
            # A record must have all the movie's divisions, so it begins with those that its table has shown so far.
            parents = table_of(Inputs.of(self._whole, axes=axes, spacing=self._spacing), report)[1]
        return patch_for(self._whole, parents or {}, axes, self._box, original.result(), self._after, report)

    def write(self, patch: Patch) -> bool:
        """Change the layer, and return whether the change has reached the disk."""
        layer, whole, axes = self.layer, self._whole, self._graph.axes
        in_place = not layer.multiscale and is_writable(whole)
        # napari also draws the change into the shown slice, which a hidden layer lacks.
        layer.visible = True
        layer.set_view_slice()
        if len(patch.values) and in_place:
            layer.data_setitem(tuple(patch.indices), patch.values, refresh=False)
        elif len(patch.values):
            levels = [patched(one, axes, patch, whole.shape) for one in (layer.data if layer.multiscale else [whole])]
            layer.data = levels if layer.multiscale else levels[0]
        if self._parents is not None or patch.parents:
            layer.metadata["parents"] = patch.parents
        layer.refresh()
        return in_place and hasattr(getattr(whole, "store", None), "root")  # Only a zarr store in a folder has one.
