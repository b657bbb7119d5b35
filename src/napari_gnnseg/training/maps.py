"""The loss on the maps that a microscopy model predicts, and training its pixel stage on random crops."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_gnnseg.models.heads.map_net import ACROSS, DEPTH, DOWN, FOREGROUND, SIZE, UNIT_DIAMETER
from napari_gnnseg.models.heads.object_net import TO_CENTRE
from napari_gnnseg.models.model import Model
from napari_gnnseg.training.crops import Crop, Crops
from napari_gnnseg.training.labelled import UNKNOWN
from napari_gnnseg.training.loop import Run, fit, rate_groups
from napari_gnnseg.training.outlines import find_outlines

# The weights of a cut beside the background, and of one between two objects where there is a background.
_OUTLINE, _CONTACT = 2.0, 8.0
# The weights of the losses on the objects' size and centre, beside those of the four logits.
_SIZE, _CENTRE = 0.25, 1.0
# Where labels are sparse: the weight of the rim around a painted object, and of the teacher's maps elsewhere.
_RIM, _TAUGHT = 0.5, 0.3


def train_maps(model: Model, crops: Crops, run: Run, *, rate: float) -> None:
    """Fit the whole pixel stage at one learning rate."""
    groups = rate_groups(nn.ModuleList([model.encoder, model.pixels]), rate=rate, decay=0.05)
    fit_maps(model, crops, groups, run, batch=6)


def fit_maps(
    model: Model, crops: Crops, groups: Sequence[dict[str, Any]], run: Run, *, batch: int, teacher: Model | None = None
) -> None:
    """Fit the parameter ``groups`` of the encoder and the decoder to random crops.

    Pass a ``teacher`` if the labels are sparse. Its predictions are then the targets wherever nothing is labelled.
    """
    # The region network of the head "objects" always reads the foreground.
    background = model.config.background or model.config.head == "objects"

    def loss_at(step: int, rng: np.random.Generator) -> Tensor:
        examples = [as_arrays(_renumbered(crops.draw(rng)), sparse=teacher is not None) for _ in range(batch)]
        pictures, *truth = (np.stack(part) for part in zip(*examples, strict=True))
        labels, depth = (torch.from_numpy(part).to(model.device) for part in truth)
        with torch.no_grad():
            taught = None if teacher is None else teacher.draw_maps(pictures)
        return map_loss(model.draw_maps(pictures), labels, depth, background=background, taught=taught)

    fit(nn.ModuleList([model.encoder, model.pixels]), groups, loss_at, run, stage="pixels")


def _renumbered(crop: Crop) -> Crop:
    """Number a crop's objects from 1, because the ids of a large image may not fit in 16 bits."""
    ids = np.unique(crop.labels[crop.labels > 0])
    return crop._replace(labels=np.where(crop.labels > 0, np.searchsorted(ids, crop.labels) + 1, crop.labels))


def as_arrays(crop: Crop, *, sparse: bool = False) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a crop's picture, labels and depth in few bytes, which is how they travel to the device."""
    depth = find_outlines(crop.labels.clip(0) if sparse else crop.labels).depth
    return crop.picture, crop.labels.astype(np.int16), (depth * 255 + 0.5).astype(np.uint8)


def map_loss(
    maps: Tensor, labels: Tensor, depth: Tensor, *, background: bool = True, taught: Tensor | None = None
) -> Tensor:
    """Compare the predicted ``maps`` (N, C, Y, X) of either head with what `as_arrays` gave for a batch.

    With a teacher's maps as ``taught``, the labels are sparse, and those maps are the target where they say nothing.
    """
    inside, known = labels > 0, labels != UNKNOWN
    area, to_centre = _measure_objects(labels)
    # Scores count objects, so the pixels of a small one weigh more.
    smallness = (300 / area).sqrt().clamp(0.7, 3)
    pixel_weight = torch.where(inside, smallness, known.float())

    def cross_entropy(index: int, target: Tensor, weight: Tensor, part: Any = ...) -> Tensor:
        if taught is not None:
            target = torch.where(weight > 0, target, taught[:, index][part].sigmoid())
            weight = torch.where(weight > 0, weight, _TAUGHT)
        return F.binary_cross_entropy_with_logits(maps[:, index][part], target, weight)

    loss = cross_entropy(DEPTH, depth / 255, pixel_weight)
    if background:
        rim = 0 if taught is None else _RIM * ~known * F.max_pool2d(inside.float(), 5, stride=1, padding=2)
        loss = loss + cross_entropy(FOREGROUND, inside.float(), pixel_weight + rim)
    for index, first, second in (DOWN, np.s_[:, :-1], np.s_[:, 1:]), (ACROSS, np.s_[..., :-1], np.s_[..., 1:]):
        cut = labels[first] != labels[second]
        contact = inside[first] & inside[second] & background
        weight = torch.where(cut, torch.where(contact, _CONTACT, _OUTLINE), 1.0)
        # A sparse label is a whole object, so its outline is known even if what lies beyond is not.
        valid = known[first] & known[second] if taught is None else inside[first] | inside[second]
        loss = loss + cross_entropy(index, cut.float(), weight * valid, first)
    if maps.shape[1] < TO_CENTRE.stop:
        return loss

    loss = loss + (inside * smallness * _shape_error(maps, 2 * (area / math.pi).sqrt(), to_centre)).mean()
    if taught is not None:
        error = _shape_error(maps, UNIT_DIAMETER * taught[:, SIZE].exp(), UNIT_DIAMETER * taught[:, TO_CENTRE])
        loss = loss + _TAUGHT * (~known * taught[:, FOREGROUND].sigmoid() * error).mean()
    return loss


def _shape_error(maps: Tensor, diameter: Tensor, to_centre: Tensor) -> Tensor:
    """Return how wrong each pixel is about the ``diameter`` of its object and the way to its centre."""
    size_error = (maps[:, SIZE] - (diameter / UNIT_DIAMETER).log()).abs()
    # A centre that is off by a share of the object's size is as wrong in a large object as in a small one.
    miss = ((maps[:, TO_CENTRE] * UNIT_DIAMETER - to_centre).square().sum(1) + 1).sqrt()
    centre_error = (2 * miss / (diameter + 4)).log1p()
    return _SIZE * size_error + _CENTRE * centre_error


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
