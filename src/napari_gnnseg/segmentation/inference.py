"""A model's look at one image or volume: at which scale, in which blocks, and what it finds there."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor

from graph_ops import Grid, grid_graph
from napari_gnnseg.core.blocks import Block, split
from napari_gnnseg.core.boxes import Box, grown, within
from napari_gnnseg.core.intensity.noise import denoised
from napari_gnnseg.models.config import Config
from napari_gnnseg.models.model import Model
from napari_gnnseg.models.region_net import Regions
from napari_gnnseg.segmentation.diameter import large_diameter
from napari_gnnseg.segmentation.methods import LIFTING_RADIUS, by_pixels, by_regions, max_nodes, stitch
from napari_gnnseg.segmentation.orthoplanes import anisotropy, is_layered, run_map_stage
from napari_gnnseg.segmentation.pixel_stage import run_in_tiles
from napari_gnnseg.segmentation.predictions import PixelPredictions
from napari_gnnseg.segmentation.problem import MulticutProblem, boundary_map_of
from napari_gnnseg.segmentation.region_graph import join, summarise
from napari_gnnseg.segmentation.scale import at_model_scale, grid_shape
from napari_gnnseg.segmentation.superpixels import MARGIN
from napari_gnnseg.segmentation.upsample import upsample

BlockProgress = Callable[[int, int], None]
"""Called before each block, and within a long one, with the blocks that are done and their number."""


def check_flat(model: Model | None, shape: Sequence[int]) -> None:
    if model is not None and model.config.head == "gnn" and len(shape) == 3:
        raise ValueError(
            "model is made for flat images, and image is a volume. "
            'Pass "nuclei" or "membranes", or I in place of Z to segment each plane by itself.'
        )


def check_grid(
    model: Model | None, shape: Sequence[int], spacing: Sequence[float], diameter: float | None, method: str
) -> None:
    """Refuse what the model cannot look at, or what is too large for the method, before any pixel is read."""
    check_flat(model, shape)
    scene = model is not None and model.config.head == "gnn"
    cells = math.prod(shape if model is None else grid_shape(shape, model.config, spacing=spacing, diameter=diameter))
    if cells > (limit := max_nodes(method, scene=scene, ndim=len(shape))):
        raise ValueError(
            f"image and diameter {diameter} give a grid of {cells:,} cells, and the limit of method {method!r} is "
            f"{limit:,}. Pass a larger diameter, or a part of the image."
        )


class Scale:
    """The grid on which a model looks at a frame of ``shape``, and its blocks."""

    def __init__(self, config: Config, shape: Sequence[int], spacing: Sequence[float], diameter: float | None) -> None:
        self.grid = grid_shape(shape, config, spacing=spacing, diameter=diameter)
        steps = (np.multiply(shape, spacing) / self.grid).tolist()
        self.steps = steps if len(shape) == 3 else None
        """A cell's size, in a volume."""
        self.thickness = steps[0] / steps[-1] if len(shape) == 3 else 1
        self._anisotropy = anisotropy(self.grid, steps)
        self.blocks = split(self.grid, scene=config.head == "gnn", layered=is_layered(self._anisotropy))

    def evidence(
        self,
        model: Model,
        block: Block,
        part: np.ndarray,
        tick: Callable[[], None],
        *,
        explicit: bool = False,
        levels: list[Tensor] | None = None,
    ) -> tuple[Block, PixelPredictions]:
        """From the block's ``part`` of the picture at the model's scale. It may come back with less of a halo."""
        if model.config.head == "gnn":
            tick()
            return block, run_in_tiles(model, part, grid_graph if explicit else Grid, levels)
        margin = MARGIN[2 if is_layered(self._anisotropy) else len(self.grid)]
        kept = Block(block.core, grown(block.core, [min(halo, margin) for halo in self.blocks.halos], self.grid))
        return kept, run_map_stage(model, part, self._anisotropy, within(kept.outer, block.outer), tick)


def in_pixels(box: Box, config: Config) -> Box:
    """A ``box`` of cells, in the picture at the model's scale."""
    return tuple(slice(config.stride * span.start, config.stride * span.stop) for span in box)


class FrameInference:
    def __init__(
        self,
        model: Model,
        picture: np.ndarray,
        spacing: Sequence[float],
        diameter: float | None,
        step: BlockProgress,
        levels: list[Tensor] | None = None,
        missing: np.ndarray | None = None,
    ) -> None:
        """A picture of one block may come with its encoder's ``levels``."""
        if model.config.background and len(spacing) == 3:
            picture = denoised(picture, missing, spacing)
        if diameter is None and model.config.scale == "objects":
            diameter = large_diameter(model, picture, spacing)
        self._model, self._picture, self._step, self._levels = model, picture, step, levels
        self._scale = Scale(model.config, picture.shape[:-1], spacing, diameter)
        self.grid = self._scale.grid
        self._boundary_map = np.empty(self.grid, np.uint8)

    def blocks(self, *, explicit: bool = False) -> Iterator[tuple[Block, PixelPredictions]]:
        model, blocks = self._model, self._scale.blocks
        scaled = at_model_scale(self._picture, self.grid, model.config)
        for done, block in enumerate(blocks):
            part, tick = scaled[in_pixels(block.outer, model.config)], partial(self._step, done, len(blocks))
            block, evidence = self._scale.evidence(model, block, part, tick, explicit=explicit, levels=self._levels)
            self._boundary_map[block.core] = boundary_map_of(evidence.cut[int(evidence.layered) :, *block.inner])
            yield block, evidence

    def regions(self) -> tuple[np.ndarray, Regions]:
        """The superpixel of each cell, and their graph."""
        return join(self.grid, (summarise(*found) for found in self.blocks()), self._scale.steps)

    def score(self, method: str) -> MulticutProblem:
        if method == "regions":
            superpixels, regions = self.regions()
            scored = by_regions(self._model, regions, upsample(superpixels, self._picture), self._scale.thickness)
            return replace(scored, boundary_map=self._boundary_map)
        blocks = self.blocks(explicit=self._model.device.type == "cpu")
        return by_pixels(
            *stitch(self.grid, blocks),
            self._picture,
            self._step,
            lift=LIFTING_RADIUS * (method == "lifted"),
            device=self._model.device,
        )
