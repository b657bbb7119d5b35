"""Tell whether a boundary map is inverted, that is, high inside the objects and low between them.

The share of high pixels does not show this, because a correct map may be high on all of a wide background. So the
test goes by the shapes of the high and the low parts.
"""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

# Smaller pieces, in pixels, are noise.
_LEAST_AREA = 16
_LEAST_CONTRAST = 0.25
_FAINT = 0.25
_LEAST_BLOBS, _BLOB_RADIUS, _BLOB_SPREAD = 4, 3, 3
_LINE_SPREAD = 4
_LEAST_CORRELATION = 0.1


class MaskComponents(NamedTuple):
    """The connected pieces of a mask, from the largest to the smallest."""

    areas: np.ndarray
    radii: np.ndarray
    """The radius of the largest disc that fits in each piece."""
    depths: np.ndarray
    """The sum, over each piece's pixels, of their distance from its outline."""

    @property
    def spreads(self) -> np.ndarray:
        """Each piece's area over that of the largest disc in it: 1 for a disc, and much more for a line."""
        return self.areas / (np.pi * self.radii**2)

    @property
    def mean_depth(self) -> float:
        """The mean distance of a pixel from the outline, which is about a quarter of a line's width."""
        return self.depths.sum() / self.areas.sum()


def is_inverted(planes: Iterable[np.ndarray]) -> bool:
    """Return whether the high parts of most of these planes look like objects, and the low parts do not.

    Each plane holds cut probabilities (N, Y, X): one map of boundaries, or one map for each of its two axes.
    """
    return sum(_vote(plane) for plane in planes) > 0


def are_opposed(near: np.ndarray, far: np.ndarray) -> bool:
    """Return whether short-range and long-range affinities are correlated negatively, well beyond chance."""
    covariance = np.mean((near - near.mean()) * (far - far.mean()))
    return bool(covariance < -max(_LEAST_CORRELATION, 5 / np.sqrt(near.size)) * near.std() * far.std())


def _vote(plane: np.ndarray) -> int:
    """Return 1 for a plane that looks inverted, -1 for one that does not, and 0 for one that shows nothing."""
    bottom, top = np.percentile(plane, [0.1, 99.9])
    if top - bottom < _LEAST_CONTRAST:
        return 0
    below_middle = plane < (bottom + top) / 2
    if _is_low_along_one_axis(below_middle) or _is_ground_with_blobs(below_middle):
        return 1
    # The faint parts of an inverted boundary are only a little below the top.
    below_top = plane < top - _FAINT * (top - bottom)
    return 1 if _is_walls(below_middle.all(0), contrast=1.3) or _is_walls(below_top.all(0), contrast=2) else -1


def _is_low_along_one_axis(is_low: np.ndarray) -> bool:
    """Return whether the low pixels are few, and mostly low along one axis only.

    A boundary parts the pixels across it and not those along it. The inside of an object is alike in all directions.
    """
    along_any, along_all = is_low.any(0), is_low.all(0)
    return along_any.mean() < 0.5 and along_all.sum() < 0.4 * along_any.sum()


def _is_walls(is_low: np.ndarray, *, contrast: float) -> bool:
    """Return whether the low pixels form lines, and these divide the rest into rooms ``contrast`` times as wide."""
    if is_low.mean() > 0.5:
        return False
    walls, rooms = _pieces(is_low, connectivity=2), _pieces(~is_low, connectivity=1)
    line_area = walls.areas[walls.spreads > _LINE_SPREAD].sum()
    enclosed_area = rooms.areas[1:].sum()
    if min(line_area, enclosed_area) <= 0.5 * walls.areas.sum():
        return False
    return rooms.mean_depth > contrast * walls.mean_depth


def _is_ground_with_blobs(is_low: np.ndarray) -> bool:
    """Return whether the high pixels form solid, separate blobs, where boundaries would form lines."""
    ground = _pieces(is_low.min(0), connectivity=2)
    pieces = _pieces(~is_low.max(0), connectivity=1)
    is_blob = (pieces.radii >= _BLOB_RADIUS) & (pieces.spreads <= _BLOB_SPREAD)
    are_many = is_blob.sum() >= max(_LEAST_BLOBS, 2 * len(ground.areas))
    return are_many and pieces.areas[is_blob].sum() > 0.7 * pieces.areas.sum()


def _pieces(mask: np.ndarray, *, connectivity: int) -> MaskComponents:
    """Measure the connected components of a mask, without those that are too small."""
    labels, count = ndimage.label(mask, ndimage.generate_binary_structure(2, connectivity))
    depth = cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE).ravel().astype(float)
    areas = np.bincount(labels.ravel(), minlength=count + 1)
    depths = np.bincount(labels.ravel(), depth, minlength=count + 1)
    radii = np.zeros(count + 1)
    np.maximum.at(radii, labels.ravel(), depth)
    areas[0] = 0
    kept = np.argsort(-areas)[: np.count_nonzero(areas >= _LEAST_AREA)]
    return MaskComponents(areas[kept], radii[kept], depths[kept])
