"""Training the pixel stage of `nuclei` and `cells`."""

from functools import partial

import numpy as np
from torch import Tensor, nn

from napari_gnnseg.models.model import Model
from napari_gnnseg.training.batches import Batches
from napari_gnnseg.training.loop import Run, fit, rate_groups
from napari_gnnseg.training.maps import as_arrays, map_loss
from napari_gnnseg.training.object_crops import ObjectCrops


def train_object_maps(model: Model, crops: ObjectCrops, run: Run, batch: int) -> None:
    """Fit the decoder, and more gently the pretrained encoder, to random crops."""
    batches = Batches(partial(_draw_arrays, crops), batch, run, model.device)

    def loss_at(step: int, rng: np.random.Generator) -> Tensor:
        pictures, labels, depth = batches.take(step)
        return map_loss(model.draw_maps(pictures.numpy()), labels.to(model.device), depth.to(model.device))

    groups = rate_groups(model.encoder, rate=2e-4, decay=0.05) + rate_groups(model.pixels, rate=1.5e-3, decay=0.05)
    fit(nn.ModuleList([model.encoder, model.pixels]), groups, loss_at, run, stage="pixels")


def _draw_arrays(crops: ObjectCrops, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    return as_arrays(crops.draw(rng))
