"""The head for movies, with one stream for appearance and one for motion that attends over it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_gnnseg.models.decoder import ConvBlock, sum_at
from napari_gnnseg.models.heads.pixel_net import PixelHead, PixelNet
from napari_gnnseg.models.region_net import RegionNet

MOTION = 24
"""The number of input maps of the motion stream."""
_HEADS, _LAYERS = 2, 2


class DecodedFrame(NamedTuple):
    """The output of a `VideoNet`."""

    node_features: Tensor
    embedding: Tensor
    moving: Tensor
    """(N, 1, H / 2, W / 2): the logit of being on an object that moves."""
    coarse: list[Tensor]
    """Features that training supervises too: the motion stream's last, and the decoder's at strides 8 and 16."""


class VideoNet(PixelNet):
    """The encoder's features enter through `keep`, which is linear, so they can be carried between frames after it."""

    def __init__(self, channels: Sequence[int], strides: Sequence[int], widths: Sequence[int], rounds: int) -> None:
        super().__init__(channels, strides, widths, rounds)
        thin = [MOTION, *(width // 2 for width in widths[1:])]
        self.motion = nn.ModuleList(nn.Sequential(nn.Conv2d(a, b, 4, 2, 1), ConvBlock(b)) for a, b in pairwise(thin))
        self.mix = nn.ModuleList(nn.Conv2d(a, 2 * b, 1) for a, b in zip(thin[1:], widths[1:], strict=True))
        self.fine_motion = nn.Conv2d(MOTION, widths[0], 1)
        # Between key frames, only this shows the middle of the decoder the frame itself.
        self.glance = nn.Sequential(nn.Conv2d(3, widths[1], 6, 4, 1), ConvBlock(widths[1]))
        self.attend = nn.ModuleList(_Attention(widths[-1], thin[-1]) for _ in range(_LAYERS))
        self.moving = nn.Conv2d(widths[0], 1, 1)

    def keep(self, levels: Sequence[Tensor]) -> list[Tensor]:
        """Return the appearance stream of a key frame, at strides 4, 8 and 16."""
        found = self.project(levels)[1:]
        return [sum_at([side >> depth for side in levels[0].shape[2:]], maps) for depth, maps in enumerate(found)]

    def key_frame_features(self, levels: Sequence[Tensor]) -> Tensor:
        """Return the PCA features of a key frame, at stride 8."""
        return torch.cat(self.pca_features(levels, levels[1].shape[2:]), dim=1)

    def watch(self, image: Tensor, appearance: Sequence[Tensor], motion: Tensor) -> DecodedFrame:
        """Decode a frame from its pixels, its appearance stream and its motion maps."""
        arriving = [[self.fine_motion(motion)]]
        for stage, mix, appears in zip(self.motion, self.mix, appearance, strict=True):
            gate, shift = mix((motion := stage(motion)).relu()).chunk(2, dim=1)
            arriving.append([torch.addcmul(shift, appears, 1 + gate.tanh())])
        arriving[1].append(self.glance(image))
        for layer in self.attend:
            arriving[-1][0] = layer(arriving[-1][0], appearance[-1], motion)
        features, *coarse = self.merge(image, arriving)
        return DecodedFrame(features, self.embedding(coarse), self.moving(features.relu()), [motion, *coarse[1:]])


class VideoHead(PixelHead):
    """Builds the networks for movies. `napari_gnnseg.video` runs them, because they take several frames at once."""

    max_grid_nodes = 1 << 28
    takes_levels = False

    def build_networks(self) -> tuple[nn.Module, nn.Module]:
        config, encoder = self.model.config, self.model.encoder
        pixels = VideoNet(encoder.channels, encoder.strides, config.decoder_channels, config.pixel_rounds)
        return pixels, RegionNet(pixels.descriptors, config.region_channels, config.region_rounds, movie=True)


class _Attention(nn.Module):
    """Attention by which each place reads the motion of the places that resemble it."""

    def __init__(self, width: int, motion: int) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(width + motion, width), nn.Linear(width, width)
        self.value, self.out = nn.Linear(width + motion, width), nn.Linear(width, width)
        self.block = ConvBlock(width, dilation=2)

    def forward(self, x: Tensor, appearance: Tensor, motion: Tensor) -> Tensor:
        own, appears, moves = (F.layer_norm(a.flatten(2).mT, a.shape[1:2]) for a in (x, appearance, motion))
        both = torch.cat([own, moves], dim=2)
        query, key, value = (
            a.unflatten(2, (_HEADS, -1)).transpose(1, 2)
            for a in (self.query(both), self.key(appears), self.value(both))
        )
        # Written out, which on a CPU is four times as fast as torch's fused attention at this size.
        weights = (query * query.shape[-1] ** -0.5 @ key.mT).softmax(-1)
        read = self.out((weights @ value).transpose(1, 2).flatten(2))
        return self.block(x + read.mT.unflatten(2, x.shape[2:]))
