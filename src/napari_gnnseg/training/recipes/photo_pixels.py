"""Training the pixel stage of a photo model from scratch."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from napari_gnnseg.training.loop import Run, fit
from napari_gnnseg.training.pixels import pixel_losses
from napari_gnnseg.training.recipes.distillation import Distillation
from napari_gnnseg.training.recipes.feature_cache import STATISTICS_IMAGES, EncodedViews, fit_statistics


def train_pixels(views: EncodedViews, teacher: EncodedViews | None, run: Run, frozen_stages: int | None) -> None:
    """Fit the decoder, the pixel MPGNN and the encoder's stages after the first ``frozen_stages``.

    A step has two views. With a ``teacher``, which has the same views under its own encoder, the first of them
    is one that the teacher has cached.
    """
    model = views.model
    fit_statistics(model, _first_levels(views), pca=False)
    stage = nn.ModuleList([model.encoder, model.pixels])
    distillation = None
    if teacher is not None:
        fit_statistics(teacher.model, _first_levels(teacher), pca=False)
        distillation = Distillation(model, teacher).to(model.device)
        stage.append(distillation)

    def loss_at(step: int, rng: np.random.Generator) -> Tensor:
        with parametrize.cached():
            if distillation is None:
                batch = [views[2 * step], views[2 * step + 1]]
            else:
                cached = distillation.teacher.cached
                batch = [views[step % cached], views[cached + step]]
            losses = [pixel_losses(model, view.truths, image, levels, rng) for view, image, levels in batch]
            loss = torch.stack(losses).sum(1).mean()
        return loss if distillation is None else loss + distillation(step, batch[0][2])

    with _fine_tuning(model.encoder, frozen_stages) as tuned:
        groups = [
            {"params": [p for p in stage[1:].parameters() if p.requires_grad], "lr": 2e-3, "weight_decay": 0.05},
            # This rate is relative to each filter's size.
            {"params": tuned, "lr": 4e-3, "weight_decay": 0.0},
        ]
        fit(stage, groups, loss_at, run, stage="pixels")
    fit_statistics(model, _first_levels(views), moments=False)


def _first_levels(views: EncodedViews) -> Iterator[list[Tensor]]:
    return (views[index][2] for index in range(min(STATISTICS_IMAGES, views.per_pass)))


class _RelativeWeight(nn.Module):
    """Store each filter relative to its initial size, as folded batch normalisation makes the sizes differ widely."""

    size: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.register_buffer("size", weight.detach().square().mean((1, 2, 3), keepdim=True).sqrt() + 1e-12)

    def forward(self, relative: Tensor) -> Tensor:
        return relative * self.size

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight / self.size


@contextmanager
def _fine_tuning(encoder: nn.Module, frozen_stages: int | None) -> Iterator[list[nn.Parameter]]:
    """Yield the parameters of all but the first ``frozen_stages`` stages, scaled so that one rate suits them all."""
    encoder.requires_grad_(False)
    free = nn.ModuleList(
        [] if frozen_stages is None else list(encoder.get_submodule("stages").children())[frozen_stages:]
    )
    # Depthwise filters stay as they are: on a CPU their gradient takes longer than all the rest of a step.
    convolutions = [layer for layer in free.modules() if isinstance(layer, nn.Conv2d) and layer.groups == 1]
    for layer in convolutions:
        parametrize.register_parametrization(layer.requires_grad_(), "weight", _RelativeWeight(layer.weight))
    try:
        yield [parameter for parameter in free.parameters() if parameter.requires_grad]
    finally:
        for layer in convolutions:
            parametrize.remove_parametrizations(layer, "weight")
