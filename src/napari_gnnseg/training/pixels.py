"""Training the pixel stage."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrize

from graph_ops import MPGNN, Grid
from napari_gnnseg.devices import fast_precision
from napari_gnnseg.models.model import Model
from napari_gnnseg.progress import OnLoss, Report
from napari_gnnseg.training.crops import Crops
from napari_gnnseg.training.distillation import Distillation
from napari_gnnseg.training.features import EncodedViews
from napari_gnnseg.training.labelled import affinity_of
from napari_gnnseg.training.loop import fit
from napari_gnnseg.training.published import balanced_loss, grid_loss
from napari_gnnseg.training.recipes import Recipe
from napari_gnnseg.training.views import View

_CUT_WEIGHT = 4.0
_PAIRS = 6000
_STATISTICS_VIEWS = 100


def train_pixels(
    views: EncodedViews, teacher: EncodedViews | None, recipe: Recipe, checkpoint: Path, report: Report
) -> None:
    """Fit the decoder, the pixel MPGNN and the encoder's stages that the recipe leaves free.

    A step has two views. With a ``teacher``, which has the same views under its own encoder, the first of them
    is one that the teacher has cached.
    """
    model = views.model
    _fit_statistics(views)
    stage = nn.ModuleList([model.encoder, model.pixels])
    distillation = None
    if teacher is not None:
        _fit_statistics(teacher)
        distillation = Distillation(model, teacher).to(model.device)
        stage.append(distillation)

    def loss_at(step: int, rng: np.random.Generator) -> Tensor:
        with parametrize.cached():
            if distillation is None:
                batch = [views[2 * step], views[2 * step + 1]]
            else:
                cached = distillation.teacher.cached
                batch = [views[step % cached], views[cached + step]]
            loss = torch.stack([pixel_losses(model, *one, rng) for one in batch]).sum(1).mean()
        return loss if distillation is None else loss + distillation(step, batch[0][2])

    with _fine_tuning(model.encoder, recipe.frozen_stages) as tuned:
        groups = [
            {"params": [p for p in stage[1:].parameters() if p.requires_grad], "lr": 2e-3, "weight_decay": 0.05},
            # This rate is relative to each filter's size.
            {"params": tuned, "lr": 4e-3, "weight_decay": 0.0},
        ]
        fit(
            stage,
            groups,
            loss_at,
            stage="pixels",
            steps=recipe.pixel_steps,
            seed=recipe.seed,
            checkpoint=checkpoint,
            report=report,
        )
    _fit_statistics(views, sketches_only=True)


def adapt_pixels(
    model: Model,
    crops: Crops,
    *,
    sparse: bool,
    steps: int,
    seed: int,
    checkpoint: Path | None,
    report: Report,
    on_loss: OnLoss | None,
) -> None:
    """Fit only the decoder and the pixel MPGNN. Label 0 is one more object."""

    def loss_at(step: int, rng: np.random.Generator) -> Tensor:
        picture, labels, _ = crops.draw(rng)
        image = model.prepare(picture)
        with torch.no_grad(), fast_precision(model.device):
            levels = model.encoder(image)
        return pixel_losses(model, View(picture, labels[None, ::2, ::2]), image, levels, rng, sparse=sparse).sum()

    groups = [{"params": [p for p in model.pixels.parameters() if p.requires_grad], "lr": 5e-4, "weight_decay": 0.0}]
    fit(
        model.pixels,
        groups,
        loss_at,
        stage="pixels",
        steps=steps,
        seed=seed,
        checkpoint=checkpoint,
        report=report,
        on_loss=on_loss,
    )


def pixel_losses(
    model: Model, view: View, image: Tensor, levels: list[Tensor], rng: np.random.Generator, *, sparse: bool = False
) -> Tensor:
    """Against the annotators' mean affinity: of neighbouring cells, and of far pairs."""
    with fast_precision(image.device):
        cells, embedding = model.pixels(image, levels)
    truths = torch.from_numpy(view.truths.astype(np.int32)).to(image.device).permute(1, 2, 0)
    far = far_loss(embedding[0].float(), truths[::2, ::2], rng, sparse=sparse)
    if not model.config.betas:
        return torch.stack([near_loss(model, cells, truths, sparse=sparse), far])
    own = cells[0, :, : truths.shape[0], : truths.shape[1]].permute(1, 2, 0)
    members = zip(model.pixels.gnn, model.config.betas, strict=True)
    losses = [balanced_loss(gnn, beta, own, truths, rng, sparse=sparse) for gnn, beta in members]
    # The first stage, a cosine, is quick enough to learn on the whole view.
    first = grid_loss(MPGNN(own.shape[2], rounds=0), float(np.mean(model.config.betas)), own, truths, sparse=sparse)
    return torch.stack([*losses, first, far])


