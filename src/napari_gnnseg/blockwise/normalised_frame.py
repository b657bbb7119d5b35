"""Reading parts of one frame, normalised as the whole frame would be."""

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
# In grid nodes: how far the border of a part may be from that of a pixel, and how far to look for such a place.
_MISFIT, _SEARCH = 0.02, 16


@dataclass(frozen=True)
class NormalisedFrame:
    """A frame's normalisation and denoising, which can be applied to any part of it."""

    index: int
    fourth: bool
    """Whether a fourth channel varies."""
    limits: Normalisation | None = None
    holes: bool = False
    sigmas: Sequence[float] | None = None
    """The Gaussian that smooths a noisy volume, which is then normalised ``again``."""
    again: Normalisation | None = None

    def read(self, source: Source, box: Box) -> MaskedImage:
        """Read a box of the frame. It is in 8-bit RGB once the ``limits`` are known, and as stored before."""
        if self.limits is None:
            return source.read(self.index, box, fourth=self.fourth)
        margins = np.ceil(4 * np.array(self.sigmas or [0] * len(box))).astype(int)
        # A hot pixel is known by its neighbours, and padding by its surroundings.
        margins[-2:] += MARGIN if self.holes or self.limits.padding is not None else 1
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
        """Read a ``box`` of the frame resized to ``size``, and the missing share of each pixel out of 255."""
        shape = source.layout.space_shape
        if tuple(size) == shape:
            rgb8, missing = self.read(source, box)
            return rgb8, None if missing is None else missing * np.uint8(255)
        rgb8, holes = np.empty((*shape_of(box), 3), np.uint8), np.zeros(shape_of(box), np.uint8)
        sides = [math.ceil(_PIECE[len(shape)] * new / old) for new, old in zip(size, shape, strict=True)]
        for piece in divide(box, sides):
            nodes, pixels = matching(grown(piece, [1] * len(size), size), size, shape)
            found, missing = self.read(source, pixels)
            rgb8[within(piece, box)] = resize(found, shape_of(nodes))[within(piece, nodes)]
            if missing is not None:
                holes[within(piece, box)] = resize(missing * np.uint8(255), shape_of(nodes))[within(piece, nodes)]
        return rgb8, holes if holes.any() else None


def matching(box: Box, grid: Sequence[int], shape: Sequence[int]) -> tuple[Box, Box]:
    """Return a grid box around ``box`` and the pixels under it, which resize as they would within the whole."""
    nodes, pixels = [], []
    for span, count, size in zip(box, grid, shape, strict=True):
        ends = []
        for end, way in ((span.start, -1), (span.stop, 1)):
            offers = (end + way * np.arange(_SEARCH)).clip(0, count)
            misfit = np.abs(offers - np.round(offers * size / count) * count / size)
            ends.append(int(offers[np.maximum(misfit, _MISFIT).argmin()]))
        nodes.append(slice(*ends))
        pixels.append(slice(*(round(end * size / count) for end in ends)))
    return tuple(nodes), tuple(pixels)
