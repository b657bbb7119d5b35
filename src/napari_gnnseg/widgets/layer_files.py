"""Which channels of their file some layers hold. napari keeps only the file's path."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from napari_gnnseg.io.arrays import file_of
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.layers import layer_data
from napari_gnnseg.plugin.pairing import split_name

# A layer is recognised among its file's channels by a central patch of this side.
_PATCH = 256
_channel_names: WeakKeyDictionary[Any, list[str]] = WeakKeyDictionary()


def names_in_file(layer: Any) -> list[str]:
    """Return a name for each channel of the layer's file, or an empty list if it has no file with a channel axis."""
    if layer not in _channel_names:
        _channel_names[layer] = []
        with suppress(ValueError, OSError):  # The file may be gone, or be of a format that only its reader knows.
            file = layer.source.path and file_of(Path(layer.source.path), series=layer.metadata.get("series"))
            if file and file.axes and "C" in file.axes:
                _channel_names[layer] = list(file.channel_names or numbered(file.data.shape[file.axes.index("C")]))
    return _channel_names[layer]


def numbered(count: int) -> list[str]:
    """Return captions for channels that have no names."""
    return [f"channel {index}" for index in range(count)]


def opened_with(image: Any, layers: Sequence[Any]) -> list[Any]:
    """Return ``image``, and those of ``layers`` that its reader split off from it as other channels."""
    origin = image.source.path, image.metadata.get("series")
    same_file = [layer for layer in layers if (layer.source.path, layer.metadata.get("series")) == origin]
    if len(same_file) == 1 or not names_in_file(image):
        return [image]
    by_name: dict[str, Any] = {}
    # A file that is opened twice gives each channel twice, and napari numbers the second name.
    number = split_name(image)[1]
    for layer in (image, *sorted(same_file, key=lambda layer: split_name(layer)[1] != number)):
        by_name.setdefault(split_name(layer)[0], layer)
    return list(by_name.values())


def index_in_file(layer: Any, file: ImageFile) -> int | None:
    """Return which of the file's channels a layer holds, or None if its pixels match none or several."""
    axes, data = str(file.axes), layer_data(layer)
    at, count = axes.index("C"), file.data.shape[axes.index("C")]
    if tuple(data.shape) != (*file.data.shape[:at], *file.data.shape[at + 1 :]):
        return None
    sides = [min(size, _PATCH if a in "YX" else 1) for size, a in zip(data.shape, axes.replace("C", ""), strict=True)]
    patch = tuple(slice((size - side) // 2, (size + side) // 2) for size, side in zip(data.shape, sides, strict=True))
    own, stored = np.asarray(data[patch]), np.asarray(file.data[(*patch[:at], slice(None), *patch[at:])])
    matches = [index for index in range(count) if np.array_equal(own, stored.take(index, at), equal_nan=True)]
    return matches[0] if len(matches) == 1 else None
