"""Checking the caller's image once, at the door, and handing it on as images or volumes."""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from napari_gnnseg.axes import SPATIAL, check_axes
from napari_gnnseg.files import picture_array
from napari_gnnseg.layers import is_layer, layer_axes, layer_data, layer_spacing, placement
from napari_gnnseg.options import MAX_PIXELS, MAX_TOTAL, check_positive
from napari_gnnseg.pipeline.intensities import black_and_white, to_picture

_BYTES_PER_PIXEL = 20
_SAMPLED = 8


@dataclass(frozen=True)
class Layout:
    """The shape and axes of the labels, which are those of the image without C."""

    shape: tuple[int, ...]
    axes: str

    @property
    def space(self) -> str:
        """The axes of one frame. A single plane along Z is a flat image."""
        return "ZYX" if self._size("Z") > 1 else "YX"

    @property
    def space_shape(self) -> tuple[int, ...]:
        return tuple(map(self._size, self.space))

    @property
    def length(self) -> int:
        """The number of frames along T."""
        return self._size("T")

    @property
    def count(self) -> int:
        """The number of images or volumes."""
        return self._size("I") * self.length

    def frames_of(self, array: np.ndarray) -> list[np.ndarray]:
        """Views of each image or volume of ``array``, clip by clip. Any axes after those of the layout come along."""
        order = [self.axes.index(letter) for letter in "ITZYX" if letter in self.axes]
        moved = np.moveaxis(array, order, range(len(order)))
        return [moved[index] for index in np.ndindex(moved.shape[: len(order) - len(self.space)])]

    def points(self, index: int, places: np.ndarray) -> np.ndarray:
        """``places`` (..., ndim) in the image or volume ``index``, as coordinates of the labels."""
        along = dict(zip("ITZ", (*divmod(index, self.length), 0), strict=True))
        along |= dict(zip(self.space, np.moveaxis(places, -1, 0), strict=True))
        return np.stack([along[letter] + 0 * places[..., 0] for letter in self.axes], axis=-1)

    def place(self, index: int, frame: np.ndarray) -> tuple[tuple[int | slice, ...], np.ndarray]:
        """Where the image or volume ``index`` lies in the labels, and ``frame`` with its axes in their order."""
        at = self.points(index, np.zeros(len(self.space), int)).tolist()
        order = [self.space.index(letter) for letter in self.axes if letter in self.space]
        return tuple(
            slice(None) if a in self.space else n for a, n in zip(self.axes, at, strict=True)
        ), frame.transpose(order)

    def _size(self, letter: str) -> int:
        return self.shape[self.axes.index(letter)] if letter in self.axes else 1