def near_loss(model: Model, cells: Tensor, truths: Tensor, *, sparse: bool) -> Tensor:
    grid = Grid(truths.shape[:2])
    same, known = affinity_of(*grid.ends(truths.flatten(0, 1)), sparse)
    logits = model.score_cells(grid, cells, grid.shape)
    stages = -(known * (same * F.logsigmoid(logits) + _CUT_WEIGHT * (1 - same) * F.logsigmoid(-logits))).mean(1)
    return 3 * (stages[-1] + 0.2 * stages[:-1].sum())


def far_loss(embedding: Tensor, truths: Tensor, rng: np.random.Generator, *, sparse: bool) -> Tensor:
    shape = np.array(truths.shape[:2])
    first = rng.integers(shape, size=(_PAIRS, 2))
    offsets = rng.normal(size=(_PAIRS, 2)) * np.exp(rng.uniform(np.log(2), np.log(50), (_PAIRS, 1)))
    second = np.clip(first + offsets.round().astype(int), 0, shape - 1)
    u, v = (torch.from_numpy(at @ [shape[1], 1]).to(truths.device) for at in (first, second))
    unit, labels = F.normalize(embedding.permute(1, 2, 0).flatten(0, 1)), truths.flatten(0, 1)
    cosine = (unit.index_select(0, u) * unit.index_select(0, v)).sum(1)
    return F.binary_cross_entropy_with_logits(10 * (cosine - 0.55), *affinity_of(labels[u], labels[v], sparse))


def sample_levels(images: Iterable[Sequence[Tensor]]) -> list[Tensor]:
    """Per level, (n, channels) from all the ``images``' levels."""
    samples = [[x[0].flatten(1)[:, :: max(x[0, 0].numel() // 150, 1) | 1].T.float() for x in one] for one in images]
    return [torch.cat(parts) for parts in zip(*samples, strict=True)]


@torch.no_grad()
def _fit_statistics(views: EncodedViews, *, sketches_only: bool = False) -> None:
    levels = sample_levels(views[index][2] for index in range(min(_STATISTICS_VIEWS, views.per_pass)))
    for layer, samples in zip(views.model.pixels.inputs, levels, strict=True):
        (layer.fit_sketch if sketches_only else layer.fit_moments)(samples)


class _InUnitsOfItself(nn.Module):
    """Divides each filter by its first size. Folded normalisation makes those differ widely."""

    size: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.register_buffer("size", weight.detach().square().mean((1, 2, 3), keepdim=True).sqrt() + 1e-12)

    def forward(self, relative: Tensor) -> Tensor:
        return relative * self.size

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight / self.size


@contextmanager
def _fine_tuning(encoder: nn.Module, frozen_stages: int | None) -> Iterator[list[nn.Parameter]]:
    """The parameters of all but the first ``frozen_stages`` stages, scaled so that one rate suits them all."""
    encoder.requires_grad_(False)
    free = nn.ModuleList(
        [] if frozen_stages is None else list(encoder.get_submodule("stages").children())[frozen_stages:]
    )
    # Depthwise filters stay as they are: on a CPU their gradient takes longer than all the rest of a step.
    convolutions = [layer for layer in free.modules() if isinstance(layer, nn.Conv2d) and layer.groups == 1]
    for layer in convolutions:
        parametrize.register_parametrization(layer.requires_grad_(), "weight", _InUnitsOfItself(layer.weight))
    try:
        yield [parameter for parameter in free.parameters() if parameter.requires_grad]
    finally:
        for layer in convolutions:
            parametrize.remove_parametrizations(layer, "weight")
