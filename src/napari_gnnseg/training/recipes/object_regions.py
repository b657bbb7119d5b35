"""Training the region network of `nuclei` and `cells`, on the graphs that their pixel stage makes."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from graph_ops import EdgeList
from napari_gnnseg.core.labels import contingency_table
from napari_gnnseg.models.model import Model
from napari_gnnseg.models.region_net import RegionFeatures
from napari_gnnseg.segmentation.inference import FrameInference
from napari_gnnseg.segmentation.problem import Edges, solve_multicut
from napari_gnnseg.training.labelled import UNKNOWN
from napari_gnnseg.training.loop import Run, fit, rate_groups
from napari_gnnseg.training.object_crops import ObjectCrops
from napari_gnnseg.training.recipes.region_stage import region_loss
from napari_gnnseg.training.recipes.synthetic import stacked_nuclei

_VOLUME_SHARE = 0.12
# A segment's target rises from 0 to 1 within this range of its IoU around a half.
_SOFT_IOU = 0.1
# A segment counts only if less than this share of it is unlabelled.
_MOST_UNKNOWN = 0.3


class LabelledGraph(NamedTuple):
    """A region graph, and how its superpixels overlap the true objects."""

    features: RegionFeatures
    overlaps: Tensor
    """(N, 2 + objects): each superpixel's pixels that are unknown, background, and in each object."""
    areas: Tensor
    """Of the true objects."""


def make_graphs(model: Model, crops: ObjectCrops, count: int, run: Run) -> list[LabelledGraph]:
    """Segment ``count`` random crops and small volumes, and return the graphs that have any nodes.

    For nuclei, some made-up stacks follow, because real ones seldom have one nucleus right above another.
    """
    total = count if crops.cells else count + count // 4

    def make(index: int) -> LabelledGraph:
        rng = np.random.default_rng([run.seed, 4, index])
        if index >= count:
            stack = stacked_nuclei(rng)
            picture, labels, spacing = stack.picture, stack.labels, tuple(stack.spacing)
        elif rng.random() < _VOLUME_SHARE:
            picture, labels, spacing = crops.draw_volume(rng)
        else:
            (picture, labels, _), spacing = crops.draw(rng), (1.0, 1.0)
        superpixels, regions = FrameInference(model, picture, spacing, model.config.diameter, lambda *_: None).regions()
        # The first two columns are for the unknown pixels and the background, and there is at least one more.
        ids = np.unique(np.append([UNKNOWN, 0], labels), return_inverse=True)[1][2:]
        table = torch.from_numpy(contingency_table(superpixels.ravel() + 1, ids).toarray()).float()
        table = F.pad(table, (0, max(3 - table.shape[1], 0)))
        return LabelledGraph(model.head.region_features(regions), table[1:], table[:, 2:].sum(0))

    graphs = []
    with ThreadPoolExecutor(1 if model.device.type == "cpu" else torch.get_num_threads()) as pool:
        for done, graph in enumerate(pool.map(make, range(total))):
            run.report("graphs", done, total)
            if len(graph.overlaps):
                graphs.append(graph)
    return graphs


def train_object_regions(model: Model, graphs: Sequence[LabelledGraph], run: Run, batch: int) -> None:
    """Fit the edges' affinities, and the nodes' votes on the segments that a multicut of those affinities makes."""

    def loss_at(step: int, rng: np.random.Generator) -> Tensor:
        chosen = [graphs[index] for index in rng.integers(len(graphs), size=batch)]
        features, is_base = _side_by_side([graph.features for graph in chosen])
        logits, votes = (output.cpu() for output in model.regions(features))
        same, weights = map(torch.cat, zip(*map(_edge_targets, chosen), strict=True))

        edges = Edges(
            EdgeList.from_pairs(features.pairs, len(votes)), (-logits[-1]).detach().sigmoid(), features.weights
        )
        segments = torch.from_numpy(solve_multicut(edges.take(is_base), edges.take(~is_base), 0.5, None))
        parts = zip(
            chosen, *(x.split([len(graph.overlaps) for graph in chosen]) for x in (segments, votes)), strict=True
        )
        errors = torch.cat([_segment_errors(*part) for part in parts])
        return region_loss(logits, same, weights) + errors.sum() / max(len(errors), 1)

    fit(model.regions, rate_groups(model.regions, rate=4e-3, decay=0.05), loss_at, run, stage="regions")


def _side_by_side(graphs: Sequence[RegionFeatures]) -> tuple[RegionFeatures, np.ndarray]:
    """Make one graph of several, and return it with the mask of its base edges."""
    firsts = np.cumsum([0, *(len(graph.nodes) for graph in graphs[:-1])])
    pairs = torch.cat([graph.pairs + first for graph, first in zip(graphs, firsts.tolist(), strict=True)], dim=1)
    is_base = np.concatenate([np.arange(len(graph.edges)) < graph.base_count for graph in graphs])
    nodes, edges, weights = (torch.cat([getattr(x, name) for x in graphs]) for name in ("nodes", "edges", "weights"))
    return RegionFeatures(pairs, int(is_base.sum()), nodes, edges, weights), is_base


def _edge_targets(graph: LabelledGraph) -> tuple[Tensor, Tensor]:
    """Return the chance that each edge's ends are in one object, and its weight in the loss."""
    u, v = graph.features.pairs
    in_objects = graph.overlaps[:, 2:]
    shares = F.normalize(in_objects, p=1)
    covered = in_objects.sum(1) / graph.overlaps.sum(1)
    # AP50 counts small objects as much as large ones, so an edge weighs by its share of the object.
    area = (shares @ graph.areas).clamp(min=1)
    weights = covered[u] * covered[v] * (graph.features.weights / (area[u] * area[v]).sqrt()).sqrt()
    return (shares[u] * shares[v]).sum(1).clamp(max=1), weights


def _segment_errors(graph: LabelledGraph, segments: Tensor, votes: Tensor) -> Tensor:
    """Return the cross-entropy of each segment's vote against whether it matches a true object."""
    ids, segments = segments.unique(return_inverse=True)
    sizes = graph.overlaps.sum(1)
    overlaps = torch.zeros(len(ids), graph.overlaps.shape[1]).index_add(0, segments, graph.overlaps)
    totals, unknown, shared = overlaps.sum(1), overlaps[:, 0], overlaps[:, 2:]
    union = (totals - unknown)[:, None] + graph.areas - shared
    best_iou = (shared / union.clamp(min=1)).amax(1)
    matches = ((best_iou - 0.5) / _SOFT_IOU + 0.5).clamp(0, 1)
    logits = torch.zeros(len(ids)).index_add(0, segments, sizes * votes) / totals
    return F.binary_cross_entropy_with_logits(logits, matches, reduction="none")[unknown < _MOST_UNKNOWN * totals]
