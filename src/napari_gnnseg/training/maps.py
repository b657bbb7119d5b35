"""Training the pixel stage of a microscopy model, which predicts maps of boundaries, foreground, depth and size."""

import math

import cv2
import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional as F

from napari_gnnseg.models.heads.map_net import ACROSS, DEPTH, DOWN, FOREGROUND, SIZE, UNIT_DIAMETER
from napari_gnnseg.models.model import Model
from napari_gnnseg.training.crops import Crop, Crops
from napari_gnnseg.training.labelled import UNKNOWN
from napari_gnnseg.training.loop import Run, fit, rate_groups

_BATCH = 6
# The weights of a cut beside the background, and of one between two objects where there is a background.
_OUTLINE, _CONTACT = 2.0, 8.0
# Where labels are sparse: the weight of the rim around a painted object, and of the teacher's maps elsewhere.
_RIM, _TAUGHT = 0.5, 0.3


def train_maps(model: Model, crops: Crops, run: Run, *, rate: float, teacher: Model | None = None) -> None:
    """Fit the encoder and the decoder to random crops.

    Pass a ``teacher`` if the labels are sparse. Its predictions are then the targets wherever nothing is labelled.
    """

    def loss_at(step: int, rng: np.random.Generator) -> Tensor:
        batch = [crops.draw(rng) for _ in range(_BATCH)]
        pictures = np.stack([crop.picture for crop in batch])
        pairs = [targets(crop, background=model.config.background, sparse=teacher is not None) for crop in batch]
        target, weight = (torch.from_numpy(np.stack(part)).to(model.device) for part in zip(*pairs, strict=True))
        if teacher is not None:
            with torch.no_grad():
                taught = teacher.draw_maps(pictures).sigmoid()
            taught[:, SIZE] = 0
            target, weight = torch.where(weight > 0, target, taught), torch.where(weight > 0, weight, _TAUGHT)
        maps = model.draw_maps(pictures)
        loss = F.binary_cross_entropy_with_logits(maps[:, :SIZE], target[:, :SIZE], weight[:, :SIZE]) * SIZE
        if model.config.scale == "objects":
            loss = loss + ((maps[:, SIZE] - target[:, SIZE]).abs() * weight[:, SIZE]).mean()
        return loss

    stage = nn.ModuleList([model.encoder, model.pixels])
    groups = rate_groups(stage, rate=rate, decay=0.05)
    fit(stage, groups, loss_at, run, stage="pixels")


def targets(crop: Crop, *, background: bool, sparse: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the true maps (5, Y, X) of a crop, and each value's weight in the loss."""
    labels = crop.labels
    target, weight = np.zeros((2, SIZE + 1, *labels.shape), np.float32)
    inside, known, edge = labels > 0, labels != UNKNOWN, np.zeros(labels.shape, bool)
    for axis, index in enumerate((DOWN, ACROSS)):
        first, second = ((slice(None),) * axis + (part,) for part in (slice(-1), slice(1, None)))
        # A sparse label is a whole object, so its outline is known even if what lies beyond is not.
        valid = (inside[first] | inside[second]) if sparse else (known[first] & known[second])
        cut = (labels[first] != labels[second]) & valid
        contact = cut & inside[first] & inside[second] & background
        target[index][first], weight[index][first] = cut, np.where(contact, _CONTACT, np.where(cut, _OUTLINE, valid))
        edge[first] |= cut
        edge[second] |= cut
    distance = np.minimum(cv2.distanceTransform((~edge).view(np.uint8), cv2.DIST_L2, 5), len(labels)) + 0.5
    # A section may pass through one object twice.
    pieces, count = ndimage.label(inside & ~edge)
    deepest = np.full(count + 1, 1.5, np.float32)
    np.maximum.at(deepest, pieces[pieces > 0], distance[pieces > 0])
    target[FOREGROUND], target[DEPTH] = inside, inside * np.where(edge, 0.1, distance / deepest[pieces])
    # Scores count objects, so the pixels of a small one weigh more.
    smallness = np.clip(np.sqrt(300 / np.bincount(labels[inside], minlength=1).clip(1)), 1, 3)
    weight[FOREGROUND] = weight[DEPTH] = np.where(inside, smallness[labels * inside], known)
    if sparse:
        weight[FOREGROUND][~inside & (distance < 3)] = _RIM
    weight[FOREGROUND] *= background
    if crop.diameter > 0:
        target[SIZE], weight[SIZE] = math.log(crop.diameter / UNIT_DIAMETER), 0.5 * inside
    return target, weight
