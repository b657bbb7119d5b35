"""The three ways from a picture to a multicut problem."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from graph_ops import EdgeList, Graph, Grid, cut_costs, geodesic_lift, grid_graph, lifted_multicut, multicut
from napari_gnnseg.models.model import Model
from napari_gnnseg.models.pixel_net import STRIDE
from napari_gnnseg.models.region_net import Problem, pose
from napari_gnnseg.pipeline.blocks import Block, split
from napari_gnnseg.pipeline.pixel_stage import Evidence, run_pixel_stage
from napari_gnnseg.pipeline.regions import join, summarise
from napari_gnnseg.pipeline.scale import at_model_scale
from napari_gnnseg.pipeline.upsample import upsample

MAX_CELLS = {"regions": 1 << 23, "pixels": 1 << 22, "lifted": 1 << 20}
"""Per plane. Each keeps the graph of its method to a few gigabytes."""
_LIFTING_RADIUS = 3
_OFF_CREST = 0.05


@dataclass(frozen=True)
class Edges:
    graph: Graph
    probability: Tensor
    weights: Tensor | float = 1.0

    def costs(self, prior: float) -> Tensor:
        return self.weights * cut_costs(self.probability, prior=prior)


@dataclass(frozen=True)
class Plane:
    """The scored graph of one 2D image."""

    base: Edges
    lifted: Edges | None
    paint: Callable[[np.ndarray], np.ndarray]
    """From an int32 label per node to one per pixel."""

    def solve(self, prior: float) -> np.ndarray:
        """Each node's segment, numbered from 0."""
        if self.lifted is None:
            labels = multicut(self.base.graph, self.base.costs(prior))
        else:
            labels = lifted_multicut(
                self.base.graph, self.base.costs(prior), self.lifted.graph, self.lifted.costs(prior)
            )
        return labels.numpy().astype(np.int32)


def score_plane(
    model: Model, picture: np.ndarray, grid: tuple[int, int], method: str, step: Callable[[], None]
) -> Plane:
    """Run the networks on ``picture`` at the scale of ``grid``. Calls ``step`` before each block."""
    scaled = at_model_scale(picture, grid)
    explicit = method != "regions" and model.device.type == "cpu"

    def blocks() -> Iterator[tuple[Block, Evidence]]:
        for block in split(grid):
            step()
            window = tuple(slice(STRIDE * span.start, STRIDE * span.stop) for span in block.outer)
            yield block, run_pixel_stage(model, scaled[window], graph_of=grid_graph if explicit else Grid)

    if method == "regions":
        superpixels, regions = join(grid, (summarise(*found) for found in blocks()))
        return region_plane(model, pose(regions), upsample(superpixels, picture))
    cut = np.empty((2, *grid), np.float32)
    for block, evidence in blocks():
        cut[:, *block.core] = evidence.cut[:, *block.inner]
    return pixel_plane(cut, picture, lift=method == "lifted")


def region_plane(model: Model, problem: Problem, superpixels: np.ndarray) -> Plane:
    """Score the edges between ``superpixels``, which are at the image's own size."""
    with torch.inference_mode():
        probability = (-model.regions(problem)[-1]).sigmoid().cpu()
    u, v = problem.pairs
    base, lifted = (
        Edges(
            EdgeList(u[part], v[part], len(problem.nodes)),
            probability[part],
            problem.weights[part],
        )
        for part in (slice(problem.base_count), slice(problem.base_count, None))
    )
    return Plane(base, lifted, partial(_paint_regions, superpixels))


def pixel_plane(cut: np.ndarray, picture: np.ndarray, *, lift: bool) -> Plane:
    """The pixel grid with the probabilities ``cut`` (2, Y, X), and its geodesic lifting if asked for."""
    grid = cut.shape[1:]
    graph = grid_graph(grid)
    thin = [_thin(plane, axis) for axis, plane in enumerate(cut)]
    probability = torch.from_numpy(np.concatenate([thin[0][:-1].ravel(), thin[1][:, :-1].ravel()]))
    lifted = Edges(*geodesic_lift(graph, probability, radius=_LIFTING_RADIUS)) if lift else None
    return Plane(Edges(graph, probability), lifted, partial(_paint_cells, grid, picture))


def _paint_regions(superpixels: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return labels[superpixels]


def _paint_cells(grid: tuple[int, ...], picture: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return upsample(labels.reshape(grid), picture)


def _thin(cut: np.ndarray, axis: int) -> np.ndarray:
    """Weaken the edges beside a boundary's crest, or a multicut would make slivers of the cells between them."""
    crest = cut == ndimage.maximum_filter1d(cut, 3, axis)
    return np.where(crest, cut, cut * _OFF_CREST)
