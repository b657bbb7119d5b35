"""The size at which a model sees an image."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from napari_gnnseg.models.config import Config


def grid_shape(
    shape: Sequence[int], config: Config, *, spacing: Sequence[float] | None = None, diameter: float | None = None
) -> tuple[int, ...]:
    """Return the shape of the pixel grid. Its nodes are square in space, but never smaller than a pixel."""
    spacing = spacing or [1.0] * len(shape)
    extent, finest = [size * step for size, step in zip(shape, spacing, strict=True)], min(spacing[-2:])
    if diameter is not None:
        zoom = config.diameter / diameter
    elif config.scale == "scene":
        zoom = math.sqrt(config.area / math.prod(extent[-2:]))
    else:
        zoom = (1 if isinstance(config.scale, str) else config.scale) / finest
    per_unit = min(zoom / config.stride, 1 / finest)
    return tuple(min(max(round(length * per_unit), 1), size) for length, size in zip(extent, shape, strict=True))


def resize(image: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Resize an image or a volume to ``shape``, without aliasing."""
    if image.shape[: len(shape)] == tuple(shape):
        return image
    if len(shape) == 3:
        planes = np.stack([resize(plane, shape[1:]) for plane in image])
        sheet = planes.reshape(len(planes), -1)
        return resize(sheet, (shape[0], sheet.shape[1])).reshape(*shape, *image.shape[3:])
    shrinks = shape[0] < 0.8 * image.shape[0] or shape[1] < 0.8 * image.shape[1]
    return cv2.resize(image, (shape[1], shape[0]), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def at_model_scale(image: np.ndarray, grid: Sequence[int], config: Config) -> np.ndarray:
    """Resize an image to the model's number of pixels per node of ``grid``."""
    return resize(image, [config.stride * nodes for nodes in grid])
