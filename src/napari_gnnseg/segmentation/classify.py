"""Guessing what an image shows and how large its objects are, with the bundled classifier.

The classifier sees a few small views: the liveliest parts of the image at its own scale, at a third of it, and so on
until the whole image fits in one. Each scale gives a probability for every subject and size, and these are multiplied.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch

from napari_gnnseg.models.classifier import (
    BINS_PER_OCTAVE,
    SIZE_BINS,
    SMALLEST,
    SUBJECTS,
    VIEW_SIDE,
    load_classifier,
    size_bin,
)
from napari_gnnseg.models.config import Config
from napari_gnnseg.models.layers import inference
from napari_gnnseg.segmentation.scale import resize

PLANES = 12
"""The classifier needs no more than this many evenly spaced planes of a volume."""
_SHRINK = 3
# Each scale has one view for so many pixels of the image, and at most four.
_PIXELS_PER_VIEW, _MOST_VIEWS = 8 * VIEW_SIDE**2, 4
_MOST_TILES = 16
# The least probability that one scale gives, so that it cannot overrule all the others.
_DOUBT = 0.01
# In logits. Photographs are so varied that a stain which the classifier has never seen looks a little like one, whereas
# a real photograph is seldom in doubt.
_PHOTO_HANDICAP = 1.5
# `nuclei` has learned from many more volumes than `cells`, and finds solid blobs in them better, whatever they are.
_CELLS_IN_VOLUME_HANDICAP = 3.0
_DIAMETERS = SMALLEST * 2 ** (np.arange(72) / 8)
# The models have learned from objects of up to 1.7 times their usual diameter. This leaves room for the guess's error.
_TOLERANCE = 1.4
# A diameter of over so many pixels may shrink the image, and is checked on this many more views.
_LARGE, _CHECKED_VIEWS = 44, 9
# The means of blocks of 8 by 8 pixels of pure noise span little more than one standard deviation of the pixels.
_BLOCK, _NOISE_SPAN = 8, 2


class Guess(NamedTuple):
    """What the classifier says about an image."""

    scores: np.ndarray
    """The log-probability of each of the `SUBJECTS`."""
    diameter: float
    """That of the usual object, in the unit of the spacing."""
    pixel_size: float

    @property
    def subject(self) -> str:
        """The name of the model that suits the image best."""
        return SUBJECTS[int(self.scores.argmax())]

    def large_diameter(self, config: Config) -> float | None:
        """Return the diameter if the objects are too large for a model at the image's own scale, and else None."""
        return self.diameter if self.diameter > _TOLERANCE * config.diameter * self.pixel_size else None


def classify(rgb8: np.ndarray, spacing: Sequence[float], device: torch.device, needs_size: bool = True) -> Guess:
    """Run the classifier on a normalised image, or on some planes of a volume.

    Unless the caller ``needs_size``, a photograph is spared the work for its diameter, which is then NaN.
    """
    planes = _some_planes(rgb8)
    pixel_size = min(spacing[-2:])
    shape = np.multiply(planes.shape[1:3], spacing[-2:]) / pixel_size
    zooms, views = zip(*_views(planes, shape), strict=True)
    subjects, sizes = _probabilities(views, device)

    scores = -_PHOTO_HANDICAP * np.equal(SUBJECTS, "photo")
    if rgb8.ndim == 4:
        scores[SUBJECTS.index("cells")] -= _CELLS_IN_VOLUME_HANDICAP
    likelihood = np.zeros(len(_DIAMETERS))
    for zoom in set(zooms):
        own = np.equal(zooms, zoom)
        scores += np.log(subjects[own].mean(0) + _DOUBT)
        bins = size_bin(torch.from_numpy(zoom * _DIAMETERS)).numpy()
        likelihood += np.log(np.interp(bins, np.arange(SIZE_BINS), sizes[own].mean(0)) + _DOUBT)
    scores -= np.logaddexp.reduce(scores)
    if not needs_size and SUBJECTS[int(scores.argmax())] == "photo":
        return Guess(scores, math.nan, pixel_size)
    # No object is larger than the image.
    likelihood[max(shape.max(), SMALLEST) < _DIAMETERS] = -np.inf
    diameter = _mean_near_peak(likelihood)
    if diameter > _LARGE:
        diameter = _diameter_of_most(planes, diameter, device)
    return Guess(scores, diameter * pixel_size, pixel_size)


