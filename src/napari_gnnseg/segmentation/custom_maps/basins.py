"""Superpixels by steepest ascent: a watershed that needs no sorting, so its time is linear in the pixels."""

import numba
import numpy as np

from napari_gnnseg.segmentation.superpixels import BACKGROUND

# A pixel goes downhill only if the way up is this much more likely to be cut. That keeps thin objects apart.
_DOWNHILL = 0.06


def basins(cut: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Join each pixel to the neighbour that is highest in ``level`` and least likely to be ``cut`` (ndim, *shape) off.

    Returns the connected groups, numbered from 0. Pixels whose level is minus infinity are `BACKGROUND`.
    """
    sizes = np.array(level.shape)
    return _basins(cut.reshape(len(cut), -1), level.ravel(), sizes).reshape(level.shape)


@numba.njit(cache=True, nogil=True)
def _basins(cut: np.ndarray, level: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    parents = np.arange(len(level), dtype=np.int32)
    place = np.zeros(len(sizes), np.int64)
    for pixel in range(len(level)):
        if level[pixel] > -np.inf:
            first, second = _root(parents, pixel), _root(parents, _best_neighbour(cut, level, sizes, place, pixel))
            parents[max(first, second)] = min(first, second)
        for axis in range(len(sizes) - 1, -1, -1):
            place[axis] += 1
            if place[axis] < sizes[axis]:
                break
            place[axis] = 0
    # A parent comes before its children, so it has its label by the time that they ask for it.
    labels, count = parents, 0
    for pixel in range(len(level)):
        if level[pixel] == -np.inf:
            labels[pixel] = BACKGROUND
        elif parents[pixel] == pixel:
            labels[pixel] = count
            count += 1
        else:
            labels[pixel] = labels[parents[pixel]]
    return labels


@numba.njit(inline="always")
def _best_neighbour(cut: np.ndarray, level: np.ndarray, sizes: np.ndarray, place: np.ndarray, pixel: int) -> int:
    best, best_gain, stride = pixel, -np.inf, 1
    for axis in range(len(sizes) - 1, -1, -1):
        for direction in (-1, 1):
            if 0 <= place[axis] + direction < sizes[axis]:
                other = pixel + direction * stride
                rise = level[other] - level[pixel]
                gain = rise - cut[axis, min(pixel, other)] - _DOWNHILL * (rise <= 0)
                if gain > best_gain:
                    best, best_gain = other, gain
        stride *= sizes[axis]
    return best


@numba.njit(inline="always")
def _root(parents: np.ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node
