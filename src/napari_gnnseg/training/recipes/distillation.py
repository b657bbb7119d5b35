"""Teaching a small encoder to predict the features of a large one.

Labels give a few hundred images' worth of boundaries. The teacher gives hundreds of numbers at every position,
which keeps the small encoder from forgetting what things are while it learns where they end.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_gnnseg.core.devices import fast_precision
from napari_gnnseg.models.decoder import sum_at
from napari_gnnseg.models.model import Model
from napari_gnnseg.training.recipes.feature_cache import EncodedViews

_FINEST_STRIDE = 16


class Distillation(nn.Module):
    """A linear head from the ``student``'s coarse levels to each of those of the ``teacher``'s encoder."""

    def __init__(self, student: Model, teacher: EncodedViews) -> None:
        super().__init__()
        self.teacher = teacher
        # In a tuple, so that neither model becomes a part of this module.
        self._models = student, teacher.model
        inputs, self._outputs = map(_coarse_channels, self._models)
        self.heads = nn.ModuleList(nn.Conv2d(count, sum(self._outputs), 1) for count in inputs)

    def forward(self, index: int, levels: list[Tensor]) -> Tensor:
        """Return the cosine distance to the teacher's features of view ``index``, given the student's ``levels``."""
        own, taught = map(_coarse, self._models, (levels, self.teacher[index][2]))
        size = own[0].shape[2:]
        with fast_precision(own[0].device):
            predicted = sum_at(size, [head(x) for head, x in zip(self.heads, own, strict=True)]).float()
        pairs = zip(predicted.split(self._outputs, dim=1), taught, strict=True)
        return torch.stack([1 - F.cosine_similarity(guess, sum_at(size, [x])).mean() for guess, x in pairs]).sum()


def _coarse_channels(model: Model) -> list[int]:
    levels = zip(model.encoder.channels, model.encoder.strides, strict=True)
    return [channels for channels, stride in levels if stride >= _FINEST_STRIDE]


def _coarse(model: Model, levels: list[Tensor]) -> list[Tensor]:
    """Return the coarse levels, standardised."""
    return [
        (x - layer.mean[:, None, None]) / layer.spread[:, None, None]
        for x, layer, stride in zip(levels, model.pixels.inputs, model.encoder.strides, strict=True)
        if stride >= _FINEST_STRIDE
    ]
