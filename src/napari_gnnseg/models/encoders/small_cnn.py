"""The small encoder of `membranes`."""

from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from napari_gnnseg.models.decoder import ConvBlock
from napari_gnnseg.models.layers import convolve


class SmallCNN(nn.Module):
    """Plain residual convolutions, which a CPU runs and trains several times faster than depthwise ones."""

    channels = (32, 64, 96)
    strides = (2, 4, 8)

    def __init__(self) -> None:
        super().__init__()
        self.stages: Any = nn.ModuleList(
            nn.Sequential(nn.Conv2d(thin, wide, 4, 2, 1), ConvBlock(wide))
            for thin, wide in pairwise((3, *self.channels))
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        return [x := block(convolve(halve, x)) for halve, block in self.stages]
