"""Running a 2D network on a volume, as planes in up to three directions."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from napari_gnnseg.core.blocks import FLAT
from napari_gnnseg.core.boxes import Box, shape_of
from napari_gnnseg.models.heads.halving import run_in_halves

MAX_ANISOTROPY = 2.5
"""The network still understands a section across the planes that is squashed by this factor."""
_STRETCHED = 2.0
_LEAST_PLANES = 6
_NODES_AT_ONCE = {"cpu": 1 << 17}


def anisotropy(grid: Sequence[int], steps: Sequence[float]) -> float:
    """Return the distance between a grid's planes in widths of a node, or infinity if it has too few planes."""
    if len(grid) == 2:
        return 1.0
    return math.inf if grid[0] < _LEAST_PLANES else steps[0] / min(steps[1:])


def is_stretched(anisotropy: float) -> bool:
    """Return whether a plane is interpolated between each two before the sections across them are taken."""
    return anisotropy > _STRETCHED


def is_layered(anisotropy: float | Tensor) -> Any:
    """Return whether a stack's planes are too far apart for sections across them, even with interpolation."""
    return anisotropy > 1.8 * MAX_ANISOTROPY


def run_in_batches(
    run: Callable[[np.ndarray], list[Tensor]], planes: np.ndarray, device: torch.device, strides: Sequence[int] = (1,)
) -> Iterator[tuple[slice, list[Tensor]]]:
    """Yield the slice of each batch of ``planes``, and its maps. ``run`` and ``strides`` are as in `run_in_halves`."""
    size = max(_NODES_AT_ONCE.get(device.type, 1 << 22) // planes[0, ..., 0].size, 1)
    for start in range(0, len(planes), size):
        batch = slice(start, start + size)
        yield batch, run_in_halves(run, planes[batch], stride=1, halo=FLAT[1], strides=strides)


def average_views(
    draw: Callable[[np.ndarray, int], Iterable[tuple[slice, Tensor]]],
    count: int,
    rgb8: np.ndarray,
    anisotropy: float,
    wanted: Box,
) -> tuple[np.ndarray, np.ndarray]:
    """Average a network's maps over the directions in which an image or a volume can be cut into planes.

    Parameters
    ----------
    draw : callable
        Takes planes (N, rows, columns, 3) and their normal's axis, which is 0 for the image's own planes. Yields
        each batch's slice and maps (n, count, rows, columns). The first two maps are the probabilities of a cut
        before the next row and before the next column.
    count : int
        The number of maps.
    rgb8 : array
        The image or the volume.
    anisotropy : float
        The result of `anisotropy`.
    wanted : Box
        The part of ``rgb8`` for which the maps are returned.

    Returns
    -------
    cut : array
        The cut probabilities, as (ndim, *shape).
    others : array
        The other maps, as (count - 2, *shape).
    """
    volume, box = rgb8.reshape(-1, *rgb8.shape[-3:]), (slice(0, 1), *wanted)[-3:]
    normals = range(3 if len(wanted) == 3 and not is_layered(anisotropy) else 1)
    # The cuts along Z, Y and X, and then the other maps.
    sums = torch.from_numpy(np.zeros((count + 1, *shape_of(box)), np.float32))
    for normal in normals:
        rows, columns = (axis for axis in range(3) if axis != normal)
        stretched = normal > 0 and is_stretched(anisotropy)
        slab = volume[(slice(None),) * normal + (box[normal],)]
        for planes, maps in draw(np.moveaxis(_doubled(slab) if stretched else slab, normal, 0), normal):
            if stretched:
                maps[:, 0, ::2].add_(maps[:, 0, 1::2]).clamp_(max=1)
                maps = maps[:, :, ::2]
            for index, total in enumerate((rows, columns, *range(3, count + 1))):
                sums[total].movedim(normal, 0)[planes] += maps[:, index, box[rows], box[columns]]
    if len(normals) > 1:
        sums[:3] /= 2
        sums[3:] /= 3
    found = sums.numpy().reshape(-1, *shape_of(wanted))
    return found[3 - len(wanted) : 3], found[3:]


def _doubled(volume: np.ndarray) -> np.ndarray:
    """Return the volume with the mean of each two neighbouring planes between them."""
    doubled = volume.repeat(2, 0)
    doubled[1:-1:2] = volume[:-1] // 2 + (volume[1:] - volume[1:] // 2)
    return doubled
