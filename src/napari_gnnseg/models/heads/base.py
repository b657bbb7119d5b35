"""The interface between the pipeline and a model's head.

To add a head, subclass `Head` in a module of this package and add an entry to `napari_gnnseg.models.config.HEADS`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from graph_ops import Graph
from napari_gnnseg.core.blocks import Block, Tiling
from napari_gnnseg.models.config import Config
from napari_gnnseg.models.heads.objects import are_large_and_certain
from napari_gnnseg.models.heads.predictions import PixelPredictions
from napari_gnnseg.models.region_net import RegionFeatures, Regions, region_features


class Networks(Protocol):
    """The parts of a `Model` that a head uses."""

    config: Config
    encoder: Any
    pixels: Any
    regions: Any

    @property
    def device(self) -> torch.device: ...
    def prepare(self, images: np.ndarray) -> Tensor: ...
    def draw_maps(self, images: np.ndarray) -> Tensor: ...
    def score_nodes(self, graph: Graph, features: Tensor, shape: tuple[int, ...]) -> Tensor: ...


class BlockInput(NamedTuple):
    """One block of a normalised image, as a head gets it."""

    block: Block
    rgb8: np.ndarray
    """The block with its halo, at the model's scale."""
    tiling: Tiling
    anisotropy: float
    """The distance between the planes of a volume, in widths of a node."""
    tick: Callable[[], None]
    """Must be called now and then. It raises if the work is cancelled."""
    explicit: bool = False
    """Whether a pixel MPGNN runs on an explicit graph, and not on the implicit grid."""
    levels: list[Tensor] | None = None
    """The encoder's features, if they are known already."""


class RegionScores(NamedTuple):
    """What the region network says about a region graph."""

    features: RegionFeatures
    """The base and lifted edges, with their weights."""
    probability: Tensor
    """The probability that each of those edges is cut."""
    values: np.ndarray
    """One number for each node, for `Head.are_objects`."""


class Head(ABC):
    """Builds a model's pixel and region networks, and runs them. It keeps no state besides the model."""

    context_hops: int
    """The margin with which a block of the region graph is scored: more than the longest lifted edge and the rounds."""
    max_grid_nodes = 1 << 28
    """The largest pixel grid that the method "regions" takes in memory."""
    pads_to_encoder_stride = False
    """Whether an image's sides need only be multiples of the encoder's largest stride."""
    takes_levels = False
    """Whether `predict` uses `BlockInput.levels`, so that several images can be encoded in one batch."""

    are_objects = staticmethod(are_large_and_certain)
    """Says which segments are objects, in a model with a background. An override must be a static method.

    In a streamed run a node may stand for several superpixels, and its value is then their size-weighted mean.
    """

    def __init__(self, model: Networks) -> None:
        self.model = model

    @abstractmethod
    def build_networks(self) -> tuple[nn.Module, nn.Module]:
        """Return a new pixel network and region network for the model's config and encoder."""

    @abstractmethod
    def tiling(self, grid: Sequence[int], anisotropy: float) -> Tiling:
        """Divide a pixel grid into the blocks that `predict` takes."""

    @abstractmethod
    def predict(self, given: BlockInput) -> tuple[Block, PixelPredictions]:
        """Return the predictions for a block, and the block that they cover, which may have a smaller halo."""

    def region_features(self, regions: Regions) -> RegionFeatures:
        """Choose the lifted edges, and compute the region network's input."""
        return region_features(regions)

    def score_regions(self, regions: Regions) -> RegionScores:
        """Run the region network on a region graph, which may have no edges or no nodes."""
        features = self.region_features(regions)
        with torch.inference_mode():
            probability = (-self.model.regions(features)[-1]).sigmoid().cpu() if features.base_count else torch.zeros(0)
        return RegionScores(features, probability, np.ones(len(regions.sizes), np.float32))
