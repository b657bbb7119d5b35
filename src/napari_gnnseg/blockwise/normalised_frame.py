"""One frame as the networks see it, read part by part."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_gnnseg.core.boxes import Box, divide, grown, shape_of, within
from napari_gnnseg.core.intensity.noise import smoothed
from napari_gnnseg.core.intensity.normalisation import MARGIN, Normalisation
from napari_gnnseg.io.source import MaskedImage, Source
from napari_gnnseg.segmentation.scale import resize

# In pixels: the side of what is read at once to be shrunk.
_PIECE = {2: 4096, 3: 288}
# In cells: how far the border of a part may be from that of a pixel, and how far to look for such a place.
_MISFIT, _SEARCH = 0.02, 16


@dataclass(frozen=True)
class NormalisedFrame:
    """What the whole frame decides about each of its parts."""

    index: int
    fourth: bool
    """Whether a fourth channel varies."""
    limits: Normalisation | None = None
    holes: bool = False
    sigmas: Sequence[float] | None = None
    """Of the smoothing of a noisy volume, which is then stretched ``again``."""
    again: Normalisation | None = None

    def read(self, source: Source, box: Box) -> MaskedImage:
        """As far as it is known: in 8-bit RGB if it has its ``limits``."""
        if self.limits is None:
            return source.read(self.index, box, fourth=self.fourth)
        margins = np.ceil(4 * np.array(self.sigmas or [0] * len(box))).astype(int)
        if self.holes or self.limits.padding is not None:
            margins[-2:] += MARGIN
        outer = grown(box, margins.tolist(), source.layout.space_shape)
        values, missing = self.limits.apply(*source.read(self.index, outer, fourth=self.fourth))
        if self.sigmas is not None:
            values = smoothed(values, self.sigmas)
        inner = within(box, outer)
        values = np.ascontiguousarray(values[inner])
        if self.again is not None:
            values = self.again.apply(values, None)[0]
        return values, None if missing is None else missing[inner]

    def scaled(self, source: Source, size: Sequence[int], box: Box) -> MaskedImage:
        """A ``box`` of the picture resized to ``size``, with the missing share of each pixel out of 255."""
        shape = source.layout.space_shape
        if tuple(size) == shape:
            picture, missing = self.read(source, box)
            return picture, None if missing is None else missing * np.uint8(255)
        picture, holes = np.empty((*shape_of(box), 3), np.uint8), np.zeros(shape_of(box), np.uint8)
        sides = [math.ceil(_PIECE[len(shape)] * new / old) for new, old in zip(size, shape, strict=True)]
        for piece in divide(box, sides):
            cells, pixels = matching(grown(piece, [1] * len(size), size), size, shape)
            found, missing = self.read(source, pixels)
            picture[within(piece, box)] = resize(found, shape_of(cells))[within(piece, cells)]
            if missing is not None:
                holes[within(piece, box)] = resize(missing * np.uint8(255), shape_of(cells))[within(piece, cells)]
        return picture, holes if holes.any() else None


def matching(box: Box, grid: Sequence[int], shape: Sequence[int]) -> tuple[Box, Box]:
    """A box of cells around ``box``, and the pixels that it covers, so that resizing it is as resizing the whole."""
    cells, pixels = [], []
    for span, count, size in zip(box, grid, shape, strict=True):
        ends = []
        for end, way in ((span.start, -1), (span.stop, 1)):
            offers = (end + way * np.arange(_SEARCH)).clip(0, count)
            misfit = np.abs(offers - np.round(offers * size / count) * count / size)
            ends.append(int(offers[np.maximum(misfit, _MISFIT).argmin()]))
        cells.append(slice(*ends))
        pixels.append(slice(*(round(end * size / count) for end in ends)))
    return tuple(cells), tuple(pixels)
