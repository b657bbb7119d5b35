"""The small encoder of `membranes`."""

from itertools import pairwise

from torch import Tensor, nn

from napari_gnnseg.models.decoder import ConvBlock


class SmallCNN(nn.Module):
    """Plain residual convolutions, which a CPU runs and trains several times faster than depthwise ones."""

    channels = (32, 64, 96)
    strides = (2, 4, 8)

    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Conv2d(thin, wide, 4, 2, 1), ConvBlock(wide))
            for thin, wide in pairwise((3, *self.channels))
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        return [x := stage(x) for stage in self.stages]
