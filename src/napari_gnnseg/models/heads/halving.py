"""Running a network on ever smaller parts of its input when the GPU's memory runs out."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from napari_gnnseg.core.blocks import halves
from napari_gnnseg.core.devices import lacks_memory


def run_in_halves(
    run: Callable[[np.ndarray], list[Tensor]], images: np.ndarray, *, stride: int, halo: int, strides: Sequence[int]
) -> list[Tensor]:
    """Return ``run(images)``. If memory runs out, run it on each half of the batch, or of the only image.

    Parameters
    ----------
    run : callable
        From uint8 images (N, Y, X, 3) to maps (N, C, rows, columns) on the CPU.
    images : array
        The batch.
    stride : int
        The pixels per grid node along each axis.
    halo : int
        The grid nodes by which the halves of an image overlap.
    strides : sequence of int
        For each of the maps, the grid nodes per entry along each axis.
    """
    try:
        return run(images)
    except RuntimeError as error:
        if not lacks_memory(error):
            raise
        grid = [side // stride for side in images.shape[1:3]]
        axis, tiles = (0, None) if len(images) > 1 else halves(grid, halo, error)

    # The retries come after the handler, which would keep the failed attempt's tensors alive.
    def retry(part: np.ndarray) -> list[Tensor]:
        return run_in_halves(run, part, stride=stride, halo=halo, strides=strides)

    if tiles is None:
        return [torch.cat(maps) for maps in zip(*map(retry, np.array_split(images, 2)), strict=True)]
    parts = []
    for tile in tiles:
        found = retry(images[:, *(slice(stride * span.start, stride * span.stop) for span in tile.outer)])
        cores = ([slice(span.start // step, math.ceil(span.stop / step)) for span in tile.inner] for step in strides)
        parts.append([maps[:, :, rows, columns] for maps, (rows, columns) in zip(found, cores, strict=True)])
    return [torch.cat(maps, dim=2 + axis) for maps in zip(*parts, strict=True)]
