"""Choosing the model and the scale for a whole image, stack or batch, from a bounded sample of it.

The sample depends only on the image, so a run in memory and a streamed one make the same choices.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from napari_gnnseg.core.boxes import Box
from napari_gnnseg.core.intensity.noise import denoised
from napari_gnnseg.core.intensity.normalisation import normalise
from napari_gnnseg.core.options import MICROSCOPY_MODEL, PHOTO_MODEL
from napari_gnnseg.io.source import MaskedImage, Source
from napari_gnnseg.models.classifier import SUBJECTS
from napari_gnnseg.models.config import Config
from napari_gnnseg.segmentation.classify import PLANES, Guess, classify, is_blank

T = TypeVar("T")
VOTERS = 5
"""So many frames of a stack, or inputs of a batch, decide for all."""
# So many more are tried in the place of those that are blank.
_RESERVES = 32
# By the number of axes: the most pixels of a frame that is sampled whole, and the side of the window in a larger one.
_WHOLE, _WINDOW = {2: 1 << 22, 3: 1 << 24}, {2: 4096, 3: 2048}
# The specimen is looked for in tiles, so many along each side. The second number is used if the first finds nothing.
_TILE, _TILES_PER_SIDE = 1024, (4, 16)


class WholeFrame(NamedTuple):
    """A frame as it was read, and normalised in the mode "stains"."""

    stored: MaskedImage
    normalised: MaskedImage


class Guesser:
    """Guesses what the frames of ``source`` show. The classifier's answer for each is remembered."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._guesses: dict[int, Guess | None] = {}
        self.only_frame: WholeFrame | None = None
        """The image, if it is a single one and was sampled whole, so that it need not be read and normalised again."""

    def votes(self, device: torch.device) -> np.ndarray | None:
        """Return the probability of each of the `SUBJECTS`, or None if the image is blank."""
        guesses = self._guess_some(range(self._source.layout.count), device, needs_size=False)
        if not guesses:
            return None
        return np.mean([np.exp(guess.scores) for guess in guesses], axis=0)

    def diameter(
        self, index: int, config: Config, device: torch.device, rgb8: np.ndarray | None = None
    ) -> float | None:
        """Return the objects' diameter in a frame, if they are too large for the model at the image's own scale.

        A time-lapse has one answer for all frames. ``rgb8`` is the frame in the mode "stains", if it is at hand.
        """
        length = self._source.layout.length
        if length == 1 and rgb8 is not None and index not in self._guesses and self._is_sampled_whole:
            self._guesses[index] = _guess_of(rgb8, self._source.spacing, device, needs_size=True)
        first = index - index % length
        guesses = self._guess_some(range(first, first + length), device, needs_size=True)
        if not guesses:
            return None
        guesses.sort(key=lambda guess: guess.diameter)
        return guesses[len(guesses) // 2].large_diameter(config)

    @property
    def _is_sampled_whole(self) -> bool:
        shape = self._source.layout.space_shape
        return math.prod(shape) <= _WHOLE[len(shape)]

    def _guess_some(self, indices: range, device: torch.device, needs_size: bool) -> list[Guess]:
        """Return the guesses for a few evenly spaced frames that are not blank."""
        guesses = (self._guess(index, device, needs_size) for index in evenly_spaced(indices))
        return list(itertools.islice(filter(None, guesses), VOTERS))

    def _guess(self, index: int, device: torch.device, needs_size: bool) -> Guess | None:
        known = self._guesses.get(index)
        if index not in self._guesses or (needs_size and known is not None and math.isnan(known.diameter)):
            read_and_guess = self._guess_whole if self._is_sampled_whole else self._guess_window
            self._guesses[index] = read_and_guess(index, device, needs_size)
        return self._guesses[index]

    def _guess_whole(self, index: int, device: torch.device, needs_size: bool) -> Guess | None:
        stored = self._source.read(index)
        normalised = normalise(*stored, "stains")
        if self._source.layout.count == 1:
            self.only_frame = WholeFrame(stored, normalised)
        return _guess_of(normalised[0], self._source.spacing, device, needs_size)

    def _guess_window(self, index: int, device: torch.device, needs_size: bool) -> Guess | None:
        source, tried = self._source, []
        for tiles_per_side in _TILES_PER_SIDE:
            box = _window(source, index, tiles_per_side)
            if box in tried:
                break
            tried.append(box)
            rgb8, _ = normalise(*source.read(index, box), "stains")
            spacing = [size * span.step for size, span in zip(source.spacing, box, strict=True)]
            if (guess := _guess_of(rgb8, spacing, device, needs_size)) is not None:
                return guess._replace(pixel_size=min(source.spacing[-2:]))
        return None


def elect(votes: Iterable[np.ndarray | None], *, has_volume: bool) -> str:
    """Return the model with the most ``votes``. If all are blank, it is one that can find nothing."""
    counted = [one for one in votes if one is not None]
    if not counted:
        return MICROSCOPY_MODEL
    totals = dict(zip(SUBJECTS, np.sum(counted, axis=0), strict=True))
    if has_volume:
        del totals[PHOTO_MODEL]
    return max(totals, key=lambda subject: totals[subject])


def evenly_spaced(items: Sequence[T]) -> list[T]:
    """Return `VOTERS` evenly spaced items, followed by some reserves that are spread in the same way."""
    voters = np.linspace(0, len(items) - 1, VOTERS)
    # Steps of the golden ratio cover the whole range evenly, wherever they are stopped.
    reserves = np.arange(1, _RESERVES + 1) * 0.618034 % 1 * (len(items) - 1)
    places = np.concatenate([voters, reserves]).round().astype(int).tolist()
    return [items[place] for place in dict.fromkeys(places)]


def _guess_of(rgb8: np.ndarray, spacing: Sequence[float], device: torch.device, needs_size: bool) -> Guess | None:
    """Run the classifier on a normalised image or volume, unless it is blank."""
    if rgb8.ndim == 4:
        rgb8 = denoised(rgb8, None, spacing)
    return None if is_blank(rgb8) else classify(rgb8, spacing, device, needs_size)


def _window(source: Source, index: int, tiles_per_side: int) -> Box:
    """Return the part of a large frame that is sampled: some planes, and every second pixel if they are large."""
    shape = source.layout.space_shape
    side = _WINDOW[len(shape)]
    depths = [slice(0, depth, math.ceil(depth / PLANES)) for depth in shape[:-2]]
    height, width = (min(size, side) for size in shape[-2:])
    step = 2 if height * width > (side // 2) ** 2 else 1
    top = left = 0
    if (height, width) != shape[-2:]:
        rows, columns = (_tile_spans(size, tiles_per_side) for size in shape[-2:])
        tiles = [(*depths, row, column) for row in rows for column in columns]
        *_, row, column = max(tiles, key=lambda tile: _contrast(source.values(index, tile)))
        top, left = _start_around(row, height, shape[-2]), _start_around(column, width, shape[-1])
    return (*depths, slice(top, top + height, step), slice(left, left + width, step))


def _tile_spans(size: int, most: int) -> list[slice]:
    """Divide an axis into tiles, and return the middle one of each of at most ``most`` equal stretches."""
    count = math.ceil(size / _TILE)
    numbers = np.unique(((np.arange(most) + 0.5) * count / most).astype(int)).tolist()
    return [slice(number * _TILE, min((number + 1) * _TILE, size), 4) for number in numbers]


def _start_around(tile: slice, length: int, size: int) -> int:
    """Return the start of a window of ``length`` that has the ``tile`` in its middle, as far as ``size`` allows."""
    return int(np.clip((tile.start + tile.stop - length) // 2, 0, size - length))


def _contrast(values: np.ndarray) -> float:
    """Return how much neighbouring pixels differ. Unlike their spread, this is low at the border of any padding."""
    rows = values.reshape(-1, *values.shape[-2:]).astype(np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        changes = np.abs(np.diff(rows, axis=1))
        return float(changes.sum(where=np.isfinite(changes)) / max(changes.size, 1))
