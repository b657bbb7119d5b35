"""An object, or a part of one, as a mask within a box of its frame."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from napari_gnnseg.core.boxes import Box, shape_of, within


class Piece(NamedTuple):
    """Some pixels of a frame."""

    box: Box
    mask: np.ndarray

    @staticmethod
    def of(places: np.ndarray) -> "Piece":
        """Return the piece that has just these ``places`` (n, ndim)."""
        low, high = places.min(0), places.max(0) + 1
        mask = np.zeros(high - low, bool)
        mask[*(places - low).T] = True
        return Piece(tuple(map(slice, low.tolist(), high.tolist())), mask)

    @property
    def corner(self) -> np.ndarray:
        return np.array([span.start for span in self.box])

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.mask))

    @property
    def places(self) -> np.ndarray:
        return np.argwhere(self.mask) + self.corner

    @property
    def centre(self) -> np.ndarray:
        return np.array([at.mean() for at in np.nonzero(self.mask)]) + self.corner

    @property
    def middle(self) -> np.ndarray:
        """The place of the pixel that is nearest to the centre."""
        places = self.places
        return places[np.square(places - places.mean(0)).sum(1).argmin()]

    def tight(self) -> "Piece":
        """Return the same pixels in their bounding box. There must be some."""
        (inner,) = ndimage.find_objects(self.mask.view(np.uint8))
        spans = zip(self.box, inner, strict=True)
        return Piece(tuple(slice(a.start + b.start, a.start + b.stop) for a, b in spans), self.mask[inner])

    def seen_in(self, box: Box) -> np.ndarray:
        """Return the mask of these pixels within another ``box``."""
        mask = np.zeros(shape_of(box), bool)
        shared = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(box, self.box, strict=True))
        if min(shape_of(shared)) > 0:
            mask[within(shared, box)] = self.mask[within(shared, self.box)]
        return mask

    def moved(self, shift: Sequence[float] | np.ndarray) -> "Piece":
        """Return the piece at another place, which may reach beyond the frame."""
        spans = zip(self.box, map(round, shift), strict=True)
        return Piece(tuple(slice(span.start + step, span.stop + step) for span, step in spans), self.mask)


def diameter_of(pixels: float | np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    """Return the diameter of a disc or ball of so many ``pixels``."""
    return np.asarray(pixels * np.prod(spacing) * 2 * len(spacing) / np.pi) ** (1 / len(spacing))


def filled(values: np.ndarray, known: np.ndarray, spacing: Sequence[float] | None = None) -> np.ndarray:
    """Give every pixel the value of the nearest one that is ``known``."""
    return values[*ndimage.distance_transform_edt(~known, spacing, return_distances=False, return_indices=True)]
