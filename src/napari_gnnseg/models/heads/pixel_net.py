"""The pixel stage for scenes: from an image and its encoder's features to affinities and descriptors."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from graph_ops import MPGNN, Graph, Scores
from napari_gnnseg.models.decoder import DESCRIPTOR, Decoder, sum_at

STRIDE = 2
"""A node of the pixel grid, a cell, covers this many pixels per axis at the model's scale."""


class Decoded(NamedTuple):
    node_features: Tensor
    """(1, C, H / 2, W / 2): the node features of the pixel MPGNN."""
    embedding: Tensor
    """(1, DESCRIPTOR, H / 4, W / 4): close in angle for pixels of one object, however far apart."""


class PixelNet(Decoder):
    """Gives each cell features, from which an MPGNN scores the pixel grid, and an embedding."""

    def __init__(self, channels: Sequence[int], strides: Sequence[int], widths: Sequence[int], rounds: int) -> None:
        super().__init__(channels, strides, widths, stride=STRIDE, with_pca=[stride >= 8 for stride in strides])
        self.embed = nn.ModuleList(nn.Conv2d(width, DESCRIPTOR, 1) for width in widths[1:])
        self.gnn = MPGNN(widths[0], rounds=rounds, message="linear", log_attention=True)
        self.descriptors = 1 + sum(stride >= 8 for stride in strides)

    def forward(self, image: Tensor, levels: Sequence[Tensor]) -> Decoded:
        cells, *coarse = self.decode(image, levels)
        return Decoded(cells, self.embedding(coarse))

    def embedding(self, coarse: Sequence[Tensor]) -> Tensor:
        return sum_at(coarse[0].shape[2:], [embed(x) for embed, x in zip(self.embed, coarse, strict=True)][::-1])

    def pca_features(self, levels: Sequence[Tensor], size: Sequence[int]) -> list[Tensor]:
        pairs = zip(self.inputs, levels, strict=True)
        return [sum_at(size, [project.sketch(level)]) for project, level in pairs if project.sketch is not None]

    def describe(self, embedding: Tensor, levels: Sequence[Tensor]) -> Tensor:
        """The unit embedding beside the sketches: (1, descriptors * DESCRIPTOR, H / 4, W / 4)."""
        return torch.cat([F.normalize(embedding), *self.pca_features(levels, embedding.shape[2:])], dim=1)


class Ensemble(nn.ModuleList):
    """MPGNNs as published, on the same features. Their affinities are averaged."""

    def __init__(self, channels: int, rounds: int, count: int) -> None:
        super().__init__(MPGNN(channels, rounds=rounds) for _ in range(count))

    def forward(self, graph: Graph, features: Tensor) -> Scores:
        affinities = torch.stack([member(graph, features).affinities for member in self]).mean(0)
        return Scores(affinities.logit(1e-6), features)
