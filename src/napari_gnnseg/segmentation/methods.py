"""The three methods that turn a model's predictions into a multicut problem: regions, pixels and lifted."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
import torch
from scipy import ndimage

from graph_ops import EdgeList, Grid, geodesic_lift, grid_graph
from napari_gnnseg.core.blocks import Block
from napari_gnnseg.core.sharing import taking_turns, together
from napari_gnnseg.models.heads.base import Head
from napari_gnnseg.models.heads.predictions import FOREGROUND_LEVEL, PixelPredictions
from napari_gnnseg.models.model import Model
from napari_gnnseg.models.region_net import Regions
from napari_gnnseg.segmentation.painters import GridPainter, Painter, SmoothPainter, painter
from napari_gnnseg.segmentation.problem import Edges, MulticutProblem
from napari_gnnseg.segmentation.superpixels import block_superpixels
from napari_gnnseg.segmentation.upsample import upsample

_MAX_NODES = {"pixels": 1 << 22, "lifted": 1 << 20}
LIFTING_RADIUS = 3
_OFF_CREST = 0.05
# In a region graph with more nodes, each step of the network is long enough for torch's own threads.
_MANY_NODES = 1 << 15
_CPU = torch.device("cpu")


def max_nodes(method: str, model: Model | None, ndim: int) -> int:
    """Return the largest pixel grid of one image or volume for which the method's graph takes a few gigabytes."""
    if method == "regions":
        return (Head if model is None else model.head).max_grid_nodes
    return _MAX_NODES[method] // (4 if method == "lifted" and ndim == 3 else 1)


def by_regions(
    model: Model, regions: Regions, superpixels: np.ndarray, rgb8: np.ndarray, thickness: float
) -> MulticutProblem:
    """Score the edges between the ``superpixels`` of the grid of the image ``rgb8`` with the region network.

    A grid node is ``thickness`` times as deep as it is wide.
    """
    shape = rgb8.shape[:-1]

    def make_painter() -> Painter:
        if not model.config.takes_volumes or superpixels.shape == shape:
            return painter(upsample(superpixels, rgb8))
        return SmoothPainter(superpixels, shape)

    score = partial(score_regions, model, regions)
    is_large = len(regions.sizes) > _MANY_NODES
    (base, lifted, values), paint = (score(), make_painter()) if is_large else together(score, make_painter)
    sizes = thickness * regions.sizes.numpy() if model.config.background else None
    return MulticutProblem(base, lifted, paint, sizes, superpixels.ndim, values, None, model.head.are_objects)


def score_regions(model: Model, regions: Regions) -> tuple[Edges, Edges, np.ndarray]:
    """Return the scored base edges and lifted edges of a region graph, and the head's value for each node."""
    with taking_turns(model.device):
        features, probability, values = model.head.score_regions(regions)
    u, v = features.pairs
    base, lifted = (
        Edges(EdgeList(u[part], v[part], len(values)), probability[part], features.weights[part])
        for part in (slice(features.base_count), slice(features.base_count, None))
    )
    return base, lifted, values


def stitch(
    grid: Sequence[int], blocks: Iterable[tuple[Block, PixelPredictions]]
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the cut probabilities of the whole grid, and its foreground mask if there is a background."""
    cut, inside = np.empty((len(grid), *grid), np.float32), None
    for block, predictions in blocks:
        own = block_superpixels(predictions, block.inner)[2] if predictions.layered else predictions.cut
        cut[:, *block.core] = own[:, *block.inner]
        if predictions.foreground is not None:
            inside = np.empty(grid, bool) if inside is None else inside
            inside[block.core] = predictions.foreground[block.inner] > FOREGROUND_LEVEL
    return cut, inside


def by_pixels(
    cut: np.ndarray,
    inside: np.ndarray | None,
    rgb8: np.ndarray,
    step: Callable[[int, int], None],
    *,
    lift: int,
    device: torch.device = _CPU,
    smooth: bool = False,
) -> MulticutProblem:
    """Make a problem of the grid with the probabilities ``cut`` (ndim, *grid), lifted by the radius ``lift``.

    At the image's own size, the outlines are ``smooth``, or else follow the colours of ``rgb8``.
    """
    grid = cut.shape[1:]
    graph = grid_graph(grid)
    thin = [np.delete(_thin(plane, axis), -1, axis).ravel() for axis, plane in enumerate(cut)]
    probability = torch.from_numpy(np.concatenate(thin))
    if inside is not None:
        probability[torch.ne(*(torch.from_numpy(inside.ravel())[end] for end in graph.edges()))] = 1
    lifted = None
    if lift:
        with taking_turns(device):
            far, chance = geodesic_lift(
                graph if device == _CPU else Grid(grid), probability.to(device), radius=lift, tick=partial(step, 0, 1)
            )
            lifted = Edges(far, chance.cpu())
    paint = GridPainter(grid, inside, rgb8, smooth)
    return MulticutProblem(
        Edges(graph, probability), lifted, paint, None if inside is None else inside.ravel(), len(grid)
    )


def _thin(cut: np.ndarray, axis: int) -> np.ndarray:
    """Weaken the edges beside a boundary's crest, or a multicut would make slivers of the nodes between them."""
    crest = cut == ndimage.maximum_filter1d(cut, 3, axis)
    return np.where(crest, cut, cut * _OFF_CREST)
