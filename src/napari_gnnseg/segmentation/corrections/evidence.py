"""What the image and the model say about a part of a frame, at the image's own size."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from napari_gnnseg.core.boxes import Box, shape_of
from napari_gnnseg.segmentation.problem import MulticutProblem


@dataclass(frozen=True)
class Evidence:
    """One frame's scored graph at a cut ``prior``, with the maps that it keeps. The frame has this ``shape``."""

    problem: MulticutProblem
    missing: np.ndarray | None
    prior: float
    shape: tuple[int, ...]
    spacing: Sequence[float]

    @cached_property
    def _segments(self) -> np.ndarray:
        return np.append(self.problem.partition(self.prior, None), -1).astype(np.int32)

    def nodes(self, box: Box) -> np.ndarray:
        """Return the node of each pixel, or -1."""
        return self.problem.paint.nodes_in(box)

    def segments(self, box: Box) -> np.ndarray:
        """Return the multicut's segment of each pixel, whether or not it was judged to be an object, or -1."""
        return self._segments[self.nodes(box)]

    def boundaries(self, box: Box) -> np.ndarray:
        """Return how likely a boundary is, from 0 to 255."""
        return self._sample(self.problem.boundary_map, box)

    def depths(self, box: Box) -> np.ndarray:
        """Return how deep each pixel lies in an object, from 0 to 255."""
        return self._sample(self.problem.depth_map, box)

    def picture(self, box: Box) -> np.ndarray:
        """Return the normalised image, with one or three channels last."""
        found = self._sample(self.problem.picture, box)
        return found.reshape(*shape_of(box), -1)

    def _sample(self, coarse: np.ndarray | None, box: Box) -> np.ndarray:
        """Enlarge a map that covers the frame at a smaller size: linearly within the planes, and stepwise along Z."""
        if coarse is None:
            return np.zeros(shape_of(box), np.uint8)
        if coarse.shape[: len(box)] == self.shape:
            return coarse[box]
        zooms = np.divide(coarse.shape[: len(box)], self.shape)
        top, left = ((span.start + 0.5) * zoom - 0.5 for span, zoom in zip(box[-2:], zooms[-2:], strict=True))
        matrix, size = np.array([[zooms[-1], 0, left], [0, zooms[-2], top]]), shape_of(box)[:-3:-1]

        def enlarged(plane: np.ndarray) -> np.ndarray:
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            return cv2.warpAffine(plane, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)

        if len(box) == 2:
            return enlarged(coarse)
        return np.stack([enlarged(coarse[int((z + 0.5) * zooms[0])]) for z in range(box[0].start, box[0].stop)])
