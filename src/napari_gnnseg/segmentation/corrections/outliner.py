"""A small U-Net that outlines the object under a click, from the image, the model's maps and the objects around it.

It sees one square section of `SIDE` pixels, with the click in the middle.
"""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from napari_gnnseg.core.options import WEIGHTS
from napari_gnnseg.core.threads import using_torch_cores
from napari_gnnseg.models.store import TENSORS, write_weights

SIDE = 64
FIELD = 3.2
"""A section's side, in diameters of the object that is expected."""
CHANNELS = 9
_WIDTHS = (16, 32, 56, 72)


class Section(NamedTuple):
    """The part of a square section that lies within the image. All arrays but ``picture`` have two axes."""

    picture: np.ndarray
    boundaries: np.ndarray
    depths: np.ndarray
    segments: np.ndarray
    taken: np.ndarray
    """The pixels that belong to other objects."""
    stroke: np.ndarray
    margins: Sequence[Sequence[int]]
    """For each axis, how far the square reaches beyond the image, before it and after it."""

    def maps(self) -> np.ndarray:
        """Return the network's input in 8 bits, as (SIDE, SIDE, CHANNELS)."""
        under = self.segments[self.stroke]
        under = np.unique(under[under >= 0])
        own = self.segments == under[0] if len(under) == 1 else np.isin(self.segments, under)
        masks = [mask.view(np.uint8) * np.uint8(255) for mask in (self.segments >= 0, own, self.taken, self.stroke)]
        found = np.empty((SIDE, SIDE, CHANNELS), np.uint8)
        found[..., :3] = self.squared(self.picture, None).reshape(SIDE, SIDE, -1)
        found[..., 3:7] = self.squared(cv2.merge([self.boundaries, self.depths, *masks[:2]]), 0)
        found[..., 7] = self.squared(masks[2], 255)
        found[..., 8] = 0
        places = (np.argwhere(self.stroke) + [before for before, _ in self.margins] + 0.5) * SIDE / self._sides
        found[*places.astype(int).T, 8] = 255
        return found

    def squared(self, values: np.ndarray, outside: int | None) -> np.ndarray:
        """Pad ``values`` with ``outside``, or else with their edge, and resize them to the network's square."""
        (top, bottom), (left, right) = self.margins
        border = cv2.BORDER_REPLICATE if outside is None else cv2.BORDER_CONSTANT
        padded = cv2.copyMakeBorder(values, top, bottom, left, right, border, value=outside or 0)
        return cv2.resize(padded, (SIDE, SIDE), interpolation=cv2.INTER_AREA if min(self._sides) > 1.5 * SIDE else 1)

    def restored(self, square: np.ndarray) -> np.ndarray:
        """Undo `squared`."""
        (top, _), (left, _) = self.margins
        height, width = self.taken.shape
        return cv2.resize(square, self._sides[::-1])[top : top + height, left : left + width]

    @property
    def _sides(self) -> tuple[int, ...]:
        return tuple(int(size + sum(margin)) for size, margin in zip(self.taken.shape, self.margins, strict=True))


def _convolution(before: int, after: int, stride: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(before, after, 2 + stride, stride, 1, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(after), nn.ReLU(inplace=True))


class Outliner(nn.Module):
    """Gives each pixel of a section its logit of being in the clicked object."""

    def __init__(self) -> None:
        super().__init__()
        steps = pairwise((CHANNELS, *_WIDTHS))
        self.down = nn.ModuleList(nn.Sequential(_convolution(a, b, 2), _convolution(b, b)) for a, b in steps)
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(_WIDTHS))
        self.up = nn.ModuleList(_convolution(width, width) for width in _WIDTHS[:-1])
        self.logits = nn.Conv2d(_WIDTHS[0], 1, 1)

    def forward(self, maps: Tensor) -> Tensor:
        """Turn the `Section.maps` of a batch into logits (N, SIDE, SIDE)."""
        x = maps.float() / 128
        picture, middle = x[..., :3], x[:, SIDE // 4 : -SIDE // 4, SIDE // 4 : -SIDE // 4, :3]
        # Missed objects are often faint, so the contrast is that around the click.
        mean = middle.mean((1, 2), keepdim=True)
        spread = (middle - mean).square().mean((1, 2, 3), keepdim=True).sqrt()
        x[..., :3] = ((picture - mean) / (spread + 0.02)).clamp(-4, 4)
        x[..., -1] *= 3
        x, levels = x.permute(0, 3, 1, 2), []
        for block in self.down:
            levels.append(x := block(x))
        for depth in reversed(range(len(self.up))):
            x = self.up[depth](levels[depth] + F.interpolate(self.narrow[depth](x), scale_factor=2))
        return F.interpolate(self.logits(x), scale_factor=2, mode="bilinear")[:, 0]

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the weights into ``folder``."""
        write_weights(Path(folder), self.state_dict())


@cache
def bundled_outliner() -> Outliner:
    """Load the shipped network."""
    with torch.random.fork_rng(devices=[]):
        network = Outliner()
    network.load_state_dict(load_file(WEIGHTS / "outliner" / TENSORS))
    return network.eval().to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def outline(sections: Sequence[Section]) -> list[np.ndarray]:
    """Return the logits of each section, in its own shape."""
    maps = torch.from_numpy(np.stack([section.maps() for section in sections]))
    # The layers are tiny, so on a busy machine several threads would spend their time waiting for each other.
    with using_torch_cores(1), torch.inference_mode():
        logits = torch.cat([bundled_outliner()(batch) for batch in maps.split(16)]).numpy()
    return [section.restored(square) for section, square in zip(sections, logits, strict=True)]
