"""The head for photographs, in which an MPGNN scores the edges of the pixel grid."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from graph_ops import MPGNN, Graph, Grid, Scores, grid_graph
from napari_gnnseg.core.blocks import SCENE, Block, Tiling, split
from napari_gnnseg.core.boxes import shape_of
from napari_gnnseg.core.devices import fast_precision
from napari_gnnseg.core.sharing import spread, taking_turns, without_openmp
from napari_gnnseg.models.config import HEADS
from napari_gnnseg.models.decoder import DESCRIPTOR, Decoder
from napari_gnnseg.models.heads.base import BlockInput, Head, Networks
from napari_gnnseg.models.heads.halving import run_in_halves
from napari_gnnseg.models.heads.predictions import PixelPredictions
from napari_gnnseg.models.layers import convolve, inference, sum_at
from napari_gnnseg.models.region_net import RegionNet

STRIDE = HEADS["gnn"].stride
"""A node of the pixel grid covers this many pixels per axis at the model's scale."""
_ROWS_PER_HALO = 20


class Decoded(NamedTuple):
    """The output of a `PixelNet`."""

    node_features: Tensor
    """(1, C, H / 2, W / 2): the node features of the pixel MPGNN."""
    embedding: Tensor
    """(1, DESCRIPTOR, H / 4, W / 4): close in angle for pixels of one object, however far apart."""


class PixelNet(Decoder):
    """Gives each grid node an embedding, and features from which an MPGNN scores the pixel grid."""

    def __init__(self, channels: Sequence[int], strides: Sequence[int], widths: Sequence[int], rounds: int) -> None:
        super().__init__(channels, strides, widths, stride=STRIDE, with_pca=[stride >= 8 for stride in strides])
        self.embed: Any = nn.ModuleList(nn.Conv2d(width, DESCRIPTOR, 1) for width in widths[1:])
        self.gnn: nn.Module = MPGNN.published(widths[0], rounds=rounds, message="linear", log_attention=True)
        self.descriptors = 1 + sum(stride >= 8 for stride in strides)

    def forward(self, image: Tensor, levels: Sequence[Tensor]) -> Decoded:
        features, *coarse = self.decode(image, levels)
        return Decoded(features, self.embedding(coarse))

    def embedding(self, coarse: Sequence[Tensor]) -> Tensor:
        """Return the embedding, from the decoder's coarse levels."""
        return sum_at(
            coarse[0].shape[2:], [convolve(embed, x) for embed, x in zip(self.embed, coarse, strict=True)][::-1]
        )

    def pca_features(self, levels: Sequence[Tensor], size: Sequence[int]) -> list[Tensor]:
        """Return the principal components of the encoder's coarse levels, resized to ``size``."""
        pairs = zip(self.inputs, levels, strict=True)
        return [
            sum_at(size, [convolve(project.sketch, level)]) for project, level in pairs if project.sketch is not None
        ]

    def describe(self, embedding: Tensor, levels: Sequence[Tensor]) -> Tensor:
        """Return the unit embedding and the PCA features, as (1, descriptors * DESCRIPTOR, H / 4, W / 4)."""
        return torch.cat([F.normalize(embedding), *self.pca_features(levels, embedding.shape[2:])], dim=1)


class Ensemble(nn.ModuleList):
    """MPGNNs as published, on the same features. Their affinities are averaged."""

    def __init__(self, channels: int, rounds: int, count: int) -> None:
        super().__init__(MPGNN.published(channels, rounds=rounds) for _ in range(count))

    def forward(self, graph: Graph, features: Tensor) -> Scores:
        affinities = torch.stack([member(graph, features).affinities for member in self]).mean(0)
        return Scores(affinities.logit(1e-6), features)


