"""Running a few layers on one strip of rows at a time, which a CPU does much faster than on a large image."""

import threading
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from napari_gnnseg.core.sharing import spread
from napari_gnnseg.models.kernels.buffers import empty
from napari_gnnseg.models.layers import inference, is_inference, uses_kernels

# The entries of a strip's first map. Larger temporaries leave the cache, and need fresh pages from the system.
_PIXELS_AT_ONCE = 1 << 15
# The kernels make fewer temporaries, so they take strips of twice the height, and none up to this size.
_FEW_PIXELS = 1 << 19
_HALO, _LEAST_ROWS = 4, 64


def run_in_strips(run: Callable[..., Tensor], maps: Sequence[Tensor], *, planar: bool = False) -> Tensor:
    """Return ``run(*maps)``, whose rows must each depend on no more than four rows of the first map on either side.

    The result and the other maps are (N, C, Y, X) like the first, at its resolution or half of it. The channels of
    the result are last in memory, unless it is to be ``planar``.
    """
    _keep_freed_pages()
    images, _, height, width = maps[0].shape
    rows = max(_PIXELS_AT_ONCE // (images * width * 2) * 2, _LEAST_ROWS) * (2 if uses_kernels() else 1)
    is_small = height <= rows or (uses_kernels() and images * height * width <= _FEW_PIXELS)
    if not is_inference() or maps[0].device.type != "cpu" or is_small or height % 2:
        return run(*maps).contiguous() if planar else run(*maps)

    def part(x: Tensor, start: int, stop: int) -> Tensor:
        return x[:, :, start * x.shape[2] // height : stop * x.shape[2] // height]

    result: list[Tensor] = []
    allocating = threading.Lock()

    def run_strip(top: int) -> None:
        start, stop = max(top - _HALO, 0), min(top + rows + _HALO, height)
        with inference(maps[0].device):
            found = run(*(part(x, start, stop) for x in maps))
        stride = (stop - start) // found.shape[2]
        with allocating:
            if not result:
                result.append(_empty_like(found, height // stride, planar))
        part(result[0], top, top + rows).copy_(found[:, :, (top - start) // stride :][:, :, : rows // stride])

    spread(run_strip, range(0, height, rows))
    return result[0]


def _empty_like(strip: Tensor, height: int, planar: bool) -> Tensor:
    """Return a tensor of this ``height``, with the strip's other sides and its dtype."""
    order = (0, 1, 2, 3) if planar else (0, 2, 3, 1)
    *sides, last = (height if axis == 2 else strip.shape[axis] for axis in order)
    memory = torch.from_numpy(empty(*sides, last * strip.element_size(), dtype=np.uint8))
    return memory.view(strip.dtype).movedim((0, 1, 2, 3), order)


@cache
def _keep_freed_pages() -> None:
    """Stop Linux's allocator from returning each temporary to the system, which takes a fifth of a small call's time.

    It keeps up to twice the size of the largest block under 32 MiB that was ever freed. See ``man mallopt``.
    """
    np.empty(31 << 20, np.uint8)
