"""The fields that choose an image: its layer, more layers as channels, a pyramid's level, and its axes."""

from collections.abc import Callable, Sequence
from typing import Any

import napari
import numpy as np
from magicgui import widgets

from napari_gnnseg.core.axes import check_axes
from napari_gnnseg.io.layers import layer_axes, layer_data, placement
from napari_gnnseg.widgets.controls import layer_choices, refresh_choices


class ImageChooser:
    """Holds the fields, and calls ``changed`` whenever `check` may give another answer."""

    def __init__(self, viewer: "napari.viewer.Viewer", changed: Callable[[], None]) -> None:
        self._viewer, self._changed = viewer, changed
        self._layer: Any = None
        self.image = widgets.ComboBox(label="Image", choices=self._images, tooltip="The layer to work on.")
        self.channels = widgets.Select(
            label="With",
            choices=self._others,
            tooltip="Select other layers to use as more channels of the image.",
        )
        self.channels.max_height = 70
        self.level = widgets.SpinBox(label="Level", tooltip="The level of the pyramid. 0 is the finest.")
        self.axes = widgets.LineEdit(
            label="Axes", tooltip="One letter per axis: X, Y, Z, T for time, C for channels, and I for separate images."
        )
        self.fields = [self.image, self.channels, self.level, self.axes]

    def start(self) -> None:
        """Connect the fields and choose the active layer. Call it once the widget around them is built."""
        self.image.changed.connect(self.reset)
        self.level.changed.connect(self._on_data)
        self.axes.changed.connect(self._on_data)
        if self._viewer.layers.selection.active in self.image.choices:
            self.image.value = self._viewer.layers.selection.active
        self.reset()

    def check(self) -> tuple[tuple[int, ...], str]:
        """Return the image's shape and axes, or raise a ValueError that says what is missing."""
        if self.image.value is None:
            raise ValueError("Open an image, or try File > Open Sample > GNN Segmentation.")
        shape = tuple(layer_data(self.image.value, self.level.value).shape)
        return shape, check_axes(shape, self.axes.value.strip() or None)

    def layers(self) -> list[Any]:
        """Return the image's layer and its other channels, in the viewer's order."""
        return sorted([self.image.value, *self.channels.value], key=self._viewer.layers.index)

    def choose(self, layers: Sequence[Any], level: int, axes: str) -> None:
        """Set the fields to the image of an earlier run, if its first layer is still there."""
        if layers[0] in self.image.choices:
            self.image.value = layers[0]
            self.axes.value, self.level.value = axes, level
            self.channels.value = [layer for layer in layers if layer in self.channels.choices]

    def reset(self) -> None:
        """Update the choices of layers. If the image is another one now, reset its level and axes."""
        refresh_choices(self.image)
        if (layer := self.image.value) is not self._layer or layer is None:
            if self._layer is not None:
                self._layer.events.data.disconnect(self._on_data)
            self._layer = layer
            if layer is not None:
                layer.events.data.connect(self._on_data)
            pyramid = layer is not None and layer.multiscale
            self.level.max = len(layer.data) - 1 if pyramid else 0
            self.level.value, self.level.visible = 0, pyramid
            self.axes.value = "" if layer is None else layer_axes(layer) or ""
        refresh_choices(self.channels)
        self.channels.visible = bool(self.channels.choices)
        self._changed()

    def _images(self, _: object = None) -> list[tuple[str, Any]]:
        images = layer_choices(self._viewer, napari.layers.Image)
        return [(name, layer) for name, layer in images if "gnnseg_call" not in layer.metadata]

    def _others(self, _: object = None) -> list[tuple[str, Any]]:
        """Return the other layers that have the chosen image's shape and position."""
        chosen = self._layer
        others = [(name, layer) for name, layer in self._images() if chosen is not None and layer is not chosen]
        return [
            (name, layer)
            for name, layer in others
            if not layer.rgb
            and placement(layer) == placement(chosen)
            and np.array_equal(layer.level_shapes, chosen.level_shapes)
        ]

    def _on_data(self, _: object = None) -> None:
        self._changed()
