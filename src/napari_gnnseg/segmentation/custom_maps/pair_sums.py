"""Sum maps over the pairs of pixels that some offsets join, for each pair of superpixels."""

from collections.abc import Callable
from itertools import pairwise

import numba
import numpy as np

from graph_ops import merge_edges

_PIXELS_AT_ONCE = 1 << 21


class PairSums:
    """The pixels of an image or volume, sorted by their superpixel. Those with a negative label take no part."""

    def __init__(self, labels: np.ndarray, tick: Callable[[], None]) -> None:
        self._labels, self._tick = _as_volume(labels), tick
        self._starts = np.cumsum(np.bincount(labels.ravel() + 1, minlength=2))
        self._starts -= self._starts[0]
        self._pixels = _sorted_pixels(self._labels.ravel(), self._starts)

    def __call__(self, maps: np.ndarray, offsets: np.ndarray, trust: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the pairs (2, E) of superpixels, and for each the sum of the weights and of the weighted values.

        ``maps[k][p]`` is the value of the pixels ``p`` and ``p + offsets[k]``. Their weight is the product of their
        ``trust``, which must be positive.
        """
        maps = np.ascontiguousarray(maps).reshape(len(maps), *self._labels.shape)
        offsets = np.pad(offsets, [(0, 0), (3 - offsets.shape[1], 0)])
        firsts = np.searchsorted(self._starts, np.arange(0, self._starts[-1], _PIXELS_AT_ONCE))
        parts = [np.zeros((0, 4))]
        for first, last in pairwise([*firsts, len(self._starts) - 1]):
            self._tick()
            rows = _sums(self._labels, self._pixels, self._starts, first, last, maps, offsets, _as_volume(trust))
            parts.append(rows.reshape(-1, 4))
        rows = np.concatenate(parts)
        return merge_edges(rows[:, 0].astype(np.int64), rows[:, 1].astype(np.int64), rows[:, 2:])


def _as_volume(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1, *array.shape[-2:])


@numba.njit(cache=True, nogil=True)
def _sorted_pixels(labels: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Sort by counting. ``starts`` says where each label's pixels begin."""
    pixels, ends = np.empty(starts[-1], np.uint32), starts.copy()
    for pixel, label in enumerate(labels):
        if label >= 0:
            pixels[ends[label]] = pixel
            ends[label] += 1
    return pixels


@numba.njit(cache=True, nogil=True)
def _sums(
    labels: np.ndarray,
    pixels: np.ndarray,
    starts: np.ndarray,
    first: int,
    last: int,
    maps: np.ndarray,
    offsets: np.ndarray,
    trust: np.ndarray,
) -> np.ndarray:
    """Return four numbers for each superpixel that one from ``first`` to ``last`` reaches: both labels, both sums."""
    depth, height, width = labels.shape
    weights, values, reached = np.zeros(len(starts)), np.zeros(len(starts)), np.empty(len(starts), np.int32)
    found: list[float] = [0.0][:0]
    for own in range(first, last):
        count = 0
        for pixel in pixels[starts[own] : starts[own + 1]]:
            row, x = divmod(np.int64(pixel), width)
            z, y = divmod(row, height)
            for k in range(len(offsets)):
                far_z, far_y, far_x = z + offsets[k, 0], y + offsets[k, 1], x + offsets[k, 2]
                if not (0 <= far_z < depth and 0 <= far_y < height and 0 <= far_x < width):
                    continue
                other = labels[far_z, far_y, far_x]
                if other < 0 or other == own:
                    continue
                if weights[other] == 0:
                    reached[count] = other
                    count += 1
                weight = trust[z, y, x] * trust[far_z, far_y, far_x]
                weights[other] += weight
                values[other] += weight * maps[k, z, y, x]
        for other in reached[:count]:
            found.extend([float(own), float(other), weights[other], values[other]])
            weights[other] = values[other] = 0
    return np.array(found)
