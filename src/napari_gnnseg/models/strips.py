"""Running a few layers on one strip of rows at a time, which a CPU does much faster than on a large image."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

# The entries of a strip's first map. Larger temporaries leave the cache, and need fresh pages from the system.
_PIXELS_AT_ONCE = 1 << 15
_HALO = 4


def run_in_strips(run: Callable[..., Tensor], maps: Sequence[Tensor]) -> Tensor:
    """Return ``run(*maps)``, whose rows must each depend on no more than four rows of the first map on either side.

    The result and the other maps are (N, C, Y, X) like the first, at its resolution or half of it.
    """
    _keep_freed_pages()
    images, _, height, width = maps[0].shape
    rows = max(_PIXELS_AT_ONCE // (images * width * 2) * 2, 16 * _HALO)
    if torch.is_grad_enabled() or maps[0].device.type != "cpu" or height <= rows or height % 2:
        return run(*maps)

    def part(x: Tensor, start: int, stop: int) -> Tensor:
        return x[:, :, start * x.shape[2] // height : stop * x.shape[2] // height]

    for top in range(0, height, rows):
        start, stop = max(top - _HALO, 0), min(top + rows + _HALO, height)
        found = run(*(part(x, start, stop) for x in maps))
        stride = (stop - start) // found.shape[2]
        if top == 0:
            # numpy asks for huge pages, which the system provides many times as fast as torch's small ones.
            shape = images, height // stride, found.shape[3], found.shape[1] * found.element_size()
            result = torch.from_numpy(np.empty(shape, np.uint8)).view(found.dtype).permute(0, 3, 1, 2)
        part(result, top, top + rows).copy_(found[:, :, (top - start) // stride :][:, :, : rows // stride])
    return result


@cache
def _keep_freed_pages() -> None:
    """Stop Linux's allocator from returning each temporary to the system, which takes a fifth of a small call's time.

    It keeps up to twice the size of the largest block under 32 MiB that was ever freed. See ``man mallopt``.
    """
    np.empty(31 << 20, np.uint8)
