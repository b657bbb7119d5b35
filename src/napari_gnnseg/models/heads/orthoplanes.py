"""Running a 2D network on a volume, as planes in up to three directions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from napari_gnnseg.core.boxes import Box, shape_of
from napari_gnnseg.core.sharing import spread
from napari_gnnseg.core.threads import Tick
from napari_gnnseg.models.heads.base import BlockInput

MAX_ANISOTROPY = 2.5
"""The network still understands a section across the planes that is squashed by this factor."""
_STRETCHED = 2.0
_LEAST_PLANES = 6
_NODES_AT_ONCE = {"cpu": 1 << 17}
# All cores share a larger plane, because one for each core would take too much memory.
_LARGEST_FOR_ONE_CORE = 1 << 18
Draw = Callable[[np.ndarray, int, slice], Sequence[Tensor | None]]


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


def average_views(
    draw: Draw, count: int, given: BlockInput, wanted: Box, device: torch.device, *, interpolates: bool = False
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Average a network's maps over the directions in which an image or a volume can be cut into planes.

    Parameters
    ----------
    draw : callable
        Takes a batch of planes (N, rows, columns, 3), their normal's axis, which is 0 for the image's own planes, and
        the batch's slice of all those planes. Returns the maps, each as (N, rows, columns), or None if it is zero.
        The first two are the probabilities of a cut before the next row and before the next column.
    count : int
        The number of maps.
    given : BlockInput
        The image or the volume.
    wanted : Box
        The part of it for which the maps are returned.
    device : torch.device
        Where ``draw`` runs its network.
    interpolates : bool
        Whether to draw only every second section across a stack that `is_stretched`. Those are still closer than its
        planes, which is enough for solid objects, but not for thin membranes.

    Returns
    -------
    cut : array
        The cut probabilities, as (ndim, *shape).
    others : list of arrays
        The other maps.
    """
    if len(wanted) == 2:
        given.tick()
        zero = np.broadcast_to(np.float32(0), shape_of(wanted))
        flat = [zero if one is None else one[0].numpy()[wanted] for one in draw(given.rgb8[None], 0, slice(0, 1))]
        return np.stack(flat[:2]), flat[2:]

    normals = range(1 if is_layered(given.anisotropy) else 3)
    # The cuts along Z, Y and X, and then the other maps.
    sums = np.zeros((count + 1, *shape_of(wanted)), np.float32)

    def add_view(normal: int) -> None:
        rows, columns = (axis for axis in range(3) if axis != normal)
        stretched = normal > 0 and is_stretched(given.anisotropy)
        step = 2 if stretched and interpolates else 1
        slab = given.rgb8[(slice(None),) * normal + (slice(wanted[normal].start, wanted[normal].stop, step),)]
        planes = np.moveaxis(_doubled(slab) if stretched else slab, normal, 0)
        totals = [np.moveaxis(sums[index], normal, 0) for index in (rows, columns, *range(3, count + 1))]
        drawn = totals if step == 1 else [np.zeros_like(total[::step]) for total in totals]

        def add_batch(batch: slice) -> None:
            def add_map(index: int) -> None:
                if (one := maps[index]) is not None:
                    found = _undoubled(one.numpy(), is_cut=index == 0) if stretched else one.numpy()
                    drawn[index][batch] += found[:, wanted[rows], wanted[columns]]

            maps = draw(planes[batch], normal, batch)
            spread(add_map, range(count))

        _in_batches(add_batch, planes, device, given.tick)
        if step == 2:
            spread(lambda index: _add_interpolated(drawn[index], totals[index]), range(count))

    for normal in normals:
        add_view(normal)
    if len(normals) > 1:
        sums[:3] /= 2
        sums[3:] /= 3
    return sums[:3], list(sums[3:])


def _in_batches(work: Callable[[slice], None], planes: np.ndarray, device: torch.device, tick: Tick) -> None:
    """Call ``work`` with the slice of each batch of ``planes``. On a CPU, each core takes batches of its own."""
    size = max(_NODES_AT_ONCE.get(device.type, 1 << 22) // planes[0, ..., 0].size, 1)
    batches = [slice(start, start + size) for start in range(0, len(planes), size)]
    if device.type == "cpu" and planes[0, ..., 0].size <= _LARGEST_FOR_ONE_CORE:
        spread(work, batches, tick)
        return
    for batch in batches:
        tick()
        work(batch)


def _add_interpolated(even: np.ndarray, total: np.ndarray) -> None:
    """Add the ``even`` planes to those of ``total``, and the mean of each two to the plane between them."""
    total[::2] += even
    total[1:-1:2] += (even[:-1] + even[1:]) / 2
    if len(total) % 2 == 0:
        total[-1] += even[-1]


def _undoubled(maps: np.ndarray, *, is_cut: bool) -> np.ndarray:
    """Drop the rows that `_doubled` has added. A cut between two true rows may lie on either side of the added one."""
    return np.minimum(maps[:, ::2] + maps[:, 1::2], 1) if is_cut else maps[:, ::2]


def _doubled(volume: np.ndarray) -> np.ndarray:
    """Return the volume with the mean of each two neighbouring planes between them."""
    doubled = volume.repeat(2, 0)
    doubled[1:-1:2] = volume[:-1] // 2 + (volume[1:] - volume[1:] // 2)
    return doubled
