"""The crops that `nuclei` and `cells` learn from: real or made up, in any stain and at any size that they accept."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from napari_gnnseg.training import made_up, staining
from napari_gnnseg.training.crops import Crop, section, warp
from napari_gnnseg.training.labelled import UNKNOWN, Labelled
from napari_gnnseg.training.outlines import find_outlines
from napari_gnnseg.training.random_fields import blur, log_uniform

DIAMETERS = (7.5, 54.0)
"""The range of the usual object's diameter, in pixels."""
_MADE_UP_SHARE, _EMPTY_SHARE = 0.17, 0.025
_VOLUME_SIDE = 80


@dataclass(frozen=True)
class ObjectCrops:
    examples: Sequence[Labelled]
    side: int
    cells: bool
    """Whether the objects are whole cells, or nuclei."""
    with_cytoplasm: bool = False
    """Whether nuclei are sometimes shown inside stained cells."""

    @cached_property
    def _chances(self) -> np.ndarray:
        weights = np.array([example.weight for example in self.examples])
        return weights / weights.sum()

    def pick(self, rng: np.random.Generator) -> Labelled:
        return self.examples[rng.choice(len(self.examples), p=self._chances)]

    def draw(self, rng: np.random.Generator) -> Crop:
        example = self.pick(rng)
        usual = example.diameter if example.diameter > 0 else 20
        diameter = usual * log_uniform(rng, 0.7, 1.35) if rng.random() < 0.65 else log_uniform(rng, *DIAMETERS)
        diameter = float(np.clip(min(diameter, 2.5 * usual), *DIAMETERS))
        picture, labels, steps = section(rng, example, diameter / usual, stretched=rng.random() < 0.6)
        if rng.random() < 0.15:
            steps = steps * [rng.uniform(1, 2), 1]
        picture, labels = warp(rng, picture, labels, steps, self.side, mirrored=False)

        chance = rng.random()
        if chance < _EMPTY_SHARE:
            return empty_crop(rng, self.side)
        if chance < _EMPTY_SHARE + _MADE_UP_SHARE:
            if rng.random() < 0.5:
                labels = made_up.random_layout(rng, self.side, diameter, cells=self.cells)
            picture, labels = self.make_up(rng, labels.clip(0), diameter), labels.clip(0)
        else:
            picture = self.restain(rng, picture, labels, diameter)
        if rng.random() < (0.3 if len(example.labels) > 1 else 0.03):
            picture = _with_fewer_rows(rng, picture, diameter)
        if rng.random() < 0.03:
            staining.add_scale_bar(rng, picture, labels)
        if rng.random() < 0.15:
            _fill_the_outside(rng, picture, labels)
        return Crop(picture, labels, diameter)

    def draw_volume(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, tuple[float, ...]]:
        """Return the picture, labels and spacing of a part of a volume, often with only some of its planes."""
        chances = self._chances * [len(example.labels) > 1 for example in self.examples]
        example = self.examples[rng.choice(len(chances), p=chances / chances.sum())]
        thickness = example.spacing[0] / example.spacing[2]
        order = rng.permutation(3) if thickness == 1 else np.arange(3)
        picture, labels = example.picture.transpose(*order, 3), example.labels.transpose(order)
        # An object still lies in two planes or more.
        every = int(
            rng.choice([x for x in (1, 1, 2, 3, 4, 5, 6, 8) if x == 1 or 2.2 * x * thickness < example.diameter])
        )
        starts = [rng.integers(max(size - _VOLUME_SIDE, 0) + 1) for size in labels.shape]
        box = tuple(slice(at, at + _VOLUME_SIDE, step) for at, step in zip(starts, (every, 1, 1), strict=True))
        picture, labels = picture[box], labels[box]
        sheet = staining.degrade(rng, picture.reshape(-1, *picture.shape[2:]) * np.float32(1 / 255), strength=0.5)
        return sheet.reshape(picture.shape), labels, (every * thickness, 1.0, 1.0)

    def make_up(self, rng: np.random.Generator, labels: np.ndarray, diameter: float) -> np.ndarray:
        """Draw a new picture of the objects in ``labels``."""
        channels = (made_up.draw_cells if self.cells else made_up.draw_nuclei)(rng, labels, diameter)
        if self.with_cytoplasm and rng.random() < 0.15:
            channels.append(made_up.draw_cytoplasm_around(rng, labels, diameter))
        image = staining.combine(rng, [made_up.photograph(rng, channel) for channel in channels])
        # Dark nuclei are drawn only on a plain ground, for on a glowing one they might be holes.
        is_plain = channels[0][labels == 0].sum() < 0.1 * np.count_nonzero(labels == 0)
        if len(channels) == 1 and is_plain and rng.random() < 0.25:
            image = 1 - image
        return staining.degrade(rng, image, strength=0.5)

    def restain(self, rng: np.random.Generator, picture: np.ndarray, labels: np.ndarray, diameter: float) -> np.ndarray:
        """Change how a real ``picture`` looks."""
        image = picture * np.float32(1 / 255)
        grey, known = image[..., 0], labels.clip(0)
        is_grey = np.array_equal(picture[..., 0], picture[..., 2])
        objects_are_bright = known.any() and grey[known > 0].mean() > grey.mean()
        chance = rng.random()
        if is_grey and chance < 0.04:
            image = staining.combine(rng, staining.in_one_colour(rng, grey))
        elif is_grey and chance < 0.16 and self.cells:
            nuclei = made_up.place_nuclei(rng, known, find_outlines(known), diameter)
            if (labels != UNKNOWN).all():
                image = staining.combine(rng, [grey, made_up.photograph(rng, made_up.stain_nuclei(rng, known, nuclei))])
        elif is_grey and chance < 0.2 and objects_are_bright and self.with_cytoplasm:
            others = [made_up.draw_cytoplasm_around(rng, known, diameter) for _ in range(rng.integers(1, 3))]
            image = staining.combine(rng, [grey, *(made_up.photograph(rng, other) for other in others)])
        elif not is_grey and chance < 0.08:
            image = staining.as_grey(image)
        elif not is_grey and chance < 0.25 and not self.cells:
            image = staining.combine(rng, staining.restain_tissue(rng, image, labels))
        elif not is_grey:
            mean = staining.as_grey(image)
            image = mean + (image - mean) * np.float32(rng.uniform(0.6, 1.4))
        if rng.random() < (0.12 if is_grey else 0.02):
            image = 1 - image
        return staining.degrade(rng, image)


