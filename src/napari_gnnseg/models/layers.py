"""The layers of which the networks are built. Within `inference`, compiled kernels take the place of torch's.

The kernels give torch's results apart from rounding, and the same on any number of cores. They serve a CPU that
computes in float32. Training, a GPU and a CPU with bfloat16 all use torch.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_gnnseg.core.devices import fast_dtype, fast_precision
from napari_gnnseg.core.sharing import cores, spread_range, taking_turns, without_openmp
from napari_gnnseg.models.kernels.buffers import aligned, empty
from napari_gnnseg.models.kernels.direct import convolve_each_channel, convolve_rows
from napari_gnnseg.models.kernels.resampling import add_doubled_rows, pool_rows
from napari_gnnseg.models.kernels.vectors import LANES
from napari_gnnseg.models.kernels.winograd import WEIGHT_TRANSFORM, convolve_tiles, tiles_along

# Less work than so many multiplications, or values that are written, is not worth handing to another thread.
_LEAST_PRODUCTS, _LEAST_VALUES = 1 << 24, 1 << 18
_SAMPLE = 500
_NOTHING = np.zeros((0, 0, 0, 0), np.float32)
# Whether the kernels serve the `inference` that this thread is in, or None outside of one.
_compiled: ContextVar[bool | None] = ContextVar("compiled", default=None)
_arranged: WeakKeyDictionary[nn.Conv2d, tuple[Tensor, np.ndarray]] = WeakKeyDictionary()


@contextmanager
def inference(device: torch.device) -> Iterator[None]:
    """Run networks on ``device`` without gradients, in the fastest way that it has."""
    has_kernels = device.type == "cpu" and fast_dtype(device) == torch.float32
    token = _compiled.set(has_kernels)
    try:
        threads = without_openmp() if has_kernels else nullcontext()
        with taking_turns(device), torch.no_grad(), fast_precision(device), threads:
            yield
    finally:
        _compiled.reset(token)


def is_inference() -> bool:
    """Return whether this thread is within `inference`."""
    return _compiled.get() is not None


def uses_kernels() -> bool:
    """Return whether the layers that this thread calls now run on the compiled kernels."""
    return bool(_compiled.get())


def convolve(
    conv: nn.Conv2d, x: Tensor, *, relu_before: bool = False, plus: Tensor | None = None, relu_after: bool = False
) -> Tensor:
    """Return ``conv(x)``, with the steps around it that are asked for: ``relu(conv(relu(x)) + plus)``."""
    if not uses_kernels():
        result = conv(x.relu() if relu_before else x)
        result = result if plus is None else result.add_(plus)
        return result.relu_() if relu_after else result
    assert conv.bias is not None and conv.groups == 1 and not isinstance(conv.padding, str)
    ending = _in_lanes(conv.bias), _NOTHING if plus is None else _whole_vectors(plus), _least(relu_after)
    is_same_size = conv.kernel_size == (3, 3) and conv.stride == (1, 1) and conv.padding == conv.dilation
    if is_same_size and (conv.in_channels >= LANES or conv.dilation != (1, 1)):
        weights = _remembered(_transformed, conv)
        outputs = _by_winograd(_whole_vectors(x), _least(relu_before), weights, conv.dilation[0], *ending)
    else:
        assert conv.dilation == (1, 1)
        inputs = _padded(x.relu() if relu_before else x, conv.padding[0])
        outputs = _directly(inputs, _remembered(_grouped, conv), conv.stride[0], *ending)
    return _as_tensor(outputs, conv.out_channels)


def convolve_depthwise(conv: nn.Conv2d, x: Tensor) -> Tensor:
    """Return ``conv(x)``, for a convolution that takes each channel by itself and is padded by half its size."""
    if not uses_kernels():
        return conv(x)
    assert conv.bias is not None
    inputs, weights, stride = _whole_vectors(x), _in_lanes(conv.weight[:, 0].permute(1, 2, 0)), conv.stride[0]
    images, height, width, channels = inputs.shape
    outputs = empty(images, math.ceil(height / stride), math.ceil(width / stride), channels)
    work = partial(convolve_each_channel, inputs, weights, stride, _in_lanes(conv.bias), outputs)
    spread_range(work, images * outputs.shape[1], _least_rows(outputs) // len(weights))
    return _as_tensor(outputs, conv.out_channels)


def silu_(x: Tensor) -> Tensor:
    """Apply the activation SiLU to ``x`` in place."""
    if not uses_kernels():
        return F.silu(x, inplace=True)
    least = _LEAST_VALUES // (4 * x[:, :, 0].numel())

    def work(start: int, stop: int) -> None:
        with torch.inference_mode():  # Only in this mode may another thread change a tensor that was made in it.
            F.silu(x[:, :, start:stop], inplace=True)

    spread_range(work, x.shape[2], least)
    return x


def project(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Multiply the channels of each pixel by ``weight`` (outputs, inputs), and add ``bias``."""
    if not uses_kernels():
        return F.conv2d(x, weight[..., None, None], bias)
    weights = _grouped(weight[..., None, None])
    return _as_tensor(_directly(_padded(x, 0), weights, 1, _in_lanes(bias), _NOTHING, _least(False)), len(bias))


