"""The head for microscopy, which predicts maps at the image's own resolution.

The grid has one node per pixel, because nuclei can be a few pixels wide. A volume has thousands of planes, so a
convolution scores the grid's edges, and message passing starts only on the region graph.
"""

from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from napari_gnnseg.core.blocks import FLAT, Block, Tiling, split
from napari_gnnseg.core.boxes import Box, grown, within
from napari_gnnseg.core.sharing import spread
from napari_gnnseg.models.decoder import Decoder
from napari_gnnseg.models.heads.base import BlockInput, Head, RegionScores
from napari_gnnseg.models.heads.halving import run_in_halves
from napari_gnnseg.models.heads.orthoplanes import average_views, is_layered
from napari_gnnseg.models.heads.predictions import FLOOD_MARGIN, PixelPredictions
from napari_gnnseg.models.layers import convolve, inference
from napari_gnnseg.models.region_net import RegionNet, Regions

DOWN, ACROSS, FOREGROUND, DEPTH, SIZE = range(5)
"""The maps. The first four are logits: of a cut before the next row and the next column, of being in an object, and
of the relative distance from its outline. The last is the logarithm of the objects' diameter over `UNIT_DIAMETER`."""
UNIT_DIAMETER = 16.0
_FOREGROUND_COLUMN = 3


class MapNet(Decoder):
    """A decoder that ends in one convolution for all the maps."""

    def __init__(self, channels: Sequence[int], strides: Sequence[int], widths: Sequence[int]) -> None:
        super().__init__(channels, strides, widths, stride=1, with_pca=[False] * len(strides))
        self.head = nn.Conv2d(widths[0], SIZE + 1, 1)

    def forward(self, image: Tensor, levels: Sequence[Tensor]) -> Tensor:
        """Return the maps, as (N, 5, H, W)."""
        return convolve(self.head, self.decode(image, levels)[0].relu_())


def probabilities(maps: Tensor) -> list[Tensor]:
    """Turn the first four of the ``maps`` (N, C, Y, X) from logits into probabilities, in place, and return them."""
    return spread(Tensor.sigmoid_, maps[:, :SIZE].unbind(1))


class MapHead(Head):
    """Predicts boundaries, foreground and depth in an image, or in a volume's planes."""

    context_hops = 6
    pads_to_encoder_stride = True

    def build_networks(self) -> tuple[nn.Module, nn.Module]:
        config, encoder = self.model.config, self.model.encoder
        pixels = MapNet(encoder.channels, encoder.strides, config.decoder_channels)
        return pixels, RegionNet(0, config.region_channels, config.region_rounds)

    def tiling(self, grid: Sequence[int], anisotropy: float) -> Tiling:
        return split(grid, layered=is_layered(anisotropy))

    def predict(self, given: BlockInput) -> tuple[Block, PixelPredictions]:
        layered, grid = is_layered(given.anisotropy), given.tiling.shape
        # Of the halo, only the part that the watershed needs is kept.
        margins = [min(halo, FLOOD_MARGIN[2 if layered else len(grid)]) for halo in given.tiling.halos]
        kept = Block(given.block.core, grown(given.block.core, margins, grid))
        return kept, self.predict_box(given, within(kept.outer, given.block.outer))

    def predict_box(self, given: BlockInput, wanted: Box) -> PixelPredictions:
        """Return the predictions for the ``wanted`` box of ``given.rgb8``."""

        def draw(planes: np.ndarray, normal: int, batch: slice) -> Sequence[Tensor]:
            (maps,) = run_in_halves(self.draw, planes, stride=1, halo=FLAT[1], strides=(1,))
            return probabilities(maps)

        cut, (inside, depth) = average_views(draw, SIZE, given, wanted, self.model.device)
        rgb8, layered = given.rgb8[wanted], is_layered(given.anisotropy)
        brightness = rgb8[..., 0].astype(np.float32)
        brightness += rgb8[..., 1]
        brightness += rgb8[..., 2]
        brightness /= 384
        # This tells the region network whether it has a flat image (0), a volume (1) or a layered stack (-1).
        kind = np.broadcast_to(np.float32(-1 if layered else len(wanted) - 2), depth.shape)
        foreground = inside if self.model.config.background else None
        appearance = [brightness, kind, depth, kind if foreground is None else foreground]
        return PixelPredictions(cut, appearance, None, depth, foreground, layered)

    def draw(self, planes: np.ndarray) -> list[Tensor]:
        """Return the pixel network's outputs for a batch of planes, on the CPU."""
        with inference(self.model.device):
            return [self.model.draw_maps(planes).cpu()]

    def score_regions(self, regions: Regions) -> RegionScores:
        """Give each node its mean probability of being foreground as its value."""
        return super().score_regions(regions)._replace(values=regions.appearance[:, _FOREGROUND_COLUMN].numpy())
