"""The fields that choose an image: its layer, its channels, a pyramid's level, and its axes."""

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import napari
import numpy as np
from magicgui import widgets

from napari_gnnseg.core.axes import check_axes
from napari_gnnseg.io.layers import layer_axes, layer_data, placement
from napari_gnnseg.widgets.channel_choice import ChannelChooser
from napari_gnnseg.widgets.controls import layer_choices, narrow, refresh_choices


class ImageChooser:
    """Holds the fields, and calls ``changed`` whenever `check` may give another answer."""

    def __init__(self, viewer: "napari.viewer.Viewer", changed: Callable[[], None]) -> None:
        self._viewer, self._changed = viewer, changed
        self._layer: Any = None
        self._typed_axes: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
        self.image = narrow(widgets.ComboBox(label="Image", choices=self._images, tooltip="The layer to work on."))
        self._channels = ChannelChooser(changed)
        self.channels = self._channels.field
        self.level = widgets.SpinBox(label="Level", tooltip="The level of the pyramid. 0 is the finest.")
        self.axes = widgets.LineEdit(
            label="Axes", tooltip="One letter per axis: X, Y, Z, T for time, C for channels, and I for separate images."
        )
        self.fields = [self.image, self.level, self.axes, self.channels]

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
        shape, axes = self._shape_and_axes()
        if not self.layers():
            raise ValueError("Tick at least one channel.")
        return shape, axes

    def layers(self) -> list[Any]:
        """Return the layers that have a ticked channel, in the viewer's order."""
        return self._channels.layers()

    def channel_indices(self) -> list[int] | None:
        """Return the ``channels`` option that picks the ticked channels out of `layers`."""
        return self._channels.indices()

    def choose(self, layers: Sequence[Any], level: int, axes: str, channels: Sequence[int] | None) -> None:
        """Set the fields to the image of an earlier run, if its first layer is still there."""
        if layers[0] in self.image.choices:
            self.image.value = layers[0]
            self.axes.value, self.level.value = axes, level
            self._offer_channels()
            self._channels.tick(layers, channels)

    def follow(self, layer: Any) -> None:
        """Choose the layer that the user has selected, unless it is no image, or is one of the channels in use."""
        self.reset()
        if layer in self.image.choices and not self._channels.claims(layer):
            self.image.value = layer

    def axes_of(self, layer: Any) -> str:
        """Return the axes that the user has given to any image, or else those that it names itself."""
        if layer is self._layer:
            return self.axes.value.strip()
        typed = self._typed_axes.get(layer, "")
        return typed if len(typed) == len(layer_data(layer).shape) else layer_axes(layer) or ""

    def reset(self) -> None:
        """Update the choices of layers. If the image is another one now, reset its level, axes and channels."""
        refresh_choices(self.image)
        if (layer := self.image.value) is not self._layer or layer is None:
            if self._layer is not None:
                self._layer.events.data.disconnect(self._on_data)
                self._typed_axes[self._layer] = self.axes.value.strip()
            axes = "" if layer is None else self.axes_of(layer)
            self._layer = layer
            self._channels.forget()
            if layer is not None:
                layer.events.data.connect(self._on_data)
            pyramid = layer is not None and layer.multiscale
            self.level.max = len(layer.data) - 1 if pyramid else 0
            self.level.value, self.level.visible = 0, pyramid
            self.axes.value = axes
        self._on_data()

    def _shape_and_axes(self) -> tuple[tuple[int, ...], str]:
        if self.image.value is None:
            raise ValueError("Open an image, or try File > Open Sample > GNN Segmentation.")
        shape = tuple(layer_data(self.image.value, self.level.value).shape)
        return shape, check_axes(shape, self.axes.value.strip() or None)

    def _images(self, _: object = None) -> list[tuple[str, Any]]:
        images = layer_choices(self._viewer, napari.layers.Image)
        return [(name, layer) for name, layer in images if "gnnseg_call" not in layer.metadata]

    def _offer_channels(self) -> None:
        """List the channels of the chosen image, and of the other layers that have its shape and position."""
        chosen = self.image.value
        layers = [layer for _, layer in self._images() if chosen is not None and _lies_on(layer, chosen)]
        try:
            self._channels.offer(chosen, layers, self._shape_and_axes()[1])
        except (ValueError, TypeError):  # Run says what is wrong. Until then, each layer counts as one channel.
            self._channels.offer(chosen, layers, "")

    def _on_data(self, _: object = None) -> None:
        self._offer_channels()
        self._changed()


def _lies_on(layer: Any, image: Any) -> bool:
    """Return whether ``layer`` is ``image``, or can be used as more channels of it."""
    # napari shows an RGB layer as a whole picture, so another one of the same size is another picture.
    return layer is image or (
        not layer.rgb
        and placement(layer) == placement(image)
        and np.array_equal(layer.level_shapes, image.level_shapes)
    )