class Source:
    """An image whose arguments have been checked. Its pixels are not read until they are needed."""

    def __init__(
        self, image: Any, axes: str | None, spacing: Sequence[float] | None, *, streamed: bool = False
    ) -> None:
        """If it is to be ``streamed``, through `pictures`, it may have any number of frames."""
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
        for count, limit, of in (
            (math.prod(self.layout.space_shape), MAX_PIXELS, " in a frame"),
            (0 if streamed else math.prod(sizes), MAX_TOTAL, ""),
        ):
            if count > limit:
                raise ValueError(
                    f"image has {count:,} pixels{of}, which would need about {_BYTES_PER_PIXEL * count / 1e9:,.0f} GB, "
                    f"and the limit is {limit:,}. Pass a part of it, or a coarser level or copy."
                )
        if spacing is None and layer is not None:
            spacing = layer_spacing(layer, self._axes)
        self.spacing = space_spacing(spacing, self.layout)

    @cached_property
    def _frames(self) -> list[np.ndarray]:
        arrays = [numbers(array) for array in self._arrays]
        arrays = [np.moveaxis(a, self._axes.index("C"), -1) if "C" in self._axes else a[..., None] for a in arrays]
        return self.layout.frames_of(arrays[0] if len(arrays) == 1 else np.concatenate(arrays, -1))

    def frames(self) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """Each image or volume with C last, and the mask of its NaN, infinite or transparent pixels if it has any."""
        return (self._with_holes(frame, like=frame) for frame in self._frames)

    def pictures(self, indices: range) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """The flat `frames` at ``indices`` in 8-bit RGB, read one at a time.

        All get the same channels and one stretch, for a stretch of its own for each would make a movie flicker.
        """
        sampled = np.unique(np.linspace(indices[0], indices[-1], _SAMPLED).astype(int)).tolist()
        limits = black_and_white(self._with_holes(self._read(index), like=self._first) for index in sampled)
        for index in indices:
            values, missing = self._with_holes(self._read(index), like=self._first)
            yield to_picture(values, missing, limits=limits), missing

    @cached_property
    def _first(self) -> np.ndarray:
        return self._read(0)

    def _read(self, index: int) -> np.ndarray:
        places = dict(zip("ITZ", (*divmod(index, self.layout.length), 0), strict=True))
        at, left = tuple(places.get(a, slice(None)) for a in self._axes), [a for a in self._axes if a not in places]
        order = [left.index(letter) for letter in "YXC" if letter in left]
        return np.dstack([numbers(array[at]).transpose(order) for array in self._arrays])

    def _with_holes(self, frame: np.ndarray, *, like: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        missing = np.zeros(frame.shape[:-1], bool)
        if frame.shape[-1] == 4:
            if np.fmin.reduce(like[..., 3], axis=None) == np.fmax.reduce(like[..., 3], axis=None):
                frame = frame[..., :3]
            elif self._has_alpha:
                frame, missing = frame[..., :3], frame[..., 3] == 0
        if frame.dtype.kind == "f":
            for channel in np.moveaxis(frame, -1, 0):
                missing |= ~np.isfinite(channel)
        return frame, missing if missing.any() else None

    def is_photograph(self) -> bool:
        """Whether it is flat and has three channels that are not all the same."""
        if "Z" in self.layout.space or self._frames[0].shape[-1] not in (3, 4):
            return False
        return any(
            frame.shape[-1] == 3
            and not all(np.array_equal(frame[..., 0], frame[..., c], equal_nan=True) for c in (1, 2))
            for frame, _ in self.frames()
        )


def array_like(image: Any, name: str = "image") -> Any:
    if hasattr(image, "shape"):
        return image
    if isinstance(image, Image.Image):
        return picture_array(image)
    if isinstance(image, list | tuple):
        return np.asarray(image)
    raise TypeError(f"{name} is a {type(image).__name__}. Pass an array or a napari layer; read a file first.")


def numbers(array: Any, name: str = "image") -> np.ndarray:
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        array = (array.float() if array.dtype == torch.bfloat16 else array).numpy(force=True)
    elif np.ma.is_masked(array):
        array = array.astype(np.result_type(array, np.float32)).filled(np.nan)
    array = np.asarray(array)
    if array.dtype.kind not in "buif":
        raise TypeError(f"{name} has dtype {array.dtype}. Pass booleans, integers or real numbers.")
    return array


def check_ids(ids: np.ndarray, name: str) -> np.ndarray:
    """``ids`` as integers."""
    if ids.dtype.kind in "bf":
        if not np.array_equal(ids, whole := np.where(np.isfinite(ids), ids, 0).astype(np.int64)):
            raise ValueError(f"{name} has values that are not whole numbers. Pass one id per object.")
        ids = whole
    if ids.min() < 0:
        raise ValueError(f"{name} has the id {ids.min()}. Pass ids of 0 or more.")
    return ids


def space_spacing(spacing: Sequence[float] | None, layout: Layout) -> tuple[float, ...]:
    """``spacing``, which follows the layout's spatial axes, along those of its `Layout.space`."""
    if spacing is None:
        return (1.0,) * len(layout.space)
    spatial = [letter for letter in layout.axes if letter in SPATIAL]
    if np.shape(spacing) != (len(spatial),):
        raise ValueError(f"spacing is {spacing!r}. Pass one number for each of {', '.join(spatial)}.")
    steps = {letter: check_positive("spacing", step) for letter, step in zip(spatial, spacing, strict=True)}
    return tuple(steps[letter] for letter in layout.space)
