"""A 3x3 convolution with a quarter of the multiplications, for inference on a CPU.

This is F(4x4, 3x3) of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", CVPR 2016. Each tile of 6x6
inputs is transformed, multiplied by the transformed weights, and transformed back into 4x4 outputs. The result is that
of `torch.nn.Conv2d`, apart from rounding.
"""

import math
from weakref import WeakKeyDictionary

import numba
import numpy as np
import torch
from torch import Tensor, nn

# The transforms of the inputs, the weights and the products, which the paper calls B', G and A'.
_INPUTS = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ],
    np.float32,
)
_WEIGHTS = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]], np.float32) / 24
_PRODUCTS = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]], np.float32)
# So many tiles at once stay in the processor's cache.
_TILES_AT_ONCE = 120
# With fewer channels, the transforms take longer than the multiplications that they save.
_LEAST_CHANNELS = 64
_transformed: WeakKeyDictionary[nn.Conv2d, tuple[Tensor, Tensor]] = WeakKeyDictionary()


def convolve(
    conv: nn.Conv2d, x: Tensor, *, relu_before: bool = False, plus: Tensor | None = None, relu_after: bool = False
) -> Tensor:
    """Return ``conv(x)``, with the steps around it that are asked for: ``relu(conv(relu(x)) + plus)``."""
    if not _is_suitable(conv, x):
        result = conv(x.relu() if relu_before else x)
        result = result if plus is None else result.add_(plus)
        return result.relu_() if relu_after else result

    assert conv.bias is not None
    weights, bias = _transformed_weights(conv), conv.bias.detach().numpy()
    inputs, added = _channels_last(x), None if plus is None else _channels_last(plus)
    # numpy asks for huge pages, which the system provides many times as fast as torch's small ones.
    outputs = np.empty_like(inputs)
    total = len(x) * math.ceil(x.shape[2] / 4) * math.ceil(x.shape[3] / 4)
    count = math.ceil(total / math.ceil(total / _TILES_AT_ONCE))
    tiles, products = np.empty((2, 36, count, conv.in_channels), np.float32)
    for first in range(0, total, count):
        _transform_inputs(inputs, first, relu_before, tiles, products)
        torch.bmm(torch.from_numpy(tiles), weights, out=torch.from_numpy(products))
        _write_outputs(products, tiles, bias, added, relu_after, first, outputs)
    return torch.from_numpy(outputs).permute(0, 3, 1, 2)


def _is_suitable(conv: nn.Conv2d, x: Tensor) -> bool:
    """Return whether this is inference in float32 on a CPU, with a wide convolution that keeps the shape of ``x``."""
    keeps_shape = conv.stride == conv.dilation == conv.padding == (1, 1) and conv.kernel_size == (3, 3)
    is_wide = conv.out_channels == conv.weight.shape[1] >= _LEAST_CHANNELS
    is_inference = not (conv.training or torch.is_grad_enabled())
    is_float32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return keeps_shape and is_wide and is_inference and is_float32 and x.device.type == "cpu"


def _channels_last(x: Tensor) -> np.ndarray:
    return x.detach().permute(0, 2, 3, 1).contiguous().numpy()


def _transformed_weights(conv: nn.Conv2d) -> Tensor:
    """Return the weights as (36, inputs, outputs). They are kept until a sample of all the filters changes."""
    sample = conv.weight.diagonal()
    kept = _transformed.get(conv)
    if kept is None or not torch.equal(kept[0], sample):
        both_axes = torch.from_numpy(np.kron(_WEIGHTS, _WEIGHTS))
        weights = both_axes @ conv.weight.permute(2, 3, 1, 0).reshape(9, -1)
        kept = _transformed[conv] = sample.clone(), weights.view(36, conv.in_channels, conv.out_channels)
    return kept[1]


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def _transform_inputs(inputs: np.ndarray, first: int, relu: bool, tiles: np.ndarray, spare: np.ndarray) -> None:
    """Fill ``tiles`` (36, count, C) with the transformed tiles of ``inputs`` (N, Y, X, C), from the ``first`` on."""
    images, height, width, channels = inputs.shape
    least = np.float32(0 if relu else -np.inf)
    for tile in range(tiles.shape[1]):
        n, top, left = _place(first + tile, height, width)
        for i in range(6):
            for j in range(6):
                y, x = top + i - 1, left + j - 1
                if n < images and 0 <= y < height and 0 <= x < width:
                    for c in range(channels):
                        tiles[6 * i + j, tile, c] = max(inputs[n, y, x, c], least)
                else:
                    tiles[6 * i + j, tile] = 0
    _transform(_INPUTS, tiles, spare)


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def _write_outputs(
    products: np.ndarray,
    spare: np.ndarray,
    bias: np.ndarray,
    added: np.ndarray | None,
    relu: bool,
    first: int,
    outputs: np.ndarray,
) -> None:
    """Transform ``products`` (36, count, C) back, into the tiles of ``outputs`` from the ``first`` on."""
    images, height, width, channels = outputs.shape
    least = np.float32(0 if relu else -np.inf)
    _transform(_PRODUCTS, products, spare)
    for tile in range(products.shape[1]):
        n, top, left = _place(first + tile, height, width)
        if n == images:
            return
        for y in range(top, min(top + 4, height)):
            for x in range(left, min(left + 4, width)):
                found, target = products[6 * (y - top) + x - left, tile], outputs[n, y, x]
                other = bias if added is None else added[n, y, x]
                for c in range(channels):
                    value = found[c] + bias[c]
                    if added is not None:
                        value += other[c]
                    target[c] = max(value, least)


@numba.njit(cache=True, nogil=True)
def _place(tile: int, height: int, width: int) -> tuple[int, int, int]:
    """Return the image of a tile, and the row and column of its first output."""
    rows, columns = (height + 3) // 4, (width + 3) // 4
    return tile // (rows * columns), tile // columns % rows * 4, tile % columns * 4


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def _transform(matrix: np.ndarray, tiles: np.ndarray, spare: np.ndarray) -> None:
    """Replace each tile by ``matrix @ tile @ matrix.T``. A smaller result takes the tile's top left corner."""
    square, half_done = tiles.reshape(6, 6, -1), spare.reshape(6, 6, -1)
    for row in range(6):
        for column in range(len(matrix)):
            _combine(matrix[column], square[row], half_done[column, row])
    for column in range(len(matrix)):
        for row in range(len(matrix)):
            _combine(matrix[row], half_done[column], square[row, column])


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def _combine(weights: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Write the weighted sum of six ``rows`` into ``out``."""
    a, b, c, d, e, f = weights
    for k in range(len(out)):
        out[k] = a * rows[0, k] + b * rows[1, k] + c * rows[2, k] + d * rows[3, k] + e * rows[4, k] + f * rows[5, k]
