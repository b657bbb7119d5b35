"""The top-down decoder that every model has between its encoder and its heads."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from napari_gnnseg.models.dropout import Dropout
from napari_gnnseg.models.layers import convolve, project, sum_at

DESCRIPTOR = 32
"""Channels of the learned embedding, and of the principal components of each level of the encoder."""


class Decoder(nn.Module):
    """A top-down decoder whose finest level has one node for every ``stride`` pixels along each axis."""

    def __init__(
        self,
        channels: Sequence[int],
        strides: Sequence[int],
        widths: Sequence[int],
        *,
        stride: int,
        with_pca: Sequence[bool],
    ) -> None:
        super().__init__()
        self.stride = stride
        # Index into `widths`. A level coarser than the decoder's coarsest joins that one.
        self.depths = [min((own // stride).bit_length() - 1, len(widths) - 1) for own in strides]
        self.inputs: Any = nn.ModuleList(
            _Input(count, widths[depth], with_pca=pca)
            for count, pca, depth in zip(channels, with_pca, self.depths, strict=True)
        )
        self.colours = nn.Conv2d(3, widths[0], stride + 2, stride, 1)
        self.narrow: Any = nn.ModuleList(nn.Conv2d(wide, thin, 1) for thin, wide in pairwise(widths))
        self.blocks: Any = nn.ModuleList(ConvBlock(width) for width in widths)
        self.context = ConvBlock(widths[-1], dilation=3)

    def decode(self, image: Tensor, levels: Sequence[Tensor]) -> list[Tensor]:
        """Return the features at each depth, finest first."""
        return self.merge(image, self.project(levels))

    def project(self, levels: Sequence[Tensor]) -> list[list[Tensor]]:
        """Project the encoder's levels to the decoder's widths, and group them by the depth at which they enter."""
        arriving: list[list[Tensor]] = [[] for _ in self.blocks]
        for projection, level, depth in zip(self.inputs, levels, self.depths, strict=True):
            arriving[depth].append(projection(level))
        return arriving

    def merge(self, image: Tensor, arriving: list[list[Tensor]]) -> list[Tensor]:
        """Merge the projected levels from coarse to fine. Return the features at each depth, finest first."""
        arriving[0].insert(0, convolve(self.colours, image))
        found = []
        for depth in reversed(range(len(arriving))):
            x = self.blocks[depth](sum_at([side // self.stride >> depth for side in image.shape[2:]], arriving[depth]))
            if depth == len(arriving) - 1:
                x = self.context(x)
            if depth:
                arriving[depth - 1].append(convolve(self.narrow[depth - 1], x))
            found.append(x)
        return found[::-1]


class _Input(nn.Module):
    """Standardises one level of the encoder and projects it to the decoder's width."""

    mean: Tensor
    spread: Tensor

    def __init__(self, channels: int, width: int, *, with_pca: bool) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("spread", torch.ones(channels))
        self.project = nn.Conv2d(channels, width, 1)
        self.dropout = Dropout(0.15 if with_pca else 0.0)
        # The level's principal components. No label shaped them, so they are as good on new images as on the
        # training images, which the embedding is not.
        self.sketch = nn.Conv2d(channels, DESCRIPTOR, 1).requires_grad_(False) if with_pca else None

    def forward(self, x: Tensor) -> Tensor:
        # Standardising the weights, not the much larger input, gives the same result.
        weight = self.dropout(self.project.weight.transpose(0, 1)[None, ..., 0])[0, ..., 0].T / self.spread
        bias = self.project.bias - (weight * self.mean).sum(1)
        return project(x, weight, bias)

    @torch.no_grad()
    def fit_moments(self, samples: Tensor) -> None:
        """Standardise by ``samples`` (n, channels) of this level."""
        self.mean.copy_(samples.mean(0))
        spread = samples.std(0)
        self.spread.copy_(spread + 0.1 * spread.mean())

    @torch.no_grad()
    def fit_pca(self, samples: Tensor) -> None:
        """Make ``sketch`` project onto the principal components of ``samples``, with a mean squared length of 1."""
        if self.sketch is not None:
            variances, axes = torch.linalg.eigh((samples / self.spread).T.cov().cpu())
            weight = (axes[:, -DESCRIPTOR:] / variances[-DESCRIPTOR:].sum().sqrt()).T.to(samples) / self.spread
            self.sketch.load_state_dict({"weight": weight[..., None, None], "bias": -weight @ samples.mean(0)})


class ConvBlock(nn.Module):
    """Two 3x3 convolutions with a residual connection."""

    def __init__(self, width: int, dilation: int = 1) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation)
        self.second = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x: Tensor, *, relu_after: bool = False) -> Tensor:
        hidden = convolve(self.first, x, relu_before=True, relu_after=True)
        return convolve(self.second, hidden, plus=x, relu_after=relu_after)
