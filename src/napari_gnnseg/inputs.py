"""Checking the caller's image once, at the door, and handing it on as 2D planes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from napari_gnnseg.axes import SPATIAL, check_axes
from napari_gnnseg.files import picture_array
from napari_gnnseg.layers import is_layer, layer_axes, layer_data, layer_spacing, placement
from napari_gnnseg.options import MAX_PIXELS, check_positive


@dataclass(frozen=True)
class Layout:
    """The shape and axes of the labels, which are those of the image without C."""

    shape: tuple[int, ...]
    axes: str

    @property
    def plane_shape(self) -> tuple[int, int]:
        return self.shape[self.axes.index("Y")], self.shape[self.axes.index("X")]

    def planes_of(self, array: np.ndarray) -> list[np.ndarray]:
        """Views of each (Y, X) plane of ``array``. Any axes after those of the layout come along."""
        count = len(self.axes)
        moved = np.moveaxis(array, [self.axes.index("Y"), self.axes.index("X")], [count - 2, count - 1])
        return [moved[index] for index in np.ndindex(moved.shape[: count - 2])]


class Source:
    """An image whose arguments have been checked. Its pixels are not read until `planes` is."""

    def __init__(self, image: Any, axes: str | None, spacing: Sequence[float] | None) -> None:
        several = isinstance(image, Sequence) and len(image) > 0 and all(map(is_layer, image))
        given = list(image) if several else [image]
        layer = given[0] if is_layer(given[0]) else None
        self._arrays = [array_like(one if layer is None else layer_data(one)) for one in given]
        if several and len(places := set(map(placement, given))) > 1:
            raise ValueError(
                f"image has layers whose shape, scale and translate are {sorted(places)}. "
                "As channels, they must have one shape and lie in one place."
            )
        shape = tuple(self._arrays[0].shape)
        # Four channels that the caller names might be four stains, so only a picture's fourth is opacity.
        self._has_alpha = axes is None if layer is None else getattr(layer, "rgb", False)
        self._axes = check_axes(shape, layer_axes(layer) if layer is not None and axes is None else axes)
        sizes = tuple(size for size, letter in zip(shape, self._axes, strict=True) if letter != "C")
        self.layout = Layout(sizes, self._axes.replace("C", ""))
        if math.prod(sizes) > MAX_PIXELS:
            raise ValueError(
                f"image has {math.prod(sizes):,} pixels, and the limit is {MAX_PIXELS:,}. "
                "Pass a part of it, or a smaller copy."
            )
        if spacing is None and layer is not None:
            spacing = layer_spacing(layer, self._axes)
        self.spacing = _plane_spacing(spacing, self._axes)

    def planes(self) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """Each plane as (Y, X, C), with the mask of its NaN, infinite or transparent pixels if it has any."""
        arrays = [numbers(array) for array in self._arrays]
        arrays = [np.moveaxis(a, self._axes.index("C"), -1) if "C" in self._axes else a[..., None] for a in arrays]
        for plane in self.layout.planes_of(arrays[0] if len(arrays) == 1 else np.concatenate(arrays, -1)):
            missing = np.zeros(plane.shape[:2], bool)
            if plane.shape[2] == 4:
                fourth = plane[..., 3]
                if np.fmin.reduce(fourth, axis=None) == np.fmax.reduce(fourth, axis=None):
                    plane = plane[..., :3]
                elif self._has_alpha:
                    plane, missing = plane[..., :3], fourth == 0
            if plane.dtype.kind == "f":
                for channel in np.moveaxis(plane, 2, 0):
                    missing |= ~np.isfinite(channel)
            yield plane, missing if missing.any() else None


def array_like(image: Any, name: str = "image") -> Any:
    if hasattr(image, "shape"):
        return image
    if isinstance(image, Image.Image):
        return picture_array(image)
    if isinstance(image, list | tuple):
        return np.asarray(image)
    raise TypeError(f"{name} is a {type(image).__name__}. Pass an array or a napari layer; read a file first.")


def numbers(array: Any, name: str = "image") -> np.ndarray:
    if isinstance(array, torch.Tensor):
        array = (array.float() if array.dtype == torch.bfloat16 else array).numpy(force=True)
    elif np.ma.is_masked(array):
        array = array.astype(np.result_type(array, np.float32)).filled(np.nan)
    array = np.asarray(array)
    if array.dtype.kind not in "buif":
        raise TypeError(f"{name} has dtype {array.dtype}. Pass booleans, integers or real numbers.")
    return array


def _plane_spacing(spacing: Sequence[float] | None, axes: str) -> tuple[float, float]:
    if spacing is None:
        return 1.0, 1.0
    spatial = [letter for letter in axes if letter in SPATIAL]
    if np.shape(spacing) != (len(spatial),):
        raise ValueError(f"spacing is {spacing!r}. Pass one number for each of {', '.join(spatial)}.")
    steps = {letter: check_positive("spacing", step) for letter, step in zip(spatial, spacing, strict=True)}
    return steps["Y"], steps["X"]
