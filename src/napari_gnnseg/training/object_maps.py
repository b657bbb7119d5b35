"""Training the pixel stage of `nuclei` and `cells`."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_gnnseg.models.heads.map_net import ACROSS, DEPTH, DOWN, FOREGROUND, SIZE, UNIT_DIAMETER
from napari_gnnseg.models.heads.object_net import TO_CENTRE
from napari_gnnseg.models.model import Model
from napari_gnnseg.training.batches import Batches
from napari_gnnseg.training.crops import Crop
from napari_gnnseg.training.labelled import UNKNOWN
from napari_gnnseg.training.loop import Run, fit, rate_groups
from napari_gnnseg.training.object_crops import ObjectCrops
from napari_gnnseg.training.outlines import find_outlines

# The weights of a cut beside the background, and of one between two objects.
_OUTLINE, _CONTACT = 2.0, 8.0
# The weights of the losses on the objects' size and centre, beside those of the four logits.
_SIZE, _CENTRE = 0.25, 1.0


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


def as_arrays(crop: Crop) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a crop's picture, labels and depth in few bytes, which is how they travel to the device."""
    return crop.picture, crop.labels.astype(np.int16), (find_outlines(crop.labels).depth * 255 + 0.5).astype(np.uint8)


def map_loss(maps: Tensor, labels: Tensor, depth: Tensor) -> Tensor:
    """Compare the predicted ``maps`` (N, 7, Y, X) with what `as_arrays` gave for a batch."""
    inside, known = labels > 0, labels != UNKNOWN
    area, to_centre = _measure_objects(labels)
    # Scores count objects, so the pixels of a small one weigh more.
    smallness = (300 / area).sqrt().clamp(0.7, 3)
    pixel_weight = torch.where(inside, smallness, known.float())

    loss = F.binary_cross_entropy_with_logits(maps[:, FOREGROUND], inside.float(), pixel_weight)
    loss = loss + F.binary_cross_entropy_with_logits(maps[:, DEPTH], depth / 255, pixel_weight)
    for index, first, second in (DOWN, np.s_[:, :-1], np.s_[:, 1:]), (ACROSS, np.s_[..., :-1], np.s_[..., 1:]):
        cut = labels[first] != labels[second]
        weight = torch.where(cut, torch.where(inside[first] & inside[second], _CONTACT, _OUTLINE), 1.0)
        weight = weight * (known[first] & known[second])
        loss = loss + F.binary_cross_entropy_with_logits(maps[:, index][first], cut.float(), weight)

    diameter = 2 * (area / math.pi).sqrt()
    size_error = (maps[:, SIZE] - (diameter / UNIT_DIAMETER).log()).abs()
    # A centre that is off by a share of the object's size is as wrong in a large object as in a small one.
    miss = ((maps[:, TO_CENTRE] * UNIT_DIAMETER - to_centre).square().sum(1) + 1).sqrt()
    centre_error = (2 * miss / (diameter + 4)).log1p()
    return loss + (inside * smallness * (_SIZE * size_error + _CENTRE * centre_error)).mean()


def _measure_objects(labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return for each pixel the area of its object, and the way (N, 2, Y, X) to that object's centroid."""
    ids = labels.flatten(1).clamp(min=0).long()
    axes = (torch.arange(side, device=labels.device, dtype=torch.float32) for side in labels.shape[1:])
    places = torch.stack(torch.meshgrid(*axes, indexing="ij")).flatten(1)
    values = torch.cat([torch.ones_like(places[:1]), places]).expand(len(ids), -1, -1)
    ids = ids[:, None].expand_as(values)
    # The background is spread over many bins, since a GPU is slow to add everything into one.
    ids = torch.where(ids > 0, ids + 256, torch.arange(ids.shape[2], device=ids.device) % 256)
    sums = values.new_zeros(len(ids), 3, int(ids.max()) + 1).scatter_add_(2, ids, values).gather(2, ids)
    to_centre = sums[:, 1:] / sums[:, :1] - places
    return sums[:, 0].view(labels.shape), to_centre.unflatten(2, labels.shape[1:])
