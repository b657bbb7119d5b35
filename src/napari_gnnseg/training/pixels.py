"""The losses of the pixel MPGNN, and adapting it to labelled images."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from graph_ops import MPGNN, Grid, affinity_loss
from napari_gnnseg.core.devices import fast_precision
from napari_gnnseg.models.encoders.efficientnet import EfficientNetB0
from napari_gnnseg.models.model import Model
from napari_gnnseg.training.crops import Crops
from napari_gnnseg.training.labelled import affinity_of
from napari_gnnseg.training.loop import Run, fit

_CUT_WEIGHT = 4.0
_PAIRS = 6000
# A large encoder is slow, so the features of so many crops are kept, and each is used so many times.
_VIEWS, _USES = 16, 13
# In grid pixels. Many rounds of message passing are slow to train, so they learn on a part of each image.
GNN_CROP = 48, 64


def adapt_pixels(model: Model, crops: Crops, run: Run, *, sparse: bool) -> None:
    """Fit only the decoder and the pixel MPGNN. Label 0 is one more object."""
    uses = 1 if isinstance(model.encoder, EfficientNetB0) else _USES

    @lru_cache(_VIEWS)
    def encode(view: int) -> tuple[np.ndarray, Tensor, list[Tensor]]:
        picture, labels, _ = crops.draw(np.random.default_rng([run.seed, 6, view]))
        image = model.prepare(picture)
        with torch.no_grad(), fast_precision(model.device):
            return labels[None, ::2, ::2], image, model.encoder(image)

    def loss_at(step: int, rng: np.random.Generator) -> Tensor:
        view = step // (_VIEWS * uses) * _VIEWS + step % _VIEWS
        return pixel_losses(model, *encode(view), rng, sparse=sparse).sum()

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
    """Return the losses of one image: on the affinities of neighbouring nodes, and on those of distant pairs.

    ``annotations`` is (annotators, Y, X) on the pixel grid. The target is the annotators' mean affinity.
    """
    with fast_precision(image.device):
        nodes, embedding = model.pixels(image, levels)
    truths = torch.from_numpy(annotations.astype(np.int32)).to(image.device).permute(1, 2, 0)
    far = far_loss(embedding[0].float(), truths[::2, ::2], rng, sparse=sparse)
    if not model.config.betas:
        return torch.stack([near_loss(model, nodes, truths, sparse=sparse), far])
    own = nodes[0, :, : truths.shape[0], : truths.shape[1]].permute(1, 2, 0)
    members = zip(model.pixels.gnn, model.config.betas, strict=True)
    losses = [balanced_loss(gnn, beta, own, truths, rng, sparse=sparse) for gnn, beta in members]
    # The first stage, a cosine, is quick enough to learn on the whole image.
    cosine = MPGNN.published(own.shape[2], rounds=0)
    first = _grid_loss(cosine, float(np.mean(model.config.betas)), own, truths, sparse=sparse)
    return torch.stack([*losses, first, far])


def combine_rounds(losses: Tensor) -> Tensor:
    """Add up the losses after each round of message passing. The last counts five times as much as each other."""
    return losses[-1] + 0.2 * losses[:-1].sum()


def near_loss(model: Model, nodes: Tensor, truths: Tensor, *, sparse: bool) -> Tensor:
    """Return the cross-entropy of the affinities between neighbouring nodes, with more weight on the cuts."""
    grid = Grid(truths.shape[:2])
    same, known = affinity_of(*grid.ends(truths.flatten(0, 1)), sparse)
    logits = model.score_nodes(grid, nodes, grid.shape)
    likelihood = same * F.logsigmoid(logits) + _CUT_WEIGHT * (1 - same) * F.logsigmoid(-logits)
    return 3 * combine_rounds(-(known * likelihood).mean(1))


def far_loss(embedding: Tensor, truths: Tensor, rng: np.random.Generator, *, sparse: bool) -> Tensor:
    """Return the cross-entropy of the embedding's cosine similarity, on random pairs up to about 50 nodes apart."""
    shape = np.array(truths.shape[:2])
    first = rng.integers(shape, size=(_PAIRS, 2))
    offsets = rng.normal(size=(_PAIRS, 2)) * np.exp(rng.uniform(np.log(2), np.log(50), (_PAIRS, 1)))
    second = np.clip(first + offsets.round().astype(int), 0, shape - 1)
    u, v = (torch.from_numpy(at @ [shape[1], 1]).to(truths.device) for at in (first, second))
    unit, labels = F.normalize(embedding.permute(1, 2, 0).flatten(0, 1)), truths.flatten(0, 1)
    cosine = (unit.index_select(0, u) * unit.index_select(0, v)).sum(1)
    return F.binary_cross_entropy_with_logits(10 * (cosine - 0.55), *affinity_of(labels[u], labels[v], sparse))


def balanced_loss(
    gnn: nn.Module, beta: float, nodes: Tensor, truths: Tensor, rng: np.random.Generator, *, sparse: bool = False
) -> Tensor:
    """Return the published model's loss on a random crop of ``nodes`` (Y, X, C) and ``truths`` (Y, X, annotators)."""
    corner = rng.integers(np.maximum(np.subtract(truths.shape[:2], GNN_CROP), 0) + 1)
    part = [slice(start, start + size) for start, size in zip(corner, GNN_CROP, strict=True)]
    return _grid_loss(gnn, beta, nodes[*part], truths[*part], sparse=sparse)


def _grid_loss(gnn: nn.Module, beta: float, nodes: Tensor, truths: Tensor, *, sparse: bool) -> Tensor:
    """Return the mean of `affinity_loss` over the rounds of ``gnn``, on the edges whose truth is known."""
    grid = Grid(truths.shape[:2])
    same, known = affinity_of(*grid.ends(truths.flatten(0, 1)), sparse)
    affinities = gnn(grid, nodes.flatten(0, 1).float()).affinities
    return affinity_loss(affinities[:, known > 0], same[known > 0], beta=beta) / len(affinities)
