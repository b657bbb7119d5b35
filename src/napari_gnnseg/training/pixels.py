"""The losses of the pixel MPGNN, and adapting it to labelled images."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from graph_ops import MPGNN, Grid
from napari_gnnseg.core.devices import fast_precision
from napari_gnnseg.models.model import Model
from napari_gnnseg.training.crops import Crops
from napari_gnnseg.training.labelled import affinity_of
from napari_gnnseg.training.loop import Run, fit
from napari_gnnseg.training.published import balanced_loss, grid_loss

_CUT_WEIGHT = 4.0
_PAIRS = 6000


def adapt_pixels(model: Model, crops: Crops, run: Run, *, sparse: bool) -> None:
    """Fit only the decoder and the pixel MPGNN. Label 0 is one more object."""

    def loss_at(step: int, rng: np.random.Generator) -> Tensor:
        picture, labels, _ = crops.draw(rng)
        image = model.prepare(picture)
        with torch.no_grad(), fast_precision(model.device):
            levels = model.encoder(image)
        return pixel_losses(model, labels[None, ::2, ::2], image, levels, rng, sparse=sparse).sum()

    groups = [{"params": [p for p in model.pixels.parameters() if p.requires_grad], "lr": 5e-4, "weight_decay": 0.0}]
    fit(model.pixels, groups, loss_at, run, stage="pixels")


def pixel_losses(
    model: Model,
    annotations: np.ndarray,
    image: Tensor,
    levels: list[Tensor],
    rng: np.random.Generator,
    *,
    sparse: bool = False,
) -> Tensor:
    """Against the annotators' mean affinity: of neighbouring cells, and of far pairs."""
    with fast_precision(image.device):
        cells, embedding = model.pixels(image, levels)
    truths = torch.from_numpy(annotations.astype(np.int32)).to(image.device).permute(1, 2, 0)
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
    logits = model.score_nodes(grid, cells, grid.shape)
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
