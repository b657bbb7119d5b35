"""A 3x3 convolution with a quarter of the multiplications.

This is F(4x4, 3x3) of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", CVPR 2016. Each tile of 6x6
inputs is transformed, multiplied by the transformed weights, and transformed back into 4x4 outputs.
"""

import numpy as np
from numba.extending import register_jitable

from napari_gnnseg.models.kernels.direct import ROWS, add_products, finish, spaced
from napari_gnnseg.models.kernels.vectors import LANES, Vector, full, inlined, kernel, load, maximum, prefetch, store

_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
WEIGHT_TRANSFORM = np.kron(_G, _G).astype(np.float32)
"""(36, 9): transforms a filter along both axes, with the paper's matrix G."""


@kernel
def convolve_tiles(
    inputs: np.ndarray,
    least_input: float,
    weights: np.ndarray,
    dilation: int,
    bias: np.ndarray,
    added: np.ndarray,
    least: float,
    outputs: np.ndarray,
    scratch: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Convolve ``max(inputs, least_input)`` with transformed ``weights`` (36, outputs / 16, inputs, 16).

    This writes the tiles of ``outputs`` from ``start`` to ``stop``, as `finish` does. ``scratch`` has the shape
    (2, tiles at once, at least 36 * channels).
    """
    _, height, width, channels = outputs.shape
    rows, columns = tiles_along(height, dilation), tiles_along(width, dilation)
    tiles, products = scratch[0], scratch[1]
    at_once, length = tiles.shape
    for first in range(start, stop, at_once):
        count = min(at_once, stop - first)
        for tile in range(count):
            place = _place(first + tile, rows, columns, dilation)
            _read_tile(inputs, full(least_input), place, dilation, tiles, tile * length)
        image, top, left = _place(first, rows, columns, dilation)
        corner = ((image * height + top) * width + left) * channels
        _multiply(tiles, count, weights, products, (inputs, added, outputs), corner)
        for tile in range(count):
            place = _place(first + tile, rows, columns, dilation)
            _write_tile(products, tile * length, bias, added, full(least), place, dilation, outputs)


@register_jitable
def tiles_along(size: int, dilation: int) -> int:
    """Return the number of tiles along an axis. With a dilation, so many tiles are interleaved."""
    return (size + 4 * dilation - 1) // (4 * dilation) * dilation


@inlined
def _place(tile: int, rows: int, columns: int, dilation: int) -> tuple[int, int, int]:
    """Return the image of a tile, and the row and column of its first output."""
    row, column = tile // columns % rows, tile % columns
    return tile // (rows * columns), 4 * row - 3 * (row % dilation), 4 * column - 3 * (column % dilation)


@inlined
def _read_tile(
    inputs: np.ndarray, least: Vector, place: tuple[int, int, int], dilation: int, tiles: np.ndarray, first: int
) -> None:
    """Write a tile's transformed inputs into ``tiles``, as (6, 6, channels) from the index ``first`` on."""
    image, top, left = place
    _, height, width, channels = inputs.shape
    for channel in range(0, channels, LANES):
        corner = first + channel
        for i in range(6):
            y = top + (i - 1) * dilation
            line = (image * height + y) * width * channels + channel
            # A row beyond the image is read as one of no width.
            end = width if 0 <= y < height else 0
            row = _to_products(
                _input(inputs, least, line, left - dilation, end),
                _input(inputs, least, line, left, end),
                _input(inputs, least, line, left + dilation, end),
                _input(inputs, least, line, left + 2 * dilation, end),
                _input(inputs, least, line, left + 3 * dilation, end),
                _input(inputs, least, line, left + 4 * dilation, end),
            )
            _store_six(tiles, corner + 6 * i * channels, channels, row)
        for j in range(6):
            at = corner + j * channels
            _store_six(tiles, at, 6 * channels, _to_products(*_load_six(tiles, at, 6 * channels)))


@inlined
def _input(inputs: np.ndarray, least: Vector, line: int, x: int, end: int) -> Vector:
    return maximum(load(inputs, line + x * inputs.shape[3]), least) if 0 <= x < end else full(0)


@inlined
def _multiply(
    tiles: np.ndarray, count: int, weights: np.ndarray, products: np.ndarray, maps: tuple[np.ndarray, ...], corner: int
) -> None:
    """Multiply the channels at each of the 36 positions of ``count`` tiles by that position's matrix.

    The memory is idle meanwhile, so it fetches what the next steps need of the ``maps``, from the index ``corner`` on.
    """
    _, groups, depth, _ = weights.shape
    length, zero = tiles.shape[1], full(0)
    fetched, span = 0, 4 * count * depth
    for position in range(36):
        for group in range(groups):
            column = position * groups + group
            for tile in range(0, count, ROWS):
                if fetched < span:
                    _fetch(maps[0], maps[1], maps[2], corner + fetched, span)
                    fetched += LANES
                starts = spaced(tile * length + position * depth, length, (count - 1) * length + position * depth)
                sums = (zero, zero, zero, zero, zero, zero)
                sums = add_products(sums, tiles, starts, depth, weights, column * depth * LANES)
                _store_six(products, tile * length + column * LANES, length, sums)


@inlined
def _fetch(inputs: np.ndarray, added: np.ndarray, outputs: np.ndarray, at: int, ahead: int) -> None:
    """Fetch a vector from each of the four rows that these tiles write, and of the new rows that the next ones read."""
    line = outputs.shape[2] * outputs.shape[3]
    for i in range(4):
        prefetch(outputs, at + i * line)
        prefetch(inputs, at + (i + 1) * line + ahead)
        if added.size:
            prefetch(added, at + i * line)


@inlined
def _write_tile(
    products: np.ndarray,
    first: int,
    bias: np.ndarray,
    added: np.ndarray,
    least: Vector,
    place: tuple[int, int, int],
    dilation: int,
    outputs: np.ndarray,
) -> None:
    """Transform a tile's ``products`` back, from the index ``first`` on, and write those that lie in the image."""
    image, top, left = place
    _, height, width, channels = outputs.shape
    for channel in range(0, channels, LANES):
        corner, own_bias = first + channel, load(bias, channel)
        for j in range(6):
            at = corner + j * channels
            column = _to_outputs(*_load_six(products, at, 6 * channels))
            store(products, at, column[0])
            store(products, at + 6 * channels, column[1])
            store(products, at + 12 * channels, column[2])
            store(products, at + 18 * channels, column[3])
        for i in range(4):
            y = top + i * dilation
            end = width if y < height else 0
            at, step = ((image * height + y) * width + left) * channels + channel, dilation * channels
            row = _to_outputs(*_load_six(products, corner + 6 * i * channels, channels))
            if left < end:
                finish(row[0] + own_bias, added, least, outputs, at)
            if left + dilation < end:
                finish(row[1] + own_bias, added, least, outputs, at + step)
            if left + 2 * dilation < end:
                finish(row[2] + own_bias, added, least, outputs, at + 2 * step)
            if left + 3 * dilation < end:
                finish(row[3] + own_bias, added, least, outputs, at + 3 * step)


@inlined
def _to_products(a: Vector, b: Vector, c: Vector, d: Vector, e: Vector, f: Vector) -> tuple[Vector, ...]:
    """Multiply six inputs by the paper's matrix B'."""
    even, odd, near, far = e - 4 * c, d - 4 * b, e - c, d - b
    return 4 * (a - c) + near, even + odd, even - odd, near + 2 * far, near - 2 * far, f - d - 4 * far


@inlined
def _to_outputs(a: Vector, b: Vector, c: Vector, d: Vector, e: Vector, f: Vector) -> tuple[Vector, ...]:
    """Multiply six products by the paper's matrix A'."""
    first_sum, first_difference, second_sum, second_difference = b + c, b - c, d + e, d - e
    return (
        a + first_sum + second_sum,
        first_difference + 2 * second_difference,
        first_sum + 4 * second_sum,
        first_difference + 8 * second_difference + f,
    )


@inlined
def _load_six(array: np.ndarray, at: int, step: int) -> tuple[Vector, ...]:
    return (
        load(array, at),
        load(array, at + step),
        load(array, at + 2 * step),
        load(array, at + 3 * step),
        load(array, at + 4 * step),
        load(array, at + 5 * step),
    )


@inlined
def _store_six(array: np.ndarray, at: int, step: int, vectors: tuple[Vector, ...]) -> None:
    store(array, at, vectors[0])
    store(array, at + step, vectors[1])
    store(array, at + 2 * step, vectors[2])
    store(array, at + 3 * step, vectors[3])
    store(array, at + 4 * step, vectors[4])
    store(array, at + 5 * step, vectors[5])
