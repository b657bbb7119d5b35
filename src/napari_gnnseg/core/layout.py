"""Where the images or volumes of a stack lie in its array."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_gnnseg.core.arrays import numbers
from napari_gnnseg.core.boxes import Box, boxes
from napari_gnnseg.core.orientation import FLIPPED_AXES, TRANSPOSED, upright


@dataclass(frozen=True)
class Layout:
    """The shape and axes of the labels, which are those of the image without C."""

    shape: tuple[int, ...]
    axes: str
    orientation: int = 1
    """The EXIF orientation of a flat image. Its frame is upright, while the labels keep the stored order."""

    @property
    def space(self) -> str:
        """The axes of one frame. A single plane along Z is a flat image."""
        return "ZYX" if self._size("Z") > 1 else "YX"

    @property
    def space_shape(self) -> tuple[int, ...]:
        sizes = tuple(map(self._size, self.space))
        return sizes[::-1] if self.orientation in TRANSPOSED else sizes

    @property
    def length(self) -> int:
        """The number of frames along T."""
        return self._size("T")

    @property
    def count(self) -> int:
        """The number of images or volumes."""
        return self._size("I") * self.length

    def frames_of(self, array: np.ndarray) -> list[np.ndarray]:
        """Return views of each image or volume of ``array``, clip by clip. Any further axes stay last."""
        order = [self.axes.index(letter) for letter in "ITZYX" if letter in self.axes]
        moved = np.moveaxis(array, order, range(len(order)))
        return [
            upright(moved[index], self.orientation) for index in np.ndindex(moved.shape[: len(order) - len(self.space)])
        ]

    def points(self, index: int, places: np.ndarray) -> np.ndarray:
        """Convert ``places`` (..., ndim) in the image or volume ``index`` to coordinates of the labels."""
        places = self._flipped(places)[..., :: -1 if self.orientation in TRANSPOSED else 1]
        along = dict(zip("ITZ", (*divmod(index, self.length), 0), strict=True))
        along |= dict(zip(self.space, np.moveaxis(places, -1, 0), strict=True))
        return np.stack([along[letter] + 0 * places[..., 0] for letter in self.axes], axis=-1)

    def upright_places(self, places: np.ndarray) -> np.ndarray:
        """Return ``places`` (..., ndim) along the stored spatial axes as coordinates of the frame."""
        return self._flipped(places[..., :: -1 if self.orientation in TRANSPOSED else 1])

    def boxes(self) -> list[Box]:
        """Return the parts in which a frame is read or written, if it may be too large to hold."""
        # Each must be whole chunks as they are stored, or two threads would write to one chunk and lose labels.
        mirrored = map(self._mirrored, boxes(self.space_shape, self.space))
        return sorted(mirrored, key=lambda box: [span.start for span in box])

    def place(self, index: int, frame: np.ndarray, box: Box | None = None) -> tuple[tuple[Any, ...], np.ndarray]:
        """Return the index of a frame or its ``box`` in the labels, and ``frame`` with its axes in their order."""
        order = [self.space.index(letter) for letter in self.axes if letter in self.space]
        return self.index_of(index, box), upright(frame, self.orientation, undo=True).transpose(order)

    def read(self, array: Any, index: int, box: Box | None = None, axes: str | None = None) -> np.ndarray:
        """Read a frame or its ``box`` from an array that may be lazy. If its ``axes`` have a C, that comes last."""
        part = array[self.index_of(index, box, axes)]
        if hasattr(part, "__dask_graph__"):  # This may be within a task already.
            part = part.compute(scheduler="synchronous")
        return self.as_frame(numbers(part), axes)

    def as_frame(self, part: np.ndarray, axes: str | None = None) -> np.ndarray:
        """Turn ``array[index_of(...)]`` upright, with its axes in the order of `space` and any C last."""
        left = [letter for letter in axes or self.axes if letter in self.space + "C"]
        order = [left.index(letter) for letter in self.space + "C" if letter in left]
        return upright(part.transpose(order), self.orientation)

    def index_of(self, index: int, box: Box | None = None, axes: str | None = None) -> tuple[Any, ...]:
        """Return the index of one frame, or of a ``box`` of it, in an array with these ``axes``."""
        places: dict[str, Any] = dict(zip("ITZ", (*divmod(index, self.length), 0), strict=True))
        places |= dict(zip(self.space, self._stored(box) if box else [slice(None)] * len(self.space), strict=True))
        return tuple(places.get(letter, slice(None)) for letter in axes or self.axes)

    def _stored(self, box: Box) -> Box:
        """Return where a ``box`` of the upright frame is stored."""
        return self._mirrored(box)[:: -1 if self.orientation in TRANSPOSED else 1]

    def _mirrored(self, box: Box) -> Box:
        spans = list(box)
        for axis in FLIPPED_AXES.get(self.orientation, ()):
            size = self.space_shape[axis]
            taken = range(size)[spans[axis]]
            spans[axis] = slice(size - 1 - taken[-1], size - taken[0], taken.step) if taken else slice(0, 0)
        return tuple(spans)

    def _flipped(self, places: np.ndarray) -> np.ndarray:
        places = places.copy()
        for axis in FLIPPED_AXES.get(self.orientation, ()):
            places[..., axis] = self.space_shape[axis] - 1 - places[..., axis]
        return places

    def _size(self, letter: str) -> int:
        return self.shape[self.axes.index(letter)] if letter in self.axes else 1
