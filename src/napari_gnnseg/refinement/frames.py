"""Checking and copying the masks and the movie, one frame at a time."""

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


def read_frames(masks: Sequence[Iterable[Any]], image: Iterable[Any] | None) -> Iterator[Frame]:
    """Yield copies of (Y, X) or (Z, Y, X) frames, because a camera or a decoder may reuse its buffer."""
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
        if image is not None:
            axes_of_image(first[-1], first[0], "ZYX"[-len(first[0]) :])
        volumes = [_to_volume(array, first[0]) for array in arrays]
        yield Frame([volume[..., 0] for volume in volumes[: len(masks)]], None if image is None else volumes[-1])


def _to_volume(frame: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Copy a frame of spatial ``shape`` as (Z, Y, X, C)."""
    return np.array(frame, frame.dtype.newbyteorder("="), order="C").reshape(*(1, *shape)[-3:], -1)
