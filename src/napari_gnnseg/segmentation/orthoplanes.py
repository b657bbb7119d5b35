"""Running a model that draws maps on one block. It sees a volume as planes, in up to three directions."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from napari_gnnseg.core.blocks import FLAT, halves
from napari_gnnseg.core.boxes import Box, shape_of
from napari_gnnseg.models.heads.map_net import ACROSS, DEPTH, DOWN, FOREGROUND, SIZE
from napari_gnnseg.models.model import Model
from napari_gnnseg.segmentation.predictions import PixelPredictions

MAX_ANISOTROPY = 2.5
"""A section across the planes may be squashed this much and still be understood."""
FOREGROUND_MEAN = 3
"""The place of the foreground in the appearance."""
_STRETCHED = 2.0
_LEAST_PLANES = 6
_NODES_AT_ONCE = {"cpu": 1 << 17}


def anisotropy(grid: Sequence[int], steps: Sequence[float]) -> float:
    """How many cells apart the planes of a grid whose cells measure ``steps`` are; infinite if they are too few."""
    return 1.0 if len(grid) == 2 else math.inf if grid[0] < _LEAST_PLANES else steps[0] / min(steps[1:])


def is_layered(anisotropy: float) -> bool:
    """Whether a stack can only be looked at plane by plane, even with one more between each two."""
    return anisotropy > 1.8 * MAX_ANISOTROPY


def run_map_stage(
    model: Model, picture: np.ndarray, anisotropy: float, wanted: Box, tick: Callable[[], None]
) -> PixelPredictions:
    """In the ``wanted`` box of a uint8 RGB ``picture``: the maps' mean over the directions of view."""
    layered = is_layered(anisotropy)
    volume, box, picture = picture.reshape(-1, *picture.shape[-3:]), (slice(0, 1), *wanted)[-3:], picture[wanted]
    normals = range(3 if picture.ndim == 4 and not layered else 1)
    # The cuts along Z, Y and X, the foreground and the depth.
    sums = torch.zeros(5, *shape_of(box))
    for normal in normals:
        rows, columns = (axis for axis in range(3) if axis != normal)
        stretched = normal > 0 and anisotropy > _STRETCHED
        slab = volume[(slice(None),) * normal + (box[normal],)]
        for planes, maps in draw_in_batches(model, np.moveaxis(_doubled(slab) if stretched else slab, normal, 0)):
            tick()
            shares = maps[:, :SIZE].sigmoid()
            if stretched:
                shares[:, DOWN, ::2].add_(shares[:, DOWN, 1::2]).clamp_(max=1)
                shares = shares[:, :, ::2]
            for total, index in ((rows, DOWN), (columns, ACROSS), (3, FOREGROUND), (4, DEPTH)):
                sums[total].movedim(normal, 0)[planes] += shares[:, index, box[rows], box[columns]]
    if len(normals) > 1:
        sums[:3] /= 2
        sums[3:] /= 3
    found = sums.numpy().reshape(5, *picture.shape[:-1])
    cut, foreground, depth = found[4 - picture.ndim : 3], found[3] if model.config.background else None, found[4]
    shade = picture[..., 0].astype(np.float32)
    shade += picture[..., 1]
    shade += picture[..., 2]
    shade /= 384
    kind = np.broadcast_to(np.float32(-1 if layered else picture.ndim - 3), depth.shape)
    return PixelPredictions(
        cut, [shade, kind, depth, kind if foreground is None else foreground], None, depth, foreground, layered
    )


def _doubled(volume: np.ndarray) -> np.ndarray:
    """With the mean of each plane and the next after it."""
    doubled = volume.repeat(2, 0)
    doubled[1:-1:2] = volume[:-1] // 2 + (volume[1:] - volume[1:] // 2)
    return doubled


def draw_in_batches(model: Model, pictures: np.ndarray) -> Iterator[tuple[slice, Tensor]]:
    batch = max(_NODES_AT_ONCE.get(model.device.type, 1 << 22) // pictures[0, ..., 0].size, 1)
    for start in range(0, len(pictures), batch):
        yield slice(start, start + batch), _draw(model, pictures[start : start + batch])


def _draw(model: Model, pictures: np.ndarray) -> Tensor:
    """On the CPU in the end. If the GPU's memory runs out: for half as many pictures, or for half of one."""
    try:
        with torch.no_grad():
            return model.draw_maps(pictures).cpu()
    except torch.OutOfMemoryError as error:
        axis, tiles = (0, None) if len(pictures) > 1 else halves(pictures.shape[1:3], FLAT[1], error)
    if tiles is None:
        return torch.cat([_draw(model, half) for half in np.array_split(pictures, 2)])
    return torch.cat(
        [_draw(model, pictures[:, *tile.outer])[:, :, tile.inner[0], tile.inner[1]] for tile in tiles], dim=2 + axis
    )
