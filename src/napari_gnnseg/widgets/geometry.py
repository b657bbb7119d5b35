"""Convert between a layer's pixels and the viewer's world coordinates."""

from typing import Any

import numpy as np
from napari.utils.transforms import CompositeAffine


def placed_like(
    layer: Any, labels: np.ndarray, axes: str, level: int, start: Any = 0
) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the data and the options of a Labels layer that lies exactly on ``layer``.

    ``labels`` are those of the pyramid's ``level``, from the index ``start`` on. ``axes`` are the image's.
    """
    channel = -1 if getattr(layer, "rgb", False) else axes.find("C")
    # napari aligns layers by their last axes, so only a first axis can go without shifting the others.
    keep = slice(1 if channel == 0 else 0, None)
    if channel > 0:
        labels = np.expand_dims(labels, channel)
    factors = layer.downsample_factors[level] if level else np.ones(layer.ndim)
    to_world = CompositeAffine(layer.scale, layer.translate, rotate=layer.rotate, shear=layer.shear)
    shear = layer.shear
    if shear.ndim == 1:
        shear = np.eye(layer.ndim)
        shear[np.triu_indices(layer.ndim, 1)] = layer.shear
    return labels, {
        "scale": (layer.scale * factors)[keep],
        # The centre of a coarse pixel is that of the fine pixels which it covers.
        "translate": to_world((factors - 1) / 2 + factors * start)[keep],
        "rotate": layer.rotate[keep, keep],
        "shear": shear[keep, keep],
        "affine": layer.affine.affine_matrix[keep, keep],
        "units": layer.units[keep],
        "axis_labels": layer.axis_labels[keep],
    }


def geometry_of(layer: Any) -> dict[str, Any]:
    """Return the options of a layer that has the same axes and position as ``layer``."""
    return placed_like(layer, layer.data, "", 0)[1]


def pixel_on_screen(viewer: Any, layer: Any) -> float:
    """Return how many pixels of the screen one pixel of ``layer`` is wide."""
    return viewer.scene.camera.zoom * abs(layer.scale[-1])


def go_to(viewer: Any, layer: Any, index: Any) -> None:
    """Move the viewer's sliders and its camera to the pixel of ``layer`` at ``index``."""
    world = list(viewer.dims.point)
    world[-layer.ndim :] = layer.data_to_world(index)
    viewer.dims.point = tuple(world)
    viewer.scene.camera.center = [world[axis] for axis in viewer.dims.displayed]
