"""Reading the caller's arrays one frame at a time, whatever the order of their axes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from napari_gnnseg.core.arrays import numbers
from napari_gnnseg.core.axes import axes_of_image
from napari_gnnseg.io.arrays import array_like


class Frame(NamedTuple):
    masks: list[np.ndarray]
    """(Z, Y, X) each: the masks to refine, and those of other tools."""
    image: np.ndarray | None
    """(Z, Y, X, C)"""


def frame_index(axes: str, clip: int, t: int) -> tuple[int | slice, ...]:
    return tuple({"I": clip, "T": t}.get(letter, slice(None)) for letter in axes)


def slices(array: Any, axes: str, clip: int, length: int) -> Iterator[Any]:
    return (array[frame_index(axes, clip, t)] for t in range(length))


def read_frames(masks: Sequence[Iterable[Any]], image: Iterable[Any] | None, axes: str) -> Iterator[Frame]:
    """Copies of the frames, for a camera or a decoder may fill the same buffer again."""
    axes = axes.replace("T", "").replace("I", "")
    sources, first = [*masks, *([] if image is None else [image])], None
    for t, frames in enumerate(zip_longest(*sources)):
        if any(frame is None for frame in frames):
            raise ValueError(f"masks, image and also differ in length: one of them ends after {t} frames.")
        names = ["masks", *["also"] * (len(masks) - 1), "image"]
        arrays = [numbers(array_like(frame, name), name) for frame, name in zip(frames, names, strict=False)]
        first = first or [array.shape for array in arrays]
        for name, array, shape in zip(names, arrays, [first[0]] * len(masks) + [first[-1]], strict=False):
            if array.shape != shape:
                raise ValueError(f"{name} has a frame of shape {array.shape} at index {t}, and not of {shape}.")
        volumes = [_to_volume(array, axes.replace("C", ""))[..., 0] for array in arrays[: len(masks)]]
        if image is None:
            yield Frame(volumes, None)
        else:
            yield Frame(volumes, _to_volume(arrays[-1], axes_of_image(first[-1], first[0], axes)))


def from_volume(volume: np.ndarray, axes: str) -> np.ndarray:
    """A (Z, Y, X) frame with its axes in the order that they have in ``axes``."""
    order = ["ZYX".index(letter) for letter in axes if letter in "ZYX"]
    return volume.transpose(order) if "Z" in axes else volume.transpose(0, *order)[0]


def _to_volume(frame: np.ndarray, axes: str) -> np.ndarray:
    """A copy as (Z, Y, X, C)."""
    absent = [letter for letter in "ZYXC" if letter not in axes]
    order = [[*axes, *absent].index(letter) for letter in "ZYXC"]
    volume = frame.reshape(*frame.shape, *[1] * len(absent)).transpose(order)
    return np.array(volume, volume.dtype.newbyteorder("="), order="C")