def max_pool(x: Tensor) -> Tensor:
    """Return the maxima of 3x3 windows at a stride of 2."""
    if not uses_kernels():
        return F.max_pool2d(x, 3, 2, 1)
    inputs = _whole_vectors(x)
    images, height, width, channels = inputs.shape
    outputs = empty(images, (height + 1) // 2, (width + 1) // 2, channels)
    spread_range(partial(pool_rows, inputs, outputs), images * outputs.shape[1], _least_rows(outputs))
    return _as_tensor(outputs, x.shape[1])


def sum_at(size: Sequence[int], maps: Sequence[Tensor]) -> Tensor:
    """Return the sum of ``maps``, each resized to ``size``."""
    total = _resized(maps[0], size)
    for x in maps[1:]:
        if uses_kernels() and [2 * side for side in x.shape[2:]] == list(size):
            fine = _whole_vectors(total)
            outputs = empty(*fine.shape)
            add = partial(add_doubled_rows, fine, _whole_vectors(x), outputs)
            spread_range(add, len(x) * size[0], _least_rows(outputs))
            total = _as_tensor(outputs, x.shape[1])
        else:
            total = total + _resized(x, size)
    return total


def _resized(x: Tensor, size: Sequence[int]) -> Tensor:
    return x if list(x.shape[2:]) == list(size) else F.interpolate(x, size, mode="bilinear")


def _directly(
    inputs: np.ndarray, weights: np.ndarray, stride: int, bias: np.ndarray, added: np.ndarray, least: float
) -> np.ndarray:
    height, width = ((side - weights.shape[1]) // stride + 1 for side in inputs.shape[1:3])
    outputs = empty(len(inputs), height, width, len(bias))
    work = partial(convolve_rows, inputs, weights, stride, bias, added, least, outputs)
    spread_range(work, len(inputs) * height, _LEAST_PRODUCTS // (width * weights.size))
    return outputs


def _by_winograd(
    inputs: np.ndarray,
    least_input: float,
    weights: np.ndarray,
    dilation: int,
    bias: np.ndarray,
    added: np.ndarray,
    least: float,
) -> np.ndarray:
    images, height, width, channels = inputs.shape
    outputs = empty(images, height, width, len(bias))
    # Few tiles stay in the cache. Wide layers take more at once, because their weights do not fit in it anyway.
    at_once = 12 if channels <= 128 else 96

    def work(start: int, stop: int) -> None:
        # The spare lanes keep the tiles out of each other's places in the cache.
        scratch = empty(2, at_once, 36 * max(channels, len(bias)) + LANES)
        convolve_tiles(inputs, least_input, weights, dilation, bias, added, least, outputs, scratch, start, stop)

    tiles = images * tiles_along(height, dilation) * tiles_along(width, dilation)
    spread_range(work, tiles, max(_LEAST_PRODUCTS // weights.size, min(at_once, tiles // cores())))
    return outputs


def _remembered(arrange: Callable[[Tensor], np.ndarray], conv: nn.Conv2d) -> np.ndarray:
    """Return ``arrange(conv.weight)``. It is kept until a sample of its values changes."""
    values = conv.weight.permute(0, 2, 3, 1).flatten()
    # An odd step meets all the channels.
    sample = values[:: len(values) // _SAMPLE | 1]
    kept = _arranged.get(conv)
    if kept is None or not torch.equal(kept[0], sample):
        kept = _arranged[conv] = sample.clone(), arrange(conv.weight)
    return kept[1]


def _grouped(weight: Tensor) -> np.ndarray:
    """Arrange a convolution's weight for `convolve_rows`."""
    filters = _in_lanes(weight.permute(2, 3, 1, 0))
    return _aligned(np.moveaxis(filters.reshape(len(filters), -1, filters.shape[-1] // LANES, LANES), 2, 0))


def _transformed(weight: Tensor) -> np.ndarray:
    """Arrange a convolution's weight for `convolve_tiles`."""
    filters = torch.from_numpy(_in_lanes(torch.from_numpy(_in_lanes(weight.permute(2, 3, 0, 1))).transpose(2, 3)))
    transformed = torch.from_numpy(WEIGHT_TRANSFORM) @ filters.view(9, -1)
    return _aligned(transformed.view(36, filters.shape[2], -1, LANES).transpose(1, 2).numpy())


def _in_lanes(x: Tensor) -> np.ndarray:
    """Return a contiguous array whose last axis is filled up with zeros to a whole number of vectors."""
    missing = -x.shape[-1] % LANES
    return (F.pad(x, (0, missing)) if missing else x).detach().contiguous().numpy()


def _whole_vectors(x: Tensor) -> np.ndarray:
    return _in_lanes(x.permute(0, 2, 3, 1))


def _padded(x: Tensor, margin: int) -> np.ndarray:
    inputs = x.detach().permute(0, 2, 3, 1).numpy()
    if not margin:
        return np.ascontiguousarray(inputs)
    images, height, width, channels = inputs.shape
    padded = empty(images, height + 2 * margin, width + 2 * margin, channels)
    padded[:, :margin] = padded[:, -margin:] = padded[:, :, :margin] = padded[:, :, -margin:] = 0

    def copy(start: int, stop: int) -> None:
        padded[:, margin + start : margin + stop, margin:-margin] = inputs[:, start:stop]

    spread_range(copy, height, _LEAST_VALUES // inputs[:, 0].size)
    return padded


def _as_tensor(outputs: np.ndarray, channels: int) -> Tensor:
    return torch.from_numpy(outputs).permute(0, 3, 1, 2)[:, :channels]


def _least(relu: bool) -> float:
    return 0.0 if relu else -math.inf


def _least_rows(outputs: np.ndarray) -> int:
    return _LEAST_VALUES // outputs[0, 0].size


def _aligned(array: np.ndarray) -> np.ndarray:
    copy = aligned(array.nbytes).view(np.float32).reshape(array.shape)
    copy[...] = array
    return copy
