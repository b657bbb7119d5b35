"""Normalising any pixel values and channels to the 8-bit RGB that the networks see.

The values that become black and white come from the specimen alone. Hot pixels, specks, padding and empty channels
do not count. Any positive gain and offset of the values gives the same result, so the dtype does not matter.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np

from napari_gnnseg.core.boxes import whole_box
from napari_gnnseg.core.intensity.padding import FADE, RUN, Fill, add_padding, cover, find_padding
from napari_gnnseg.core.intensity.specks import mend_lone_pixels, without_specks
from napari_gnnseg.core.intensity.thumbnail import (
    ImagePart,
    Scan,
    Thumbnail,
    find_extremes,
    percentile_range,
    pixel_noise,
    take_thumbnail,
)
from napari_gnnseg.core.options import Channels

MARGIN = RUN + FADE
"""A part of an image is normalised as the whole would be if it is read with this margin in Y and X."""

# After the median filter, noise stays within this many of its standard deviations.
_NOISE_REACH = 3
_LEAKED_LEVELS = 24
_PIXELS_AT_ONCE = 1 << 18
# Just over a half, so that no 8-bit value falls on a tie that its float copy would round the other way.
_HALF = 0.501


@dataclass(frozen=True)
class Normalisation:
    """The mapping of one image's values to RGB, which can be applied to any part of it."""

    black: np.ndarray
    """(C,): the value of each channel that becomes 0."""
    white: np.ndarray
    hues: np.ndarray
    """(C, 3): what each channel adds to red, green and blue."""
    padding: Sequence[Fill] | None = None
    """The padding and the no-data values, if there are any."""
    background: np.ndarray | None = None
    """(3,): the colour that covers missing pixels. Without it they take the nearest colour."""
    mends_pixels: bool = False
    """Whether hot and dead pixels are painted over."""

    def apply(self, image: np.ndarray, missing: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        """Return ``image`` (..., Y, X, C) as uint8 RGB, and its ``missing`` pixels with the padding added."""
        missing = add_padding(image, missing, self.padding)
        rgb8 = self._stretch(image.reshape(-1, *image.shape[-2:])).reshape(*image.shape[:-1], 3)
        for plane in np.ndindex(rgb8.shape[:-3]):
            if self.mends_pixels:
                mend_lone_pixels(rgb8[plane])
            if missing is not None and missing[plane].any():
                cover(rgb8[plane], missing[plane], self.background)
        return rgb8, missing

    def _stretch(self, image: np.ndarray) -> np.ndarray:
        gain = 255 / np.where(self.white > self.black, self.white - self.black, np.inf)
        is_rgb = np.array_equal(self.hues, np.eye(3))
        is_grey = np.array_equal(self.hues, np.ones((1, 3)))
        if image.dtype == np.uint8 and (is_rgb or is_grey):  # By a table, which is many times as fast.
            table = ((np.arange(256)[:, None] - self.black) * gain).clip(0, 255) + _HALF
            stretched = cv2.LUT(image, table.astype(np.uint8)[None])
            return cv2.cvtColor(stretched, cv2.COLOR_GRAY2RGB) if is_grey else stretched

        used = np.flatnonzero(self.hues.any(1))
        rgb8 = np.empty((*image.shape[:2], 3), np.uint8)
        rows = max(_PIXELS_AT_ONCE // image.shape[1], 1)
        for start in range(0, len(image), rows):
            with np.errstate(over="ignore", invalid="ignore"):
                part = np.subtract(image[start : start + rows, :, used], self.black[used], dtype=np.float64)
                part *= gain[used]
            # Unlike clip, these also turn NaN into a number.
            np.fmin(np.fmax(part, 0, out=part), 255, out=part)
            if len(used) == 1:
                rgb8[start : start + rows] = cv2.cvtColor((part + _HALF).astype(np.uint8), cv2.COLOR_GRAY2RGB)
            else:
                rgb8[start : start + rows] = part @ self.hues[used] + _HALF
        return rgb8


class _Channel(NamedTuple):
    """What a thumbnail says about the specimen in one channel."""

    values: np.ndarray
    """The sorted values, without those of hot pixels and specks."""
    noise: float
    has_signal: bool
    """Whether anything in the thumbnail is more than noise."""


def normalise(
    image: np.ndarray, missing: np.ndarray | None = None, channels: Channels = "photo"
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return ``image`` (..., Y, X, C) as uint8 RGB, and its ``missing`` pixels with any padding added."""
    return fit_in_memory(image, missing, channels).apply(image, missing)


def to_rgb8(image: np.ndarray, missing: np.ndarray | None = None, *, limits: Normalisation | None = None) -> np.ndarray:
    """Return a photograph, or frames of a movie, as uint8 RGB. A part of one is given the whole one's ``limits``."""
    return (limits or fit_in_memory(image, missing, "photo")).apply(image, missing)[0]


def movie_normalisation(frames: Iterable[tuple[np.ndarray, np.ndarray | None]]) -> Normalisation | None:
    """Return one normalisation that suits all these frames of a movie, or None if all their pixels are missing."""
    found = [fit_in_memory(*frame, "photo") for frame in frames if frame[1] is None or not frame[1].all()]
    if not found:
        return None
    black = np.min([one.black for one in found], axis=0)
    white = np.max([one.white for one in found], axis=0)
    hues = np.eye(3) if len(black) == 3 else channel_hues(np.flatnonzero(white > black), len(black))
    return Normalisation(black, white, hues)


def fit_normalisation(scan: Scan, shape: Sequence[int], channels: Channels) -> Normalisation:
    """Find the normalisation of an image or volume of ``shape``, whose parts ``scan`` reads with the `MARGIN`."""
    thumbnail = take_thumbnail(scan, shape)
    count = len(thumbnail.values)
    if not thumbnail.known.any():
        darkest, brightest = find_extremes(scan)
        return Normalisation(darkest, brightest, channel_hues(np.flatnonzero(brightest > darkest), count))

    padding, known = find_padding(thumbnail, by_outline=channels != "photo")
    found = []
    for values, medians in zip(thumbnail.values, thumbnail.medians, strict=True):
        own = known
        if count > 1 and channels != "photo":
            # Aligning the channels pads each in its own place. The others still show objects there.
            _, own = find_padding(Thumbnail(values[None], medians[None], known), by_outline=False)
        found.append(_describe(values, medians, own))
    black, white = np.transpose([percentile_range(channel.values) for channel in found])
    middle = np.array([channel.values[len(channel.values) // 2] for channel in found])

    # Objects that are too rare for the percentiles are looked for among all the pixels.
    in_use = np.array([channel.has_signal for channel in found])
    if not in_use.all():
        darkest, brightest = find_extremes(lambda work: scan(partial(_outside_padding, work, padding)))
        for index in np.flatnonzero(~in_use):
            black[index] = min(black[index], darkest[index])
            white[index] = max(white[index], brightest[index])
            reach = max(middle[index] - darkest[index], brightest[index] - middle[index])
            in_use[index] = reach > _NOISE_REACH * found[index].noise
    if channels != "photo" and count > 1:
        in_use &= ~_are_compression_errors(found, thumbnail, white - black)
    # If there is only noise, that is what the networks get to see.
    used = np.flatnonzero(in_use if in_use.any() else white - black == np.max(white - black))

    hues = channel_hues(_by_brightness(found, used, black, white) if channels == "stains" else used, count)
    if (channels == "photo" and count == 3) or (channels == "rgb" and len(used) == 3):
        shared = black[used].min(), white[used].max()
        if all(found[index].has_signal for index in used):
            shared = percentile_range(np.sort(np.concatenate([found[index].values for index in used])))
        black, white = np.full(count, shared[0]), np.full(count, shared[1])
        hues = np.eye(3) if count == 3 else hues

    normalisation = Normalisation(black, white, hues)
    if channels == "photo":
        return normalisation
    background = normalisation.apply(middle[None, None], None)[0][0, 0]
    # In heavy noise, a hot pixel cannot be told from the others, and mending some would make patches of them.
    is_quiet = all(found[index].noise < (white[index] - black[index]) / 16 for index in used)
    return replace(normalisation, padding=padding, background=background, mends_pixels=is_quiet)


def fit_in_memory(image: np.ndarray, missing: np.ndarray | None, channels: Channels) -> Normalisation:
    """Find the normalisation of a whole ``image`` (..., Y, X, C)."""
    box = whole_box(image.shape[:-1])
    return fit_normalisation(lambda work: [work(ImagePart(image, missing, box, box))], image.shape[:-1], channels)


def _are_compression_errors(found: Sequence[_Channel], thumbnail: Thumbnail, spans: np.ndarray) -> np.ndarray:
    """Say for each channel whether it holds just the few grey levels that JPEG leaks from a full one.

    Such a leak is grainy or very faint. ``spans`` are the channels' ranges from black to white.
    """
    steps = [np.diff(channel.values) for channel in found]
    levels = spans / [step[step > 0].min(initial=np.inf) for step in steps]
    leaked = levels < min(levels.max() / 6, _LEAKED_LEVELS)
    for index in np.flatnonzero(leaked):
        values, medians = (x[index][thumbnail.known].astype(np.float64) for x in (thumbnail.values, thumbnail.medians))
        is_grainy = np.std(values - medians) > np.std(values) / 2
        # JPEG has 8 bits. A mask has a single step, and is no leak.
        is_faint = levels.max() < 256 and 1 < levels[index] < levels.max() / 10
        leaked[index] = is_grainy or is_faint
    return leaked


def _outside_padding(work: Callable[[ImagePart], Any], fills: Sequence[Fill] | None, part: ImagePart) -> Any:
    return work(part._replace(missing=add_padding(part.values, part.missing, fills)))


def _describe(values: np.ndarray, medians: np.ndarray, known: np.ndarray) -> _Channel:
    medians = medians.astype(np.float64)
    noise = pixel_noise(values, medians, known)
    specimen = without_specks(medians, known, noise)
    smooth = np.sort(medians[specimen])
    low, high = percentile_range(smooth)
    middle = smooth[len(smooth) // 2]

    # Hot and dead pixels lie well outside the range of the medians.
    slack = max(5 * noise, (high - low) / 4)
    raw = np.sort(values[specimen].astype(np.float64))
    raw = raw[np.searchsorted(raw, low - slack) : np.searchsorted(raw, high + slack, side="right")]
    # Noise of less than one grey level is rare flicker by a whole level, and a little of it passes the median filter.
    if 4 * np.count_nonzero(smooth != middle) < np.count_nonzero(flickers := raw != middle):
        noise = max(noise, float(np.abs(raw[flickers] - middle).min()) / 2)
    has_specks = specimen is not known
    has_signal = has_specks or max(high - middle, middle - low) > _NOISE_REACH * noise
    return _Channel(raw if len(raw) else smooth, noise, has_signal)


def _by_brightness(found: Sequence[_Channel], used: np.ndarray, black: np.ndarray, white: np.ndarray) -> np.ndarray:
    """Sort the ``used`` channels by their mean after the stretch, which does not depend on their stored order."""
    spans = np.where(white > black, white - black, 1)
    means = [(found[index].values.mean() - black[index]) / spans[index] for index in used]
    return used[np.argsort(means, kind="stable")]


def channel_hues(used: Sequence[int] | np.ndarray, channels: int) -> np.ndarray:
    """Return (C, 3) weights that spread the ``used`` channels from red to blue. A single one becomes grey."""
    used = used if len(used) else [0]
    distance = np.abs(np.linspace(0, 2, len(used))[:, None] - np.arange(3))
    share = np.clip(1 - distance, 0, None) if len(used) > 2 else np.exp(-2 * distance)
    weights = np.zeros((channels, 3))
    weights[used] = share / share.sum(0)
    return weights
