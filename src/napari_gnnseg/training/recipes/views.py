"""Randomly changed views of the training photographs."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from napari_gnnseg.benchmarking.bsds import Example
from napari_gnnseg.core.intensity.normalisation import to_rgb8
from napari_gnnseg.models.config import Config
from napari_gnnseg.models.heads.pixel_net import STRIDE
from napari_gnnseg.models.model import ALIGNMENT
from napari_gnnseg.segmentation.scale import grid_shape
from napari_gnnseg.training.recipes.affine import centred_affine, rotation, warp

_LUMA = np.array([0.299, 0.587, 0.114])


class View(NamedTuple):
    """A randomly turned, zoomed and recoloured part of a photograph, with its labels."""

    picture: np.ndarray
    """(Y, X, 3) uint8, at the model's scale."""
    truths: np.ndarray
    """(annotators, Y / 2, X / 2): the label of each grid pixel."""


class Views:
    """An endless, seeded sequence of views. Each pass over the examples shows every one of them once."""

    def __init__(self, examples: Sequence[Example], config: Config, seed: int) -> None:
        self._examples = [View(to_rgb8(np.atleast_3d(one.image())), one.truths()) for one in examples]
        self._config, self._seed = config, seed
        self.per_pass = len(examples)

    def __getitem__(self, index: int) -> View:
        passes, position = divmod(index, self.per_pass)
        order = np.random.default_rng([self._seed, 0, passes]).permutation(self.per_pass)
        picture, truths = self._examples[order[position]]
        rng = np.random.default_rng([self._seed, 1, index])
        full = STRIDE * np.array(grid_shape(picture.shape[:2], self._config))
        size, to_source = _random_frame(rng, np.array(picture.shape[:2]), full)
        # The centre of a grid pixel lies between the image pixels that it covers.
        from_grid = to_source @ [[STRIDE, 0, (STRIDE - 1) / 2], [0, STRIDE, (STRIDE - 1) / 2], [0, 0, 1]]
        return View(
            recolour(rng, warp(picture, to_source, size, cv2.INTER_LINEAR)),
            np.stack([warp(truth, from_grid, size // STRIDE, cv2.INTER_NEAREST) for truth in truths]),
        )


def _random_frame(rng: np.random.Generator, source: np.ndarray, full: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Draw a view's size (Y, X), and the affine map from the view to the source image."""
    zoom = np.exp(rng.uniform(np.log(0.75), np.log(1.35)) + rng.uniform(-0.1, 0.1, 2))
    size = np.maximum(np.minimum(full, full * zoom * 1.03) // ALIGNMENT, 1).astype(int) * ALIGNMENT
    step = source / (full * zoom)
    slack = np.maximum(source - size * step, 0)
    centre = (source - 1 + rng.uniform(-1, 1, 2) * slack) / 2
    angle = rng.uniform(-0.25, 0.25) * rng.integers(2)
    linear = rotation(angle) * step[::-1] * [rng.choice([-1, 1]), 1]
    return size, centred_affine(linear, size, centre)


def recolour(rng: np.random.Generator, picture: np.ndarray) -> np.ndarray:
    """Change the saturation, colour cast and gamma of a uint8 RGB image at random, and sometimes blur it."""
    saturation = 0 if rng.random() < 0.08 else rng.uniform(0.6, 1.4)
    mix = saturation * np.eye(3) + (1 - saturation) * _LUMA
    if rng.random() < 0.15:
        mix = mix[rng.permutation(3)]
    cast = rng.uniform(0.88, 1.12, (3, 1)) if saturation else 1
    picture = cv2.transform(picture, mix * cast * rng.uniform(0.8, 1.1))
    curve = 255 * np.linspace(0, 1, 256) ** np.exp(rng.uniform(-0.35, 0.35))
    picture = cv2.LUT(picture, curve.round().astype(np.uint8))
    return cv2.GaussianBlur(picture, (0, 0), rng.uniform(0.4, 1.2)) if rng.random() < 0.15 else picture
