"""The learned spectral filter, which redraws the outlines of an object from the evidence on each pixel."""

from collections.abc import Sequence
from functools import cache, partial
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from graph_ops import spectral_vote
from napari_gnnseg.core.options import WEIGHTS
from napari_gnnseg.models.store import TENSORS, fill_weights, write_weights

BASIC_CHANNELS, ALL_CHANNELS = 6, 18
"""How many channels of evidence there are on any object, and on a large one in a flat movie."""
# The network takes about so many pixels at a time, which fit in a processor's cache.
_PIXELS = 1 << 16
# Over time, Z, Y and X. Planes do not mix, because the distance between them is not known.
_KERNEL = (3, 1, 5, 5)


class Verdict(NamedTuple):
    """What the filter says of each pixel. It is on the object if ``evidence + trust * (2 * mask - 1)`` is above 0."""

    evidence: Tensor
    """(T, Z, Y, X), from -1 to 1."""
    trust: Tensor
    """(T, Z, Y, X), from 0 to a little over 1."""


class LearnedFilter(nn.Module):
    """A U-Net draws the unary and pairwise channels and the trust of each plane, and `spectral_vote` joins them."""

    def __init__(
        self,
        channels: int,
        widths: Sequence[int],
        *,
        affinities: int,
        iterations: int,
        extra_trust: float = 0.0,
    ) -> None:
        super().__init__()
        self.widths, self.iterations = list(widths), iterations
        self.extra_trust = extra_trust
        """It is added to the trust after training. Real masks do not err quite as made-up ones."""
        self.context = nn.Sequential(nn.Linear(2 * channels + 2, 32), nn.ReLU(), nn.Linear(32, sum(widths)))
        self.stem = nn.Conv2d(channels, widths[0], 1)
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 3, padding=1) for fine, coarse in pairwise(widths))
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.up = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for width in widths[1:])
        self.last = nn.Conv2d(widths[0], 8, 3, padding=1)
        self.out = nn.Conv2d(8, 2 + affinities, 1)
        self.power = nn.Parameter(torch.full((), -1.0))
        """The logit of the filter's exponent ``p``."""

    def forward(self, evidence: Tensor, summary: Tensor) -> Verdict:
        """Judge ``evidence`` (T, Z, C, Y, X). Its ``summary`` (Z, 2 C + 2) describes the whole window."""
        length, depth, _, *plane = evidence.shape
        context = self.context(summary).expand(length, depth, -1).flatten(0, 1)
        count = len(context) if self.training else _PIXELS // (plane[0] * plane[1]) + 1
        parts = map(self._draw, evidence.flatten(0, 1).split(count), context.split(count))
        maps = torch.cat(list(parts)).unflatten(0, (length, depth)).movedim(2, 0).sigmoid_()
        trust, shares, pairwise = maps[0], 0.002 + 0.996 * maps[1], maps[2:]
        if self.iterations:
            vote = partial(spectral_vote, p=self.power.sigmoid(), alpha=1, iterations=self.iterations)
            if self.training or shares.numel() < 2 * _PIXELS:
                # As one frame, with time as an axis of space, so that a small object takes few calls.
                shares = vote(shares[None], pairwise[None], kernel=(1, *_KERNEL))[0]
            else:
                shares = vote(shares, pairwise.transpose(0, 1), kernel=_KERNEL)
        return Verdict(2 * shares - 1, 1.5 * trust + (0 if self.training else self.extra_trust))

    def _draw(self, planes: Tensor, context: Tensor) -> Tensor:
        """Return the logits of the trust, and of the unary and pairwise channels, of ``planes`` (N, C, Y, X)."""
        biases = context[..., None, None].split(self.widths, 1)
        levels = [self.stem(planes.to(torch.float32, memory_format=torch.channels_last)).add_(biases[0]).relu_()]
        for down, bias in zip(self.down, biases[1:], strict=True):
            levels.append(down(F.avg_pool2d(levels[-1], 2, ceil_mode=True)).add_(bias).relu_())
        x = levels.pop()
        for up, narrow, level in reversed(list(zip(self.up, self.narrow, levels, strict=True))):
            coarse = F.interpolate(narrow(up(x).relu_() + x), scale_factor=2.0)
            x = level + coarse[..., : level.shape[2], : level.shape[3]]
        return self.out(self.last(x).relu_()).contiguous()


class Refiner(nn.Module):
    """One filter for large objects in a flat movie, and a much quicker one for all others."""

    def __init__(self) -> None:
        super().__init__()
        self.large = LearnedFilter(ALL_CHANNELS, (16, 16, 32, 40), affinities=2, iterations=2)
        self.small = LearnedFilter(BASIC_CHANNELS, (8, 8, 16), affinities=1, iterations=1, extra_trust=0.14)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the weights into ``folder``."""
        write_weights(Path(folder), self.state_dict())


@cache
def load_refiner(device: torch.device, folder: Path = WEIGHTS / "refiner") -> Refiner:
    """Return the bundled refiner, or the one in ``folder``."""
    with torch.device("meta"):
        refiner = Refiner()
    fill_weights(refiner, load_file(folder / TENSORS))
    return refiner.to(device).eval()
