"""Find the image layer that a Labels layer belongs to. Imports neither napari nor Qt."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_gnnseg.io.layers import layer_data

_SAMPLED_PIXELS = 1 << 16


def level_that_fits(image: Any, labels: Any) -> int | None:
    """Return the level of ``image`` that has the shape of ``labels``, with or without one more axis for channels."""
    wanted = _squeezed(layer_data(labels).shape)
    for level in range(len(image.data) if image.multiscale else 1):
        shape = _squeezed(layer_data(image, level).shape)
        if wanted in (shape, *(shape[:axis] + shape[axis + 1 :] for axis in range(len(shape)))):
            return level
    return None


def image_of(labels: Any, images: Sequence[Any]) -> Any:
    """Return the one of ``images`` that ``labels`` most likely label, or None if none has their shape.

    The file decides first, then the names, the position, and how well the labels explain the pixels. Of equals the
    last that is visible wins.
    """

    def merit(image: Any) -> tuple[bool, int, bool, float, bool]:
        is_same_file = labels.source.path is not None and labels.source.path == image.source.path
        is_same_place = np.array_equal(labels.translate[-2:], image.translate[-2:])
        names, pixels = _name_match(labels, image), _explained(image, labels)
        return is_same_file, names, is_same_place, pixels, image.visible

    fitting = [image for image in reversed(images) if level_that_fits(image, labels) is not None]
    return max(fitting, key=merit) if len(fitting) > 1 else next(iter(fitting), None)


def _squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(size for size in shape if size > 1)


def split_name(layer: Any) -> tuple[str, str]:
    """Return a layer's own name, and the ending such as " [1]" by which napari tells it from an equal one."""
    name = re.sub(r" \[\d+\]$", "", layer.name)
    return name, layer.name[len(name) :]


def _name_match(labels: Any, image: Any) -> int:
    """Count the words and numbers that the names of two layers share."""
    words = (re.findall(r"[^\W\d_]+|\d+", split_name(layer)[0].casefold()) for layer in (labels, image))
    first, second = ({word.lstrip("0") for word in one} for one in words)
    return len(first & second)


def _explained(image: Any, labels: Any) -> float:
    """Return the share of the image's variance that lies between the objects, or 0 unless both are in memory."""
    values, ids = layer_data(image), layer_data(labels)
    if not (isinstance(values, np.ndarray) and isinstance(ids, np.ndarray) and ids.size):
        return 0.0
    shapes = {axis: values.shape[:axis] + values.shape[axis + 1 :] for axis in range(values.ndim)}
    channel = next((axis for axis, shape in shapes.items() if _squeezed(shape) == _squeezed(ids.shape)), None)
    if values.size != ids.size and channel is None:
        return 0.0
    channels = values[None] if channel is None or values.size == ids.size else np.moveaxis(values, channel, 0)
    at = np.arange(0, ids.size, math.ceil(ids.size / _SAMPLED_PIXELS) | 1)
    _, rows, sizes = np.unique(ids.flat[at], return_inverse=True, return_counts=True)
    shares = []
    for one in channels:
        sample = np.nan_to_num(one.flat[at].astype(float), posinf=0, neginf=0)
        sample -= sample.mean()
        shares.append((np.bincount(rows, sample) ** 2 / sizes).sum() / max((sample**2).sum(), 1e-12))
    return round(float(max(shares)), 6)
