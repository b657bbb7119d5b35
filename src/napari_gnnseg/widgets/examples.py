"""Pairs of an image and its labels, from which the Teach widget learns."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from napari_gnnseg.core.progress import Report
from napari_gnnseg.io.layers import layer_data, snapshot
from napari_gnnseg.widgets.segment.result import result_of


@dataclass(frozen=True)
class Example:
    """A Labels layer, and the ``layers`` of its image, of which the ``channels`` at one ``level`` are used."""

    truth: Any
    layers: tuple[Any, ...]
    level: int
    axes: str
    channels: tuple[int, ...] | None

    @property
    def caption(self) -> str:
        return f"{self.truth.name} on {self.layers[0].name}"

    def check(self) -> tuple[int, ...]:
        """Return the shape that the labels must have, or raise a ValueError if they do not fit the image."""
        shape, own = tuple(layer_data(self.layers[0], self.level).shape), tuple(layer_data(self.truth).shape)
        wanted = tuple(size for size, letter in zip(shape, self.axes, strict=True) if letter != "C")
        if [size for size in own if size > 1] != [size for size in wanted if size > 1]:
            raise ValueError(f"The labels have the shape {own}, which does not fit the image's {shape}.")
        return wanted

    def frozen(self, *, only_corrections: bool) -> "Frozen":
        """Take the layers as they are now. Of a result, ``only_corrections`` takes just the corrected objects."""
        result = result_of(self.truth)
        labels = result.corrected() if result and only_corrections else layer_data(self.truth)
        images = [snapshot(layer, self.level) for layer in self.layers]
        return Frozen(images, labels, self.check(), self.axes, self.channels)


@dataclass(frozen=True)
class Frozen:
    """An example that another thread can read."""

    images: list[Any]
    labels: Any
    shape: tuple[int, ...]
    axes: str
    channels: tuple[int, ...] | None

    def read(self, report: Report) -> tuple[list[Any], np.ndarray]:
        """Return the image as a list of layers, and the labels."""
        report("read", 0, 0)
        labels = np.array(self.labels).reshape(self.shape)
        if self.channels is None:
            return self.images, labels
        axis = self.axes.index("C")
        every = [(one, index) for one in self.images for index in range(one.data.shape[axis])]
        picked = []
        for one, channel in (every[index] for index in self.channels):
            data = one.data[(*[slice(None)] * axis, slice(channel, channel + 1))]
            picked.append(SimpleNamespace(**vars(one) | {"data": data, "rgb": False}))
        return picked, labels


def example_of_result(truth: Any) -> Example | None:
    """Return the example that a result of the Segment widget is, or None for any other layer."""
    if (result := result_of(truth)) is None or (request := result.request) is None:
        return None
    channels = request.options["channels"]
    return Example(truth, tuple(request.layers), request.level, request.axes, channels and tuple(channels))
