"""A small network that says what a view of an image shows, and how large the objects in it are."""

from functools import cache
from os import PathLike
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from napari_gnnseg.core.options import WEIGHTS
from napari_gnnseg.models.encoders.resnet import ResNet18
from napari_gnnseg.models.store import TENSORS, fill_weights, write_weights

SUBJECTS = ("nuclei", "cells", "membranes", "photo")
"""The classes, each under the name of the model that suits it."""
VIEW_SIDE = 128
SMALLEST, BINS_PER_OCTAVE, SIZE_BINS = 3.0, 2, 12
"""The diameters are binned from 3 to 136 pixels. The first and last bins take all that lies beyond them."""
_HIDDEN = 128


class Classifier(nn.Module):
    """ResNet-18's first stages, pooled over the view, and a small MLP."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = ResNet18()
        pooled = 2 * sum(self.encoder.channels[-2:])
        self.head = nn.Sequential(
            nn.LayerNorm(pooled), nn.Linear(pooled, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, len(SUBJECTS) + SIZE_BINS)
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the weights into ``folder``."""
        write_weights(Path(folder), self.state_dict())

    def forward(self, views: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits of the `SUBJECTS` and of the size bins, for uint8 RGB ``views`` (N, Y, X, 3)."""
        levels = self.encoder((views.permute(0, 3, 1, 2) - 115.0) / 58)[-2:]
        pooled = [pool for level in levels for pool in (level.mean((2, 3)), level.amax((2, 3)) / 4)]
        logits = self.head(torch.cat(pooled, dim=1)).float()
        return logits[:, : len(SUBJECTS)], logits[:, len(SUBJECTS) :]


@cache
def load_classifier(device: torch.device) -> Classifier:
    """Return the bundled classifier on ``device``."""
    with torch.device("meta"):
        classifier = Classifier()
    fill_weights(classifier, load_file(WEIGHTS / "classifier" / TENSORS))
    return classifier.to(device).eval()


def size_bin(diameter: Tensor) -> Tensor:
    """Return the place of a ``diameter`` in pixels among the size bins, as a real number."""
    return (BINS_PER_OCTAVE * (diameter / SMALLEST).log2()).clamp(0, SIZE_BINS - 1)
