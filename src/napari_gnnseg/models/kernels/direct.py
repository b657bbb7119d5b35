"""Convolutions of any size and stride, computed by their definition."""

import numpy as np

from napari_gnnseg.models.kernels.vectors import LANES, Vector, full, inlined, kernel, load, load_one, maximum, store

ROWS = 6
"""So many vectors of sums fill the registers that AVX2 has to spare."""


@inlined
def add_products(
    sums: tuple[Vector, ...], inputs: np.ndarray, starts: tuple[int, ...], count: int, weights: np.ndarray, first: int
) -> tuple[Vector, ...]:
    """Add to six ``sums`` the products of ``count`` inputs from each of six ``starts`` with as many weight vectors."""
    a, b, c, d, e, f = sums
    for k in range(count):
        weight = load(weights, first + k * LANES)
        a = a + weight * load_one(inputs, starts[0] + k)
        b = b + weight * load_one(inputs, starts[1] + k)
        c = c + weight * load_one(inputs, starts[2] + k)
        d = d + weight * load_one(inputs, starts[3] + k)
        e = e + weight * load_one(inputs, starts[4] + k)
        f = f + weight * load_one(inputs, starts[5] + k)
    return a, b, c, d, e, f


@inlined
def spaced(first: int, step: int, last: int) -> tuple[int, ...]:
    """Return six evenly spaced indices. ``last`` takes the place of those that would lie beyond it."""
    return (
        first,
        min(first + step, last),
        min(first + 2 * step, last),
        min(first + 3 * step, last),
        min(first + 4 * step, last),
        min(first + 5 * step, last),
    )


@inlined
def finish(value: Vector, added: np.ndarray, least: Vector, outputs: np.ndarray, at: int) -> None:
    """Write ``max(value + added, least)`` into ``outputs``. ``added`` has their shape, or is empty."""
    if added.size:
        value = value + load(added, at)
    store(outputs, at, maximum(value, least))


@kernel
def convolve_rows(
    inputs: np.ndarray,
    weights: np.ndarray,
    stride: int,
    bias: np.ndarray,
    added: np.ndarray,
    least: float,
    outputs: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Convolve padded ``inputs`` with ``weights`` (outputs / 16, rows, columns * inputs, 16).

    This writes the rows of ``outputs`` from ``start`` to ``stop``, counted through all images, as `finish` does.
    """
    _, input_height, input_width, depth = inputs.shape
    _, height, width, channels = outputs.shape
    groups, size, count, _ = weights.shape
    floor, step = full(least), stride * depth
    for row in range(start, stop):
        top = row // height * input_height + row % height * stride
        for group in range(groups):
            own_bias = load(bias, group * LANES)
            target = row * width * channels + group * LANES
            for x in range(0, width, ROWS):
                sums = (own_bias, own_bias, own_bias, own_bias, own_bias, own_bias)
                for i in range(size):
                    line = (top + i) * input_width * depth
                    starts = spaced(line + x * step, step, line + (width - 1) * step)
                    sums = add_products(sums, inputs, starts, count, weights, (group * size + i) * count * LANES)
                at = spaced(target + x * channels, channels, target + (width - 1) * channels)
                finish(sums[0], added, floor, outputs, at[0])
                finish(sums[1], added, floor, outputs, at[1])
                finish(sums[2], added, floor, outputs, at[2])
                finish(sums[3], added, floor, outputs, at[3])
                finish(sums[4], added, floor, outputs, at[4])
                finish(sums[5], added, floor, outputs, at[5])


@kernel
def convolve_each_channel(
    inputs: np.ndarray, weights: np.ndarray, stride: int, bias: np.ndarray, outputs: np.ndarray, start: int, stop: int
) -> None:
    """Convolve each channel of ``inputs`` by itself with ``weights`` (rows, columns, channels), as if padded by zeros.

    This writes the rows of ``outputs`` from ``start`` to ``stop``, counted through all images.
    """
    _, input_height, input_width, channels = inputs.shape
    _, height, width, _ = outputs.shape
    size = len(weights)
    for row in range(start, stop):
        image, top = row // height, row % height * stride - size // 2
        for x in range(width):
            left = x * stride - size // 2
            for channel in range(0, channels, LANES):
                total = load(bias, channel)
                for i in range(max(-top, 0), min(input_height - top, size)):
                    line = ((image * input_height + top + i) * input_width + left) * channels + channel
                    for j in range(max(-left, 0), min(input_width - left, size)):
                        weight = load(weights, (i * size + j) * channels + channel)
                        total = total + weight * load(inputs, line + j * channels)
                store(outputs, (row * width + x) * channels + channel, total)
