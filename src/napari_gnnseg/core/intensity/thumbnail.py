"""Statistics of a whole image or volume, gathered part by part.

An image in memory is a single part. A streamed one has many, and gives the same numbers.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from napari_gnnseg.core.boxes import Box, within

_PIXELS_PER_PLANE = 1 << 16
_PLANES = 12
_PIXELS_AT_ONCE = 1 << 18
# The extremes are the values of this rank, so that a few stray pixels do not set them.
_EXTREME_RANK = 6
# One pixel in so many is clipped at each end of the range.
_CLIPPED = 1000


class ImagePart(NamedTuple):
    """A box of an image, read with a margin around it."""

    values: np.ndarray
    """(..., Y, X, C): the pixels of ``outer``."""
    missing: np.ndarray | None
    """The pixels that have no value, if there are any."""
    core: Box
    outer: Box


Scan = Callable[[Callable[[ImagePart], Any]], list[Any]]
"""Calls a function on each part of an image, and returns the results."""


class Thumbnail(NamedTuple):
    """The pixels on an even lattice, which includes the image's first and last rows and columns."""

    values: np.ndarray
    """(C, planes, Y, X), in the image's dtype."""
    medians: np.ndarray
    """The same after a 3x3 median filter at full resolution, which removes hot and dead pixels."""
    known: np.ndarray
    """(planes, Y, X): the pixels that are not missing."""


def take_thumbnail(scan: Scan, shape: Sequence[int]) -> Thumbnail:
    """Sample an image or volume of ``shape``."""
    height, width = shape[-2:]
    step = max(math.sqrt(height * width / _PIXELS_PER_PLANE), 1)
    counts = [*(min(depth, _PLANES) for depth in shape[:-2]), math.ceil(height / step), math.ceil(width / step)]
    lattice = [np.linspace(0, size - 1, count).round().astype(int) for size, count in zip(shape, counts, strict=True)]

    pieces = scan(partial(_sample_part, lattice))
    example = pieces[0][1].values
    values = np.zeros((len(example), *counts), example.dtype)
    medians = np.zeros_like(values)
    known = np.zeros(counts, bool)
    for box, piece in pieces:
        values[:, *box], medians[:, *box], known[box] = piece

    planes = (-1, *counts[-2:])
    return Thumbnail(values.reshape(len(values), *planes), medians.reshape(len(values), *planes), known.reshape(planes))


def find_extremes(scan: Scan) -> np.ndarray:
    """Return (2, C): each channel's darkest and brightest values, among all pixels but hot and dead ones."""
    candidates = np.sort(np.concatenate(scan(_extreme_values), axis=1), axis=1)
    if not candidates.size:
        return np.zeros((2, len(candidates)))
    rank = min(_EXTREME_RANK, (candidates.shape[1] - 1) // 2)
    return candidates[:, [rank, -1 - rank]].T.astype(np.float64)


def pixel_noise(values: np.ndarray, medians: np.ndarray, known: np.ndarray) -> float:
    """Estimate the standard deviation of the pixel noise, without the largest deviations."""
    every = np.count_nonzero(known) // 8192 + 1
    deviations = np.sort(np.abs(values[known][::every] - medians[known][::every]))
    usual = deviations[: len(deviations) - len(deviations) // 30]
    with np.errstate(over="ignore"):
        return 1.2 * float(np.sqrt(np.mean(usual**2)))


def percentile_range(ordered: np.ndarray) -> tuple[float, float]:
    """Return the least and the greatest of the sorted values, after clipping both ends."""
    kept = without_ends(ordered)
    return float(kept[0]), float(kept[-1])


def without_ends(ordered: np.ndarray) -> np.ndarray:
    """Drop the lowest and the highest thousandth of the sorted values."""
    clipped = len(ordered) // _CLIPPED
    return ordered[clipped : len(ordered) - clipped]


def _sample_part(lattice: Sequence[np.ndarray], part: ImagePart) -> tuple[Box, Thumbnail]:
    """Return the box of the thumbnail that lies in this part, and its pixels."""
    box = tuple(
        slice(*np.searchsorted(at, [span.start, span.stop])) for at, span in zip(lattice, part.core, strict=True)
    )
    places = [at[own] - span.start for at, own, span in zip(lattice, box, part.outer, strict=True)]
    return box, _sample(part, places)


def _extreme_values(part: ImagePart) -> np.ndarray:
    """Return (C, N): the ends of the medians. They are taken strip by strip, which needs little memory."""
    *planes, rows, columns = (np.arange(span.start, span.stop) for span in within(part.core, part.outer))
    height = max(_PIXELS_AT_ONCE // len(columns), 1)
    ends = []
    for plane in itertools.product(*planes):
        for start in range(0, len(rows), height):
            strip = _sample(part, [*(np.array([at]) for at in plane), rows[start : start + height], columns])
            ends.append(_ends(np.stack([medians[strip.known] for medians in strip.medians])))
    return _ends(np.concatenate(ends, axis=1))


def _ends(values: np.ndarray) -> np.ndarray:
    count = _EXTREME_RANK + 1
    if values.shape[1] <= 2 * count:
        return values
    return np.sort(values, axis=1)[:, np.r_[:count, -count:0]]


def _sample(part: ImagePart, places: Sequence[np.ndarray]) -> Thumbnail:
    *planes, rows, columns = places
    values = part.values.view(np.uint8) if part.values.dtype == bool else part.values
    lattice = np.ix_(*places)
    known = np.ones([len(at) for at in places], bool) if part.missing is None else ~part.missing[lattice]

    def take_rows(array: np.ndarray, at: np.ndarray) -> np.ndarray:
        return array[np.ix_(*planes, at)]

    def three_rows(at: np.ndarray) -> np.ndarray:
        found = take_rows(values, at)
        if part.missing is not None:
            found = np.where(take_rows(part.missing, at)[..., None], np.nan, found)
        return found

    # The median of the medians of three columns is nearly the true median, and many times as fast.
    above, middle, below = (three_rows(at) for at in _with_neighbours(rows, values.shape[-3]))
    vertical = _median_of_three(above, middle, below)
    medians = _median_of_three(*(vertical.take(at, -2) for at in _with_neighbours(columns, values.shape[-2])))
    centres = middle.take(columns, -2)
    if part.missing is not None:
        centres, medians = (np.where(known[..., None], x, 0).astype(values.dtype) for x in (centres, medians))
    return Thumbnail(np.moveaxis(centres, -1, 0), np.moveaxis(medians, -1, 0), known)


def _with_neighbours(at: np.ndarray, size: int) -> list[np.ndarray]:
    """Return the indices before ``at``, itself, and those after it, mirrored at the ends of the axis."""
    last = size - 1
    return [np.minimum(np.abs(at - 1), last), at, np.maximum(last - np.abs(last - at - 1), 0)]


def _median_of_three(first: np.ndarray, second: np.ndarray, third: np.ndarray) -> np.ndarray:
    """Return the elementwise median, ignoring NaN."""
    return np.fmax(np.fmin(first, second), np.fmin(np.fmax(first, second), third))
