"""Training the region stage, on the graphs that the trained pixel stage makes."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from napari_gnnseg.core.blocks import whole
from napari_gnnseg.core.labels import contingency_table
from napari_gnnseg.models.heads.pixel_net import run_pixel_stage
from napari_gnnseg.models.model import Model
from napari_gnnseg.models.region_net import RegionFeatures, region_features
from napari_gnnseg.segmentation.inference import FrameInference
from napari_gnnseg.segmentation.region_graph import join, summarise
from napari_gnnseg.segmentation.superpixels import BACKGROUND
from napari_gnnseg.training.crops import Crops
from napari_gnnseg.training.loop import Run, fit
from napari_gnnseg.training.pixels import combine_rounds
from napari_gnnseg.training.recipes.feature_cache import EncodedViews

RegionExample = tuple[RegionFeatures, Tensor]
"""A graph, and the chance that each edge's ends are in one object."""
_VOLUME_SHARE = 0.2


def same_object(superpixels: np.ndarray, truths: np.ndarray, pairs: Tensor) -> Tensor:
    """For each pair of superpixels, return the chance that an annotator puts a pixel from each in one object."""
    tables = [contingency_table(superpixels, truth).toarray() for truth in truths]
    shares = torch.from_numpy(np.hstack([table / table.sum(1, keepdims=True) for table in tables])).float()
    return ((shares[pairs[0]] * shares[pairs[1]]).sum(1) / len(truths)).clamp(max=1)


def region_loss(logits: Tensor, same: Tensor, weights: Tensor, scale: float = 1) -> Tensor:
    """Return the weighted cross-entropy of the affinity ``logits`` (rounds, E) against the chances ``same`` (E,)."""
    errors = F.binary_cross_entropy_with_logits(logits, same.expand_as(logits), reduction="none")
    return combine_rounds(errors @ weights / weights.sum().clamp(min=1) * scale)


def scene_example(views: EncodedViews, index: int) -> RegionExample:
    """Build the region graph of a view of a photograph."""
    view, _, levels = views[index]
    evidence = run_pixel_stage(views.model, view.picture, levels=levels)
    shape = evidence.cut.shape[1:]
    superpixels, regions = join(shape, [summarise(whole(shape), evidence)])
    problem = region_features(regions)
    return problem, same_object(superpixels, view.truths, problem.pairs)


def microscopy_example(model: Model, crops: Crops, seed: int, index: int) -> RegionExample:
    """Build the region graph of a random 2D crop or volume.

    Only pixels that lie in a true object count, and an edge is weighted by the share of such pixels at its ends.
    """
    rng = np.random.default_rng([seed, 4, index])
    if rng.random() < _VOLUME_SHARE:
        picture, labels, spacing = crops.draw_volume(rng)
    else:
        (picture, labels, _), spacing = crops.draw(rng), (1.0, 1.0)
    superpixels, regions = FrameInference(model, picture, spacing, model.config.diameter, lambda *_: None).regions()
    problem, known = region_features(regions), (superpixels != BACKGROUND) & (labels > 0)
    ids = np.unique(labels[known], return_inverse=True)[1]
    table = torch.zeros(len(regions.sizes), ids.max(initial=0) + 1)
    table.index_put_(
        (torch.from_numpy(superpixels[known]).long(), torch.from_numpy(ids)), torch.ones(()), accumulate=True
    )
    (u, v), shares, covered = problem.pairs, F.normalize(table, p=1), table.sum(1) / regions.sizes
    # The square root evens out the weights, because AP50 counts small objects as much as large ones.
    weights = (problem.weights.sqrt() if model.config.background else problem.weights) * covered[u] * covered[v]
    return problem._replace(weights=weights), (shares[u] * shares[v]).sum(1).clamp(max=1)


def train_regions(
    model: Model, example: Callable[[int], RegionExample], count: int, run: Run, batch: int, stage: str = "regions"
) -> None:
    """Fit the region MPGNN to ``count`` examples, with ``batch`` of them in each step."""
    remembered = cache(torch.no_grad()(example))

    def loss_at(step: int, rng: np.random.Generator) -> Tensor:
        # This zero gives the loss a gradient even if no graph of the batch has an edge.
        losses = [0 * next(model.regions.parameters()).sum().cpu()]
        for index in rng.integers(count, size=batch).tolist():
            problem, target = remembered(index)
            if problem.base_count:
                scale = min(len(target) / 100, 1)  # A graph with few edges counts for less.
                losses.append(region_loss(model.regions(problem).cpu(), target, problem.weights, scale))
        return torch.stack(losses).sum() / batch

    groups = [{"params": list(model.regions.parameters()), "lr": 3e-3, "weight_decay": 0.05}]
    fit(model.regions, groups, loss_at, run, stage=stage)