def empty_crop(rng: np.random.Generator, side: int, finest: float = 12) -> Crop:
    """Make a crop of nothing but noise, and uneven light in patches of at least ``finest`` pixels."""
    channel = made_up.photograph(rng, made_up.draw_emptiness(rng, side, finest)[0])
    if rng.random() < 0.35:
        dark = (rng.uniform(0, 6) + staining.stretch(channel) * log_uniform(rng, 2, 30)).astype(np.uint8)
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(50, 98))]
        channel = cv2.imdecode(cv2.imencode(".jpg", dark, quality)[1], cv2.IMREAD_UNCHANGED).astype(np.float32)
    elif rng.random() < 0.2:
        channel = blur(rng.poisson(log_uniform(rng, 0.05, 3), channel.shape), rng.choice([0, 1.2]))
    picture = staining.degrade(rng, staining.combine(rng, [channel]), strength=0.3)
    return Crop(picture, np.zeros((side, side), np.int32), np.nan)


def _with_fewer_rows(rng: np.random.Generator, picture: np.ndarray, diameter: float) -> np.ndarray:
    """Keep only some rows and interpolate the others, as in a section across the planes of a stack."""
    height, width = picture.shape[:2]
    rows = int(height / rng.uniform(1.3, max(diameter / 4, 1.5)))
    return cv2.resize(cv2.resize(picture, (width, rows), interpolation=cv2.INTER_LINEAR), (width, height))


def _fill_the_outside(rng: np.random.Generator, picture: np.ndarray, labels: np.ndarray) -> None:
    """Give what is unknown the background's colour, as padding gets."""
    outside = labels == UNKNOWN
    if outside.any() and (labels == 0).any():
        picture[outside] = np.median(picture[::4, ::4].reshape(-1, 3), axis=0)
        labels[outside] = 0
