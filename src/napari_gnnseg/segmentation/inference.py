"""Running a model over one image or volume, block by block.

`Scale` and `choose_scale` serve both the run in memory, which is `FrameInference`, and the run on disk in
`napari_gnnseg.blockwise`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import starmap
from typing import Protocol

import numpy as np
from torch import Tensor

from napari_gnnseg.core.blocks import Block
from napari_gnnseg.core.boxes import Box
from napari_gnnseg.core.intensity.noise import denoised
from napari_gnnseg.core.threads import in_order, thread_count
from napari_gnnseg.models.heads.base import BlockInput
from napari_gnnseg.models.heads.orthoplanes import anisotropy
from napari_gnnseg.models.heads.predictions import PixelPredictions
from napari_gnnseg.models.model import Model
from napari_gnnseg.models.region_net import Regions
from napari_gnnseg.segmentation.methods import LIFTING_RADIUS, by_pixels, by_regions, max_nodes, stitch
from napari_gnnseg.segmentation.problem import MulticutProblem, boundary_map_of
from napari_gnnseg.segmentation.region_graph import join, summarise
from napari_gnnseg.segmentation.scale import at_model_scale, grid_shape

# For each thread: the predictions of the blocks that wait for it, and its own work on one.
_BYTES_PER_NODE = 200
BlockProgress = Callable[[int, int], None]
"""Called before each block, and within a long one, with the number of blocks that are done and of all blocks."""


def check_flat(model: Model | None, shape: Sequence[int]) -> None:
    """Refuse a volume if the model is made for photographs."""
    if model is not None and len(shape) == 3 and not (model.config.takes_volumes or model.config.needs_time):
        raise ValueError(
            "model is made for flat images, and image is a volume. "
            'Pass "nuclei" or "membranes", or I in place of Z to segment each plane by itself.'
        )


def check_grid(
    model: Model | None, shape: Sequence[int], spacing: Sequence[float], diameter: float | None, method: str
) -> None:
    """Refuse an image that the model cannot take or that is too large for the method, before any pixel is read."""
    check_flat(model, shape)
    nodes = math.prod(shape if model is None else grid_shape(shape, model.config, spacing=spacing, diameter=diameter))
    if nodes > (limit := max_nodes(method, model, len(shape))):
        raise ValueError(
            f"image and diameter {diameter} give a grid of {nodes:,} nodes, and the limit of method {method!r} is "
            f"{limit:,}. Pass a larger diameter, or a part of the image."
        )


class Scale:
    """The pixel grid of a frame at a model's scale, and its blocks. It holds no model, so tasks can carry it."""

    def __init__(self, model: Model, shape: Sequence[int], spacing: Sequence[float], diameter: float | None) -> None:
        self.grid = grid_shape(shape, model.config, spacing=spacing, diameter=diameter)
        self.stride = model.config.stride
        steps = (np.multiply(shape, spacing) / self.grid).tolist()
        self.steps = steps if len(shape) == 3 else None
        """A node's size along each axis of a volume."""
        self.thickness = steps[0] / steps[-1] if len(shape) == 3 else 1
        """A node's depth over its width."""
        self.anisotropy = anisotropy(self.grid, steps)
        self.blocks = model.head.tiling(self.grid, self.anisotropy)

    def pixels(self, block: Block) -> Box:
        """Return the box of a block and its halo in the image at the model's scale."""
        return tuple(slice(self.stride * span.start, self.stride * span.stop) for span in block.outer)

    def block_input(self, block: Block, rgb8: np.ndarray, tick: Callable[[], None]) -> BlockInput:
        """Return what a head needs for a block whose `pixels` are ``rgb8``."""
        return BlockInput(block, rgb8, self.blocks, self.anisotropy, tick)


class NormalisedImage(Protocol):
    """A normalised image or volume, which is either held in memory or read in parts."""

    def denoise(self) -> None:
        """Smooth the volume as far as it is noisy."""


def choose_scale(
    model: Model, image: NormalisedImage, shape: Sequence[int], spacing: Sequence[float], diameter: float | None
) -> Scale:
    """Denoise ``image`` if the model needs that, and return the scale at which the model is to see it."""
    if model.config.background and len(shape) == 3:
        image.denoise()
    return Scale(model, shape, spacing, diameter)


class FrameInference:
    """Runs a model over one normalised image or volume that is in memory.

    Without a ``diameter``, a model for objects takes the pixels as they are. An image of one block may come with
    its encoder's ``levels``.
    """

    def __init__(
        self,
        model: Model,
        rgb8: np.ndarray,
        spacing: Sequence[float],
        diameter: float | None,
        step: BlockProgress,
        levels: list[Tensor] | None = None,
        missing: np.ndarray | None = None,
        *,
        keeps_depth: bool = False,
    ) -> None:
        self._model, self._step, self._levels = model, step, levels
        self._rgb8, self._missing, self._spacing = rgb8, missing, spacing
        self._scale = choose_scale(model, self, rgb8.shape[:-1], spacing, diameter)
        self.grid = self._scale.grid
        self._boundary_map = np.empty(self.grid, np.uint8)
        self._depth_map = np.zeros(self.grid, np.uint8) if keeps_depth and model.config.takes_volumes else None

    def denoise(self) -> None:
        self._rgb8 = denoised(self._rgb8, self._missing, self._spacing)

    def blocks(self, *, explicit: bool = False) -> Iterator[tuple[Block, PixelPredictions]]:
        """Yield each block with its predictions."""
        scale = self._scale
        scaled = at_model_scale(self._rgb8, self.grid, self._model.config)
        for done, block in enumerate(scale.blocks):
            given = scale.block_input(block, scaled[scale.pixels(block)], partial(self._step, done, len(scale.blocks)))
            block, predictions = self._model.head.predict(given._replace(explicit=explicit, levels=self._levels))
            self._boundary_map[block.core] = boundary_map_of(predictions.cut[int(predictions.layered) :, *block.inner])
            if self._depth_map is not None and predictions.depth is not None:
                self._depth_map[block.core] = 255 * predictions.depth[block.inner].clip(0, 1)
            yield block, predictions
            del predictions  # Or they would be held while the next block's are made.

    def regions(self) -> tuple[np.ndarray, Regions]:
        """Return the superpixel of each grid node, and the region graph."""
        blocks, steps = self._scale.blocks, self._scale.steps
        threads = thread_count(len(blocks), _BYTES_PER_NODE * math.prod(blocks.sides)) if len(blocks) > 1 else 1
        if threads == 1 or self._model.device.type == "cpu":
            return join(self.grid, starmap(summarise, self.blocks()), steps)
        # The cores find the superpixels of the earlier blocks, while the GPU goes on with the next.
        with closing(in_order(lambda found, _: summarise(*found), self.blocks(), threads, lambda: None)) as parts:
            return join(self.grid, parts, steps)

    def score(self, method: str) -> MulticutProblem:
        """Return the multicut problem that ``method`` makes of the image."""
        device = self._model.device
        if method == "regions":
            superpixels, regions = self.regions()
            problem = by_regions(self._model, regions, superpixels, self._rgb8, self._scale.thickness)
        else:
            cut, inside = stitch(self.grid, self.blocks(explicit=device.type == "cpu"))
            lift, smooth = LIFTING_RADIUS * (method == "lifted"), self._model.config.takes_volumes
            problem = by_pixels(cut, inside, self._rgb8, self._step, lift=lift, device=device, smooth=smooth)
        return replace(problem, boundary_map=self._boundary_map, depth_map=self._depth_map)
