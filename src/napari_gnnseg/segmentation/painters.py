"""The ways from a graph's nodes back to the image's pixels. They hold only arrays, so that a graph can be saved."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from napari_gnnseg.core.boxes import Box
from napari_gnnseg.segmentation.outlines import enlarge, enlarge_box, nodes_needed
from napari_gnnseg.segmentation.upsample import upsample


class Painter(Protocol):
    """Knows which pixels each node of a graph covers."""

    def __call__(self, labels: np.ndarray) -> np.ndarray:
        """Turn an int32 label for each node, and a last one for the background, into a label for each pixel."""

    def nodes_in(self, box: Box) -> np.ndarray:
        """Return the node of each pixel in ``box``, or -1."""


@dataclass(frozen=True)
class RegionPainter:
    """Paints superpixels that have the image's own size."""

    superpixels: np.ndarray

    def __call__(self, labels: np.ndarray) -> np.ndarray:
        return labels[self.superpixels]

    def nodes_in(self, box: Box) -> np.ndarray:
        return self.superpixels[box]


@dataclass(frozen=True)
class SmoothPainter:
    """Enlarges the objects to ``shape`` after the cut, so that their outlines show no trace of the superpixels."""

    superpixels: np.ndarray
    shape: tuple[int, ...]

    def __call__(self, labels: np.ndarray) -> np.ndarray:
        return enlarge(labels[self.superpixels], self.shape)

    def nodes_in(self, box: Box) -> np.ndarray:
        grid = self.superpixels.shape
        needed = np.ascontiguousarray(self.superpixels[nodes_needed(box, grid, self.shape)], np.int32)
        return enlarge_box(needed, box, grid, self.shape)


@dataclass(frozen=True)
class GridPainter:
    """Paints a graph with one node per grid pixel. The outlines are ``smooth``, or follow the colours of ``rgb8``."""

    grid: tuple[int, ...]
    inside: np.ndarray | None
    rgb8: np.ndarray
    smooth: bool

    def __call__(self, labels: np.ndarray) -> np.ndarray:
        on_grid = labels[:-1].reshape(self.grid)
        on_grid = on_grid if self.inside is None else on_grid * self.inside
        return enlarge(on_grid, self.rgb8.shape[:-1]) if self.smooth else upsample(on_grid, self.rgb8)

    def nodes_in(self, box: Box) -> np.ndarray:
        return self._nodes[box]

    @cached_property
    def _nodes(self) -> np.ndarray:
        return self(np.arange(1, math.prod(self.grid) + 2, dtype=np.int32)) - 1


def painter(superpixels: np.ndarray) -> RegionPainter:
    """Return the painter of a graph whose nodes are ``superpixels``."""
    # 16 bits save memory, because a movie's graph holds the superpixels of every frame.
    return RegionPainter(superpixels.astype(np.int16) if superpixels.max() < 1 << 15 else superpixels)
