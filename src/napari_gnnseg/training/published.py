"""The loss of the published image model."""

import numpy as np
from torch import Tensor, nn

from graph_ops import Grid, affinity_loss
from napari_gnnseg.training.labelled import affinity_of

# In cells. Five rounds are slow to train, so they learn on a random part of each view.
_CROP = 48, 64


def balanced_loss(
    gnn: nn.Module, beta: float, cells: Tensor, truths: Tensor, rng: np.random.Generator, *, sparse: bool = False
) -> Tensor:
    """`affinity_loss` over all stages, on a part of ``cells`` (Y, X, C) and ``truths`` (Y, X, annotators)."""
    corner = rng.integers(np.maximum(np.subtract(truths.shape[:2], _CROP), 0) + 1)
    part = [slice(start, start + size) for start, size in zip(corner, _CROP, strict=True)]
    return grid_loss(gnn, beta, cells[*part], truths[*part], sparse=sparse)


def grid_loss(gnn: nn.Module, beta: float, cells: Tensor, truths: Tensor, *, sparse: bool) -> Tensor:
    grid = Grid(truths.shape[:2])
    same, known = affinity_of(*grid.ends(truths.flatten(0, 1)), sparse)
    affinities = gnn(grid, cells.flatten(0, 1).float()).affinities
    return affinity_loss(affinities[:, known > 0], same[known > 0], beta=beta) / len(affinities)
