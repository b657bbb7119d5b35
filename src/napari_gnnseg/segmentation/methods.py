"""The three ways from evidence to a multicut problem."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
import torch
from scipy import ndimage

from graph_ops import EdgeList, Grid, geodesic_lift, grid_graph
from napari_gnnseg.core.blocks import Block
from napari_gnnseg.models.model import Model
from napari_gnnseg.models.region_net import Regions, region_features
from napari_gnnseg.segmentation.orthoplanes import FOREGROUND_MEAN
from napari_gnnseg.segmentation.predictions import FOREGROUND_LEVEL, PixelPredictions
from napari_gnnseg.segmentation.problem import Edges, MulticutProblem
from napari_gnnseg.segmentation.superpixels import block_superpixels
from napari_gnnseg.segmentation.upsample import upsample

_MAX_NODES = {"regions": 1 << 23, "pixels": 1 << 22, "lifted": 1 << 20}
LIFTING_RADIUS = 3
_OFF_CREST = 0.05
_CPU = torch.device("cpu")


def max_nodes(method: str, *, scene: bool, ndim: int) -> int:
    """Per image or volume. Each keeps the graph of its method to a few gigabytes."""
    if method == "regions" and not scene:
        return 1 << 28
    return _MAX_NODES[method] >> (2 * (method == "lifted" and ndim == 3))


def by_regions(model: Model, regions: Regions, superpixels: np.ndarray, thickness: float) -> MulticutProblem:
    """Score the edges between ``superpixels``, which are at the image's own size, by the region MPGNN.

    A cell is ``thickness`` times as deep as it is wide.
    """
    base, lifted = score_regions(model, regions)
    if not model.config.background:
        return MulticutProblem(base, lifted, painter(superpixels))
    certainty = regions.appearance[:, FOREGROUND_MEAN].numpy()
    return MulticutProblem(
        base, lifted, painter(superpixels), thickness * regions.sizes.numpy(), superpixels.ndim, certainty
    )


def score_regions(model: Model, regions: Regions) -> tuple[Edges, Edges]:
    """The base and the lifted edges."""
    problem = region_features(regions)
    with torch.inference_mode():
        probability = (-model.regions(problem)[-1]).sigmoid().cpu() if problem.base_count else torch.zeros(0)
    u, v = problem.pairs
    base, lifted = (
        Edges(EdgeList(u[part], v[part], len(problem.nodes)), probability[part], problem.weights[part])
        for part in (slice(problem.base_count), slice(problem.base_count, None))
    )
    return base, lifted


def painter(superpixels: np.ndarray) -> partial[np.ndarray]:
    # A movie's graph holds those of every frame.
    return partial(_paint_regions, superpixels.astype(np.int16) if superpixels.max() < 1 << 15 else superpixels)


def stitch(
    grid: Sequence[int], blocks: Iterable[tuple[Block, PixelPredictions]]
) -> tuple[np.ndarray, np.ndarray | None]:
    """The cut probabilities of the whole grid, and its foreground if there is a background."""
    cut, inside = np.empty((len(grid), *grid), np.float32), None
    for block, evidence in blocks:
        if evidence.layered:
            block_superpixels(evidence, block.inner)
        cut[:, *block.core] = evidence.cut[:, *block.inner]
        if evidence.foreground is not None:
            inside = np.empty(grid, bool) if inside is None else inside
            inside[block.core] = evidence.foreground[block.inner] > FOREGROUND_LEVEL
    return cut, inside


def by_pixels(
    cut: np.ndarray,
    inside: np.ndarray | None,
    picture: np.ndarray,
    step: Callable[[int, int], None],
    *,
    lift: int,
    device: torch.device = _CPU,
) -> MulticutProblem:
    """The pixel grid with the probabilities ``cut`` (ndim, *grid), and its geodesic lifting at the radius ``lift``."""
    grid = cut.shape[1:]
    graph = grid_graph(grid)
    thin = [np.delete(_thin(plane, axis), -1, axis).ravel() for axis, plane in enumerate(cut)]
    probability = torch.from_numpy(np.concatenate(thin))
    if inside is not None:
        probability[torch.ne(*(torch.from_numpy(inside.ravel())[end] for end in graph.edges()))] = 1
    lifted = None
    if lift:
        far, chance = geodesic_lift(
            graph if device == _CPU else Grid(grid), probability.to(device), radius=lift, tick=partial(step, 0, 1)
        )
        lifted = Edges(far, chance.cpu())
    paint = partial(_paint_nodes, grid, inside, picture)
    return MulticutProblem(
        Edges(graph, probability), lifted, paint, None if inside is None else inside.ravel(), len(grid)
    )


def _paint_regions(superpixels: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return labels[superpixels]


def _paint_nodes(
    grid: tuple[int, ...], inside: np.ndarray | None, picture: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    cells = labels[:-1].reshape(grid)
    return upsample(cells if inside is None else cells * inside, picture)


def _thin(cut: np.ndarray, axis: int) -> np.ndarray:
    """Weaken the edges beside a boundary's crest, or a multicut would make slivers of the cells between them."""
    crest = cut == ndimage.maximum_filter1d(cut, 3, axis)
    return np.where(crest, cut, cut * _OFF_CREST)
