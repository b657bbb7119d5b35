"""The options of the Segment widget, and whether they fit the chosen image."""

from collections.abc import Callable
from pathlib import Path

from magicgui import widgets
from magicgui.types import FileDialogMode
from qtpy.QtWidgets import QFileDialog

from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.memory import check_memory
from napari_gnnseg.core.options import METHODS
from napari_gnnseg.models.catalog import config_of, finds_motion, head_of
from napari_gnnseg.widgets.controls import button, folded
from napari_gnnseg.widgets.image_choice import ImageChooser
from napari_gnnseg.widgets.model_choice import AUTOMATIC, chosen_model, model_summary, offer_model
from napari_gnnseg.widgets.segment.map_choice import MapChooser
from napari_gnnseg.widgets.segment.request import Request, without_channels
from napari_gnnseg.widgets.segment.what_to_find import WhatToFind


class Form:
    """The Find field and the fields under Advanced.

    ``say`` shows a message to the user, and ``changed`` is called when Find or the map has a new value.
    """

    def __init__(self, chooser: ImageChooser, say: Callable[[str], None], changed: Callable[[], None]) -> None:
        self._chooser, self._say, self._changed = chooser, say, changed
        self.maps = MapChooser(chooser, self._on_map)
        self.find = WhatToFind(chooser, self.request, changed, has_map=lambda: self.maps.kind is not None)
        self.model = self.find.field
        self.method = widgets.ComboBox(
            label="Method",
            choices=METHODS,
            tooltip="The graph that is cut. regions is the best and fastest; the others cut the pixel grid.",
        )
        self.diameter = widgets.FloatSpinBox(
            label="Diameter", min=0, max=10**6, step=10, tooltip="A typical object's size, in pixels."
        )
        self.diameter.native.setDecimals(0)
        self.diameter.native.setSpecialValueText(AUTOMATIC)
        self.device = widgets.ComboBox(
            label="Device", choices=("auto", "cpu"), tooltip="auto takes a GPU if there is one."
        )
        self.out = widgets.FileEdit(
            label="Stream to",
            mode=FileDialogMode.OPTIONAL_FILE,
            filter="*.zarr",
            nullable=True,
            tooltip="For an image too large for memory: a new .zarr folder into which the labels go block by block.\n"
            "After a Cancel, Run goes on from there. Correct such labels part by part, with Proofread.",
        )
        self.open_model = button("Open a model…", "Choose the folder of a saved model.", self._open_model)
        self.only_view = widgets.CheckBox(
            text="Proofread only the view", tooltip="This happens anyway if the image is too large for memory."
        )
        fields = self.method, self.diameter, self.device, self.out, *self.maps.fields, self.only_view, self.open_model
        self.advanced = folded("Advanced", *fields)

    def request(self, view: tuple[slice, ...] | None = None) -> Request:
        """Return what the form asks for now, for the whole image or for a ``view`` of it."""
        shape, axes = self._chooser.check()
        options = {
            "axes": axes,
            "channels": self._chooser.channel_indices(),
            "model": chosen_model(self.model),
            "method": self.method.value,
            "diameter": self.diameter.value or None,
            "device": self.device.value,
        }
        own_map = self.maps.own_map(_layout(shape, axes), view and without_channels(view, axes))
        return Request(self._chooser.layers(), self._chooser.level.value, options, view, own_map)

    def follow_image(self) -> None:
        """Show the map and the model that belong to the chosen image."""
        self.maps.follow_image()
        self.find.follow_image()

    def summary(self, automatic_device: str | None) -> str:
        """Say what a run would use, and where."""
        summary = model_summary(self.model.value, "cpu" if self.device.value == "cpu" else automatic_device)
        if self.maps.kind is None:
            return f"What to find is a guess. {summary}" if self.find.is_guess else summary
        uses, model = f"Cuts the {self.maps.kind} in {self.maps.layers()[0].name}.", chosen_model(self.model)
        if model is not None and head_of(model) is not None and config_of(model).get("background"):
            return f"{uses} The model only marks the background. {summary}"
        return f"{uses} To leave out a background, choose nuclei or cells under Find."

    def check_input(self) -> tuple[tuple[int, ...], str]:
        """Return the image's shape and axes, or raise a ValueError if the model or the map does not suit it."""
        shape, axes = self._chooser.check()
        volume = "Z" in axes and shape[axes.index("Z")] > 1
        own_map = self.maps.own_map(_layout(shape, axes))
        if (model := chosen_model(self.model)) is None:
            return shape, axes
        if (head := head_of(model)) is None:
            raise ValueError("The model's folder cannot be read. Choose another model.")
        if head.needs_time and own_map is not None:
            raise ValueError(f"This model takes no map. Choose another under Find, or no {own_map.kind}.")
        if head.needs_time and ("T" not in axes or volume):
            raise ValueError("This model finds what moves in a flat movie, so the axes need a T and no Z.")
        if volume and not head.takes_volumes:
            raise ValueError("This model is for flat images. Choose another under Find, or set I in place of Z.")
        return shape, axes

    def check(self) -> tuple[tuple[int, ...], str]:
        """Do as `check_input`, and also check that the run fits in memory or has a place to stream to."""
        shape, axes = self.check_input()
        if (path := self.destination()) is not None and (path.suffix.lower() != ".zarr" or path.exists()):
            raise ValueError("Under Advanced, set Stream to a new name that ends in .zarr, or clear it.")
        if path is None:
            layout = _layout(shape, axes)
            check_memory(
                layout, "labels" if finds_motion(chosen_model(self.model)) else "all", "Set Stream to under Advanced"
            )
        return shape, axes

    def destination(self) -> Path | None:
        """Return the path under Stream to, or None if it is empty."""
        return Path(name).expanduser() if (name := self.out.line_edit.value.strip()) else None

    def _on_map(self) -> None:
        self.find.follow_image()
        self._changed()

    def _open_model(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self.open_model.native, "A model's folder"):
            if (Path(folder) / "config.json").is_file():
                offer_model(Path(folder), Path(folder).name)
            else:
                self._say(f"{folder} has no config.json, so it is not a model's folder.")


def _layout(shape: tuple[int, ...], axes: str) -> Layout:
    """Return the layout of an image's labels."""
    return Layout(without_channels(shape, axes), axes.replace("C", ""))
