"""The size at which a model looks at an image."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from napari_gnnseg.models.config import Config
from napari_gnnseg.models.pixel_net import STRIDE


def grid_shape(
    shape: Sequence[int], config: Config, *, spacing: Sequence[float] = (1, 1), diameter: float | None = None
) -> tuple[int, int]:
    """The number of cells along Y and X. Cells are square in space, and never smaller than a pixel."""
    extent = [size * step for size, step in zip(shape, spacing, strict=True)]
    zoom = math.sqrt(config.area / math.prod(extent)) if diameter is None else config.diameter / diameter
    per_unit = min(zoom / STRIDE, 1 / min(spacing))
    rows, columns = (min(max(round(length * per_unit), 1), size) for length, size in zip(extent, shape, strict=True))
    return rows, columns


def resize(picture: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """``picture`` at ``shape``, without aliasing."""
    shrinks = shape[0] < 0.8 * picture.shape[0] or shape[1] < 0.8 * picture.shape[1]
    return cv2.resize(picture, (shape[1], shape[0]), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def at_model_scale(picture: np.ndarray, grid: Sequence[int]) -> np.ndarray:
    """``picture`` with `STRIDE` pixels per cell of ``grid``."""
    return resize(picture, [STRIDE * cells for cells in grid])
