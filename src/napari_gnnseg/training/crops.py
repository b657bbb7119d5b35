"""Randomly changed crops of labelled images, and of sections through labelled volumes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from napari_gnnseg.models.heads.orthoplanes import MAX_ANISOTROPY
from napari_gnnseg.training.appearance import restain, vary
from napari_gnnseg.training.labelled import UNKNOWN, Labelled
from napari_gnnseg.training.random_fields import smooth_noise

_VOLUME_SIDE = 80


class Crop(NamedTuple):
    picture: np.ndarray
    labels: np.ndarray
    diameter: float


@dataclass(frozen=True)
class Crops:
    examples: Sequence[Labelled]
    side: int
    zooms: Sequence[float]
    """The zoom at which the model will see each example."""
    jitter: float = 0.2
    """The range, either way, of the zoom's logarithm."""
    any_stain: bool = False
    """Whether to change polarity and colours, and add heavy noise."""

    def draw(self, rng: np.random.Generator) -> Crop:
        weights = np.array([example.weight for example in self.examples])
        index = rng.choice(len(weights), p=weights / weights.sum())
        example = self.examples[index]
        zoom = self.zooms[index] * math.exp(rng.uniform(-self.jitter, self.jitter))
        picture, labels, steps = section(rng, example, zoom)
        if self.any_stain and rng.random() < 0.12:  # As in a section across the planes of a stack.
            steps = steps * [rng.uniform(1, MAX_ANISOTROPY), 1]
        picture, labels = warp(rng, picture, labels, steps, self.side, mirrored=False)
        picture = restain(rng, picture, labels) if self.any_stain else vary(rng, picture)
        return Crop(picture, labels, zoom * example.diameter)

    def draw_volume(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, tuple[float, ...]]:
        """Return the picture, labels and spacing of a turned part of a volume, often with only some of its planes."""
        volumes = [x for x in self.examples if len(x.labels) >= 8 and x.spacing[0] <= MAX_ANISOTROPY * x.spacing[2]]
        weights = np.array([example.weight for example in volumes])
        example, order = volumes[rng.choice(len(volumes), p=weights / weights.sum())], rng.permutation(3)
        every = int(rng.choice([1, 1, 1, 2, 3, 4, 6, 8]))
        picture, labels = example.picture.transpose(*order, 3), example.labels.transpose(order)
        starts = [rng.integers(max(size - _VOLUME_SIDE, 0) + 1) for size in labels.shape]
        box = tuple(slice(at, at + _VOLUME_SIDE, step) for at, step in zip(starts, (every, 1, 1), strict=True))
        picture, labels = picture[box], labels[box]
        sheet = restain(rng, picture.reshape(-1, *picture.shape[2:]), labels.reshape(-1, labels.shape[2]))
        return sheet.reshape(picture.shape), labels, (float(every), 1.0, 1.0)


def section(
    rng: np.random.Generator, example: Labelled, zoom: float, *, stretched: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the picture and labels of a random plane, and how many of its pixels make one of the crop's."""
    steps = example.spacing[2] / np.array(example.spacing) / zoom
    across = len(example.labels) >= 8 and example.whole and (stretched or steps[0] * MAX_ANISOTROPY >= 1)
    axis = int(rng.integers(3)) if across else 0
    if not stretched:
        steps[0] = max(steps[0], 1)
    for at in rng.permutation(example.labels.shape[axis]):
        if (labels := example.labels[(slice(None),) * axis + (at,)]).max() > (UNKNOWN if rng.random() < 0.2 else 0):
            break
    return example.picture[(slice(None),) * axis + (at,)], labels, np.delete(steps, axis)


def warp(
    rng: np.random.Generator, picture: np.ndarray, labels: np.ndarray, steps: np.ndarray, side: int, *, mirrored: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Cut out a turned, flipped and bent square.

    Past the image's border the picture is mirrored. A mirrored object has a false shape, so its labels are unknown.
    """
    shape = np.array(labels.shape)
    free = rng.random() < 0.6
    angle = rng.uniform(0, 2 * math.pi) if free else rng.integers(4) * math.pi / 2
    turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]) * [
        rng.choice([-1, 1]),
        1,
    ]
    steps = steps * np.exp(rng.uniform(-0.1, 0.1, 2))
    centre = (shape - 1) / 2 + rng.uniform(-1, 1, 2) * np.maximum(shape - 0.8 * side * steps, 0) / 2
    if rng.random() < 0.5 and len(objects := np.flatnonzero(labels[::2, ::2] > 0)):
        # Near an object, since some images are nearly empty.
        target = 2 * np.array(divmod(rng.choice(objects), (shape[1] + 1) // 2))
        centre += (target - centre) - np.clip(target - centre, -0.35 * side * steps, 0.35 * side * steps)

    # Where each pixel of the crop lies in the image, along Y and along X.
    rows, columns = np.indices((side, side), np.float32) - np.float32((side - 1) / 2)
    if free:
        rows += 2 * smooth_noise(rng, rows.shape, 48)
        columns += 2 * smooth_noise(rng, rows.shape, 48)
    matrix = (turn * steps).tolist()
    places = [rows * matrix[0][axis] + columns * matrix[1][axis] + float(centre[axis]) for axis in range(2)]
    outside = np.zeros((side, side), bool)
    window = []
    for at, size, step in zip(places, labels.shape, steps.tolist(), strict=True):
        outside |= (at < -0.5) | (at > size - 0.5)
        # Whatever lies past a border is mirrored back, so a crop that reaches one is cut out no nearer to it.
        reach = max(-at.min(), at.max() - size, 0) + 2 * step + 2
        start = int(np.clip(min(at.min(), size) - reach, 0, size - 1))
        window.append(slice(start, int(max(at.max(), 0) + reach)))
        at -= start

    picture, labels = np.ascontiguousarray(picture[*window]), labels[*window].astype(np.float32)
    if steps.max() > 1.3:
        picture = cv2.blur(picture, [2 * int(step / 2 + 0.2) + 1 for step in steps[::-1]])
    y, x = places
    picture = cv2.remap(picture, x, y, cv2.INTER_LINEAR if free else cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    labels = cv2.remap(labels, x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT).astype(np.int32)
    return picture, labels if mirrored else np.where(outside, UNKNOWN, labels)
