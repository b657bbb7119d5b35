"""Halving a map by its maxima, and doubling one by bilinear interpolation."""

import numpy as np

from napari_gnnseg.models.kernels.vectors import LANES, Vector, inlined, kernel, load, maximum, store


@kernel
def pool_rows(inputs: np.ndarray, outputs: np.ndarray, start: int, stop: int) -> None:
    """Write the maxima of 3x3 windows at a stride of 2 into the rows of ``outputs`` from ``start`` to ``stop``."""
    _, input_height, input_width, channels = inputs.shape
    _, height, width, _ = outputs.shape
    for row in range(start, stop):
        first, y = row // height * input_height, row % height * 2
        above, middle, below = first + max(y - 1, 0), first + y, first + min(y + 1, input_height - 1)
        for x in range(width):
            for channel in range(0, channels, LANES):
                highest = _pixel(inputs, middle, 2 * x, channel)
                for column in range(max(2 * x - 1, 0), min(2 * x + 2, input_width)):
                    highest = maximum(highest, _pixel(inputs, above, column, channel))
                    highest = maximum(highest, _pixel(inputs, middle, column, channel))
                    highest = maximum(highest, _pixel(inputs, below, column, channel))
                store(outputs, (row * width + x) * channels + channel, highest)


@kernel
def add_doubled_rows(fine: np.ndarray, coarse: np.ndarray, outputs: np.ndarray, start: int, stop: int) -> None:
    """Write ``fine`` plus ``coarse`` at twice its size into the rows of ``outputs`` from ``start`` to ``stop``."""
    _, height, width, channels = coarse.shape
    for row in range(start, stop):
        near = row // 2
        far = near - near % height + _second_nearest(row % (2 * height), height)
        for x in range(2 * width):
            own, other = x // 2, _second_nearest(x, width)
            for channel in range(0, channels, LANES):
                in_near = 0.75 * _pixel(coarse, near, own, channel) + 0.25 * _pixel(coarse, near, other, channel)
                in_far = 0.75 * _pixel(coarse, far, own, channel) + 0.25 * _pixel(coarse, far, other, channel)
                at = (row * 2 * width + x) * channels + channel
                store(outputs, at, load(fine, at) + 0.75 * in_near + 0.25 * in_far)


@inlined
def _second_nearest(place: int, size: int) -> int:
    """Return the second nearest of ``size`` coarse pixels to a fine one, or the nearest at the ends of the axis."""
    return min(max(place // 2 + 2 * (place % 2) - 1, 0), size - 1)


@inlined
def _pixel(maps: np.ndarray, row: int, column: int, channel: int) -> Vector:
    """Return 16 channels of a pixel. The rows are counted through all images."""
    return load(maps, (row * maps.shape[2] + column) * maps.shape[3] + channel)