class PixelHead(Head):
    """Predicts boundaries and descriptors in a flat image."""

    context_hops = 20
    max_grid_nodes = 1 << 23
    takes_levels = True

    def build_networks(self) -> tuple[nn.Module, nn.Module]:
        config, encoder = self.model.config, self.model.encoder
        pixels = PixelNet(encoder.channels, encoder.strides, config.decoder_channels, config.pixel_rounds)
        if config.betas:
            pixels.gnn = Ensemble(config.decoder_channels[0], config.pixel_rounds, len(config.betas))
        return pixels, RegionNet(pixels.descriptors, config.region_channels, config.region_rounds)

    def tiling(self, grid: Sequence[int], anisotropy: float) -> Tiling:
        return split(grid, scene=True)

    def predict(self, given: BlockInput) -> tuple[Block, PixelPredictions]:
        given.tick()
        whole = given.rgb8[None]

        def run(images: np.ndarray) -> list[Tensor]:
            levels = given.levels if images is whole else None
            found = run_pixel_stage(
                self.model, images[0], graph_of=grid_graph if given.explicit else Grid, levels=levels
            )
            assert found.descriptors is not None
            maps = found.cut, np.stack(found.appearance), np.moveaxis(found.descriptors, 2, 0)
            return [torch.from_numpy(one)[None] for one in maps]

        maps = run_in_halves(run, whole, stride=STRIDE, halo=SCENE[1], strides=(1, 1, 2))
        cut, appearance, descriptors = (one[0].numpy() for one in maps)
        return given.block, PixelPredictions(cut, list(appearance), np.moveaxis(descriptors, 0, 2))


def run_pixel_stage(
    model: Networks,
    rgb8: np.ndarray,
    *,
    graph_of: Callable[[tuple[int, ...]], Graph] = Grid,
    levels: list[Tensor] | None = None,
) -> PixelPredictions:
    """Score the graph that ``graph_of`` makes of an image's grid. The encoder runs unless ``levels`` are given."""
    shape = tuple(side // STRIDE for side in rgb8.shape[:2])
    with taking_turns(model.device), torch.inference_mode():
        image = model.prepare(rgb8)
        if levels is None:
            # An encoder that is built of torch's own layers needs torch's threads.
            with (inference if getattr(model.encoder, "suits_kernels", False) else fast_precision)(model.device):
                levels = model.encoder(image)
        with inference(model.device):
            features, embedding = model.pixels(image, levels)
            descriptors = model.pixels.describe(embedding, levels)
        with without_openmp():
            cut = _cut_in_strips(model, graph_of, features, shape)
            described = descriptors[0].permute(1, 2, 0).float().cpu().numpy()
    colours = cv2.cvtColor(cv2.resize(rgb8, shape[::-1], interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2Lab)
    return PixelPredictions(cut, colour_maps(colours), described)


def _cut_in_strips(
    model: Networks, graph_of: Callable[[tuple[int, ...]], Graph], features: Tensor, shape: tuple[int, ...]
) -> np.ndarray:
    """Return the `cut_planes` of a grid. On a CPU, the cores take strips of a `Grid`, which stay in their caches."""
    if model.device.type != "cpu" or graph_of is not Grid:
        return cut_planes(model, graph_of(shape), features, shape)
    # A round carries a message one node further, and an edge needs the node at its far end too.
    halo = model.config.pixel_rounds + 1
    rows = math.ceil(shape[0] / max(shape[0] // (_ROWS_PER_HALO * halo), 1))

    @torch.inference_mode()
    def score(strip: Block) -> np.ndarray:
        own = shape_of(strip.outer)
        return cut_planes(model, graph_of(own), features[:, :, strip.outer[0]], own)[:, *strip.inner]

    return np.concatenate(spread(score, Tiling(shape, (rows, shape[1]), (halo, 0))), axis=1)


def cut_planes(model: Networks, graph: Graph, features: Tensor, shape: tuple[int, ...]) -> np.ndarray:
    """Run the pixel MPGNN, and return its cut probabilities as (2, *shape)."""
    return cut_of_logits(model.score_nodes(graph, features, shape)[-1], shape)


def cut_of_logits(affinities: Tensor, shape: tuple[int, ...]) -> np.ndarray:
    """Turn the affinity logits of a grid's edges into cut probabilities (2, *shape)."""
    down, across = Grid(shape).by_offset((-affinities).sigmoid().cpu())
    return torch.stack([F.pad(down, (0, 0, 0, 1)), F.pad(across, (0, 1))]).numpy()


def colour_maps(colours: np.ndarray) -> list[np.ndarray]:
    """Return four appearance maps of an image in 8-bit Lab: its scaled channels, and its local contrast."""
    lab = (colours - np.float32(128)) / np.array([64, 24, 24], np.float32)
    return [*np.moveaxis(lab, 2, 0), np.abs(cv2.Laplacian(lab[..., 0], -1))]