def _probabilities(views: Sequence[np.ndarray], device: torch.device) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities of the subjects and of the size bins, for each view."""
    with inference(device):
        subjects, sizes = load_classifier(device)(torch.from_numpy(np.stack(views)).to(device))
        return subjects.softmax(1).cpu().numpy(), sizes.softmax(1).cpu().numpy()


def _diameter_of_most(planes: np.ndarray, large: float, device: torch.device) -> float:
    """Check a ``large`` diameter on views from all over the image, since the liveliest show only its largest objects.

    If many of them clearly show much smaller objects, return the diameter of those.
    """
    tiles = _tiles(planes[len(planes) // 2])
    tiles = [tiles[index] for index in np.unique(np.linspace(0, len(tiles) - 1, _CHECKED_VIEWS).astype(int))]
    sizes = _probabilities(tiles, device)[1]
    diameters = SMALLEST * 2 ** (np.arange(SIZE_BINS) / BINS_PER_OCTAVE)
    # The first two bins also stand for views with nothing in them.
    is_small = (diameters > 2 * SMALLEST - 1) & (diameters < min(large / 3, _LARGE / 2))
    shows_small = sizes[:, is_small].sum(1) > 0.7
    if np.count_nonzero(shows_small) < max(len(tiles) / 3, 2):
        return large
    return float(diameters[sizes[shows_small].sum(0).argmax()])


def is_blank(rgb8: np.ndarray) -> bool:
    """Return whether a normalised image or volume has nothing but noise, of which the classifier can say nothing."""
    for plane in _some_planes(rgb8):
        blocks = resize(plane, [math.ceil(side / _BLOCK) for side in plane.shape[:2]])
        changes = np.diff(plane[::_BLOCK].astype(np.float32), axis=1)
        noise = math.sqrt(np.square(changes).sum() / max(2 * changes.size, 1))
        if max(np.ptp(blocks[..., colour]) for colour in range(3)) > _NOISE_SPAN * noise:
            return False
    return True


def _some_planes(rgb8: np.ndarray) -> np.ndarray:
    planes = rgb8.reshape(-1, *rgb8.shape[-3:])
    return planes[:: math.ceil(len(planes) / PLANES)]


def _views(planes: np.ndarray, shape: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
    """Yield each view with its zoom. At a zoom of 1 the planes have square pixels, and this ``shape``."""
    count = int(np.clip(planes[..., 0].size // _PIXELS_PER_VIEW, 1, _MOST_VIEWS))
    zoom, scaled = 1.0, list(planes)
    while True:
        size = np.maximum(np.round(shape * zoom), 1).astype(int).tolist()
        scaled = [resize(plane, size) for plane in scaled]
        tiles = [tile for plane in scaled for tile in _tiles(plane)]
        tiles.sort(key=lambda tile: -cv2.meanStdDev(tile)[1].sum())
        is_whole = max(size) <= 1.5 * VIEW_SIDE
        for tile in tiles[: min(count, len(planes)) if is_whole else count]:
            yield zoom, tile
        if is_whole:
            return
        zoom /= _SHRINK


def _tiles(plane: np.ndarray) -> list[np.ndarray]:
    """Cover a plane with views, or sample it if it is large. One that is too small is mirrored."""
    if min(plane.shape[:2]) < VIEW_SIDE:
        plane = np.pad(plane, [*((0, max(VIEW_SIDE - side, 0)) for side in plane.shape[:2]), (0, 0)], mode="symmetric")
    rows, columns = (
        np.linspace(0, side - VIEW_SIDE, min(math.ceil(side / VIEW_SIDE), _MOST_TILES)).astype(int)
        for side in plane.shape[:2]
    )
    return [plane[y : y + VIEW_SIDE, x : x + VIEW_SIDE] for y in rows for x in columns]


def _mean_near_peak(likelihood: np.ndarray) -> float:
    """Return the mean diameter within half an octave of the most likely one, which evens out the bins' steps."""
    peak = int(likelihood.argmax())
    near = slice(max(peak - 4, 0), peak + 5)
    weights = np.exp(likelihood[near] - likelihood[peak])
    return math.exp(np.average(np.log(_DIAMETERS[near]), weights=weights))
