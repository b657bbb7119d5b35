"""The pixel stage for microscopy: a small encoder, and a head that draws maps at the picture's own resolution.

Nuclei can be a few pixels wide, and a volume has thousands of planes. So here a cell is one pixel, and the edges
are scored by a convolution; message passing starts on the region graph.
"""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from napari_gnnseg.models.decoder import ConvBlock, Decoder

DOWN, ACROSS, FOREGROUND, DEPTH, SIZE = range(5)
"""The maps. Logits of: a cut before the next cell along each axis; being in an object; and the distance from its
outline, as a share of the greatest. Last, the logarithm of the objects' usual diameter over `UNIT_DIAMETER`."""
UNIT_DIAMETER = 16.0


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


class MapNet(Decoder):
    descriptors = 0

    def __init__(self, channels: Sequence[int], strides: Sequence[int], widths: Sequence[int]) -> None:
        super().__init__(channels, strides, widths, stride=1, with_pca=[False] * len(strides))
        self.head = nn.Conv2d(widths[0], SIZE + 1, 1)

    def forward(self, image: Tensor, levels: Sequence[Tensor]) -> Tensor:
        """The maps, as (N, 5, H, W)."""
        return self.head(self.decode(image, levels)[0].relu_())
