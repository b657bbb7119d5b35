"""A model's look at one image or volume: at which scale, in which blocks, and what it finds there."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from graph_ops import Grid, grid_graph
from napari_gnnseg.models.model import Model
from napari_gnnseg.models.region_net import Regions
from napari_gnnseg.pipeline.blocks import Block, split
from napari_gnnseg.pipeline.diameter import large_diameter
from napari_gnnseg.pipeline.evidence import Evidence
from napari_gnnseg.pipeline.map_stage import anisotropy, is_layered, run_map_stage
from napari_gnnseg.pipeline.methods import by_pixels, by_regions, max_cells, stitch
from napari_gnnseg.pipeline.noise import denoised
from napari_gnnseg.pipeline.pixel_stage import run_pixel_stage
from napari_gnnseg.pipeline.regions import join, summarise
from napari_gnnseg.pipeline.scale import at_model_scale, grid_shape
from napari_gnnseg.pipeline.scored import Scored, relief_of
from napari_gnnseg.pipeline.upsample import upsample

Step = Callable[[int, int], None]
"""Called before each block, and within a long one, with the blocks that are done and their number."""


def check_grid(
    model: Model | None, shape: Sequence[int], spacing: Sequence[float], diameter: float | None, method: str
) -> None:
    """Refuse what the model cannot look at, or what is too large for the method, before any pixel is read."""
    scene = model is not None and model.config.head == "gnn"
    if scene and len(shape) == 3:
        raise ValueError(
            "model is made for flat images, and image is a volume. "
            'Pass "nuclei" or "membranes", or I in place of Z to segment each plane by itself.'
        )
    cells = math.prod(shape if model is None else grid_shape(shape, model.config, spacing=spacing, diameter=diameter))
    if cells > (limit := max_cells(method, scene=scene, ndim=len(shape))):
        raise ValueError(
            f"image and diameter {diameter} give a grid of {cells:,} cells, and the limit of method {method!r} is "
            f"{limit:,}. Pass a larger diameter, or a part of the image."
        )


class Look:
    def __init__(
        self, model: Model, picture: np.ndarray, spacing: Sequence[float], diameter: float | None, step: Step
    ) -> None:
        if model.config.background and len(spacing) == 3:
            picture = denoised(picture, spacing)
        if diameter is None and model.config.scale == "objects":
            diameter = large_diameter(model, picture, spacing)
        self._model, self._picture, self._step = model, picture, step
        self.grid = grid_shape(picture.shape[:-1], model.config, spacing=spacing, diameter=diameter)
        self.steps = (np.multiply(picture.shape[:-1], spacing) / self.grid).tolist()
        self._anisotropy = anisotropy(self.grid, self.steps)
        self._relief = np.empty(self.grid, np.uint8)

    def blocks(self, *, explicit: bool = False) -> Iterator[tuple[Block, Evidence]]:
        model, layered = self._model, is_layered(self._anisotropy)
        scaled, scene = at_model_scale(self._picture, self.grid, model.config), model.config.head == "gnn"
        blocks = split(self.grid, scene=scene, layered=layered)
        for done, block in enumerate(blocks):
            tick = partial(self._step, done, len(blocks))
            part = scaled[*(slice(model.config.stride * s.start, model.config.stride * s.stop) for s in block.outer)]
            if scene:
                tick()
                evidence = run_pixel_stage(model, part, graph_of=grid_graph if explicit else Grid)
            else:
                evidence = run_map_stage(model, part, self._anisotropy, tick)
            self._relief[block.core] = relief_of(evidence.cut[int(evidence.layered) :, *block.inner])
            yield block, evidence

    def regions(self) -> tuple[np.ndarray, Regions]:
        """The superpixel of each cell, and their graph."""
        return join(
            self.grid, (summarise(*found) for found in self.blocks()), self.steps if len(self.grid) == 3 else None
        )

    def score(self, method: str) -> Scored:
        if method == "regions":
            superpixels, regions = self.regions()
            thickness = self.steps[0] / self.steps[-1] if len(self.grid) == 3 else 1
            scored = by_regions(self._model, regions, upsample(superpixels, self._picture), thickness)
            return replace(scored, relief=self._relief)
        blocks = self.blocks(explicit=self._model.device.type == "cpu")
        return by_pixels(*stitch(self.grid, blocks), self._picture, self._step, lift=method == "lifted")
