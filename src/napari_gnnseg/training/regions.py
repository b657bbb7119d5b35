"""Training the region stage, on the graphs that the trained pixel stage makes."""

from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from napari_gnnseg.metrics.regions import overlaps
from napari_gnnseg.models.region_net import Problem, pose
from napari_gnnseg.pipeline.blocks import Block
from napari_gnnseg.pipeline.pixel_stage import run_pixel_stage
from napari_gnnseg.pipeline.regions import join, summarise
from napari_gnnseg.progress import Report
from napari_gnnseg.training.features import EncodedViews
from napari_gnnseg.training.loop import fit
from napari_gnnseg.training.recipes import Recipe


def same_object(superpixels: np.ndarray, truths: np.ndarray, pairs: Tensor) -> Tensor:
    """For each pair of superpixels, the chance that an annotator puts a cell from each in one object."""
    tables = [overlaps(superpixels, truth).toarray() for truth in truths]
    shares = torch.from_numpy(np.hstack([table / table.sum(1, keepdims=True) for table in tables])).float()
    return ((shares[pairs[0]] * shares[pairs[1]]).sum(1) / len(truths)).clamp(max=1)


def train_regions(views: EncodedViews, recipe: Recipe, checkpoint: Path, report: Report) -> None:
    """Fit the region MPGNN by cross-entropy after every round, with edges weighted as in the multicut."""
    # Views past those that the pixel stage learned from, unless they are cached and so repeat.
    first = 2 * recipe.pixel_steps + recipe.cached_passes * views.per_pass
    model = views.model

    @cache
    @torch.no_grad()
    def example(index: int) -> tuple[Problem, Tensor]:
        view, _, levels = views[first + index]
        evidence = run_pixel_stage(model, view.picture, levels=levels)
        shape = evidence.cut.shape[1:]
        whole = tuple(slice(0, size) for size in shape)
        superpixels, regions = join(shape, [summarise(Block(whole, whole), evidence)])
        problem = pose(regions)
        return problem, same_object(superpixels, view.truths, problem.pairs)

    def loss_at(step: int, rng: np.random.Generator) -> Tensor:
        losses = []
        for index in rng.integers(recipe.region_passes * views.per_pass, size=2).tolist():
            problem, target = example(index)
            logits = model.regions(problem).cpu()
            errors = F.binary_cross_entropy_with_logits(logits, target.expand_as(logits), reduction="none")
            stages = errors @ problem.weights / problem.weights.sum().clamp(min=1)
            losses.append(stages[-1] + 0.2 * stages[:-1].sum())
        return torch.stack(losses).mean()

    groups = [{"params": list(model.regions.parameters()), "lr": 3e-3, "weight_decay": 0.05}]
    fit(
        model.regions,
        groups,
        loss_at,
        steps=recipe.region_steps,
        seed=recipe.seed,
        checkpoint=checkpoint,
        report=report,
    )
