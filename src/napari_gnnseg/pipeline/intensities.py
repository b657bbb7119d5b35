"""From any pixel values and channels to the 8-bit RGB picture that the networks see."""

import math
from collections.abc import Callable, Iterable

import cv2
import numpy as np

_CLIPPED_PERCENT = 0.1
# In units of the noise's 90th percentile; and the pixels that may still be hot ones.
_NOISE_REACH, RAREST = 3, 20
_SAMPLE = 1 << 16
_ROWS_AT_ONCE = 1 << 18
# Just over a half, so that no 8-bit value falls on a tie that its float copy would round the other way.
_HALF = 0.501
Limits = tuple[np.ndarray, np.ndarray]
"""The values that become black and white: one pair, or one per channel."""


def to_picture(
    image: np.ndarray, missing: np.ndarray | None = None, *, sparse: bool = False, limits: Limits | None = None
) -> np.ndarray:
    """Stretch ``image`` (..., Y, X, C) to uint8 RGB, by statistics of all its pixels that are not ``missing``.

    Any positive gain and offset of the values gives the same picture, so the dtype does not matter. Three
    channels are RGB and are stretched together. Any other number are stretched one by one and given a hue each.
    If its objects may be ``sparse``, the stretch reaches out for them. A part of an image is given its ``limits``.
    """
    if image.ndim > 3:
        sheet, holes = (
            image.reshape(-1, *image.shape[-2:]),
            None if missing is None else missing.reshape(-1, image.shape[-2]),
        )
        return to_picture(sheet, holes, sparse=sparse, limits=limits).reshape(*image.shape[:-1], 3)
    if missing is not None and missing.all():
        return np.zeros((*image.shape[:2], 3), np.uint8)
    low, high = limits or _range(image, missing, sparse=sparse)
    gain = 255 / np.where(high > low, high - low, np.inf)
    if image.dtype == np.uint8 and image.shape[2] == 3:  # By a table, which is many times as fast.
        picture = cv2.LUT(image, (((np.arange(256) - low) * gain).clip(0, 255) + _HALF).astype(np.uint8))
    else:
        picture = _stretched(image, missing, low, gain)
    if missing is not None:
        # The nearest known colour, so that the rim of a hole does not look like an object's.
        _, nearest = cv2.distanceTransformWithLabels(
            missing.astype(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
        )
        picture[missing] = picture[~missing][nearest[missing] - 1]
    return picture


def _stretched(image: np.ndarray, missing: np.ndarray | None, low: np.ndarray, gain: np.ndarray) -> np.ndarray:
    hues = None if image.shape[2] == 3 else _hues(gain > 0)
    picture = np.empty((*image.shape[:2], 3), np.uint8)
    rows = max(_ROWS_AT_ONCE // image.shape[1], 1)
    for start in range(0, len(image), rows):
        part = np.subtract(image[start : start + rows], low, dtype=np.float64)
        if missing is not None:
            part[missing[start : start + rows]] = 0
        part *= gain
        np.clip(part, 0, 255, out=part)
        if image.shape[2] == 1:
            picture[start : start + rows] = cv2.cvtColor((part + _HALF).astype(np.uint8), cv2.COLOR_GRAY2RGB)
        else:
            picture[start : start + rows] = (part if hues is None else part @ hues) + _HALF
    return picture


def black_and_white(frames: Iterable[tuple[np.ndarray, np.ndarray | None]]) -> Limits | None:
    """Limits that suit all these flat ``frames``, each with its missing pixels. None if there are no others."""
    found = [_range(*frame, sparse=True) for frame in frames if frame[1] is None or not frame[1].all()]
    return (np.min(found, axis=0)[0], np.max(found, axis=0)[1]) if found else None


def _range(image: np.ndarray, missing: np.ndarray | None, *, sparse: bool) -> Limits:
    def known(step: int) -> np.ndarray:
        pixels = image[::step, ::step] if missing is None else image[::step, ::step][~missing[::step, ::step]]
        return as_columns(pixels)

    def every() -> tuple[np.ndarray, int]:
        return (values := known(1)), len(values)

    return limits_of(known(sample_step(image.shape[0] * image.shape[1])), every, image.shape[2], sparse=sparse)


def sample_step(pixels: int) -> int:
    """Between the rows and the columns that are sampled. The rows of a volume's planes count in one sequence."""
    return max(math.isqrt(pixels // _SAMPLE), 1)


def as_columns(pixels: np.ndarray) -> np.ndarray:
    """One column for each stretch."""
    return pixels.reshape(-1, 1 if pixels.shape[-1] == 3 else pixels.shape[-1])


def limits_of(sample: np.ndarray, ends: Callable[[], tuple[np.ndarray, int]], channels: int, *, sparse: bool) -> Limits:
    """From a ``sample`` `as_columns`. If asked, ``ends`` gives at least all values' extremes, and their count."""
    if len(sample) == 0:
        sample = ends()[0]
    # This method ignores repetition, so grey saved as RGB has the range of the grey image.
    percents = [_CLIPPED_PERCENT, 100 - _CLIPPED_PERCENT]
    low, high = np.percentile(sample, percents, axis=0, method="inverted_cdf").astype(np.float64)
    if sparse:
        middle = np.percentile(sample, 50, axis=0, method="inverted_cdf").astype(np.float64)
        noise = np.percentile(np.abs(sample - middle), 90, axis=0, method="inverted_cdf")
        # Even the extremes of the sample are only noise, so the objects, if any, are rarer still.
        if (lost := np.maximum(high - middle, middle - low) < _NOISE_REACH * noise).any():
            values, count = ends()
            rare = min(RAREST * (3 if channels == 3 else 1), count // 1000)
            rarest = np.partition(values, [rare, len(values) - 1 - rare], axis=0)[[rare, -1 - rare]]
            low, high = np.where(lost, rarest, [low, high])
    flat = low == high
    if flat.any():  # A few small objects on an even ground.
        values = ends()[0]
        low, high = np.where(flat, values.min(0), low), np.where(flat, values.max(0), high)
    return low, high


def _hues(varies: np.ndarray) -> np.ndarray:
    """(C, 3) weights that spread the channels that vary from red to blue. A single one becomes grey."""
    count = int(varies.sum())
    weights = np.zeros((len(varies), 3))
    if count:
        distance = np.abs(np.linspace(0, 2, count)[:, None] - np.arange(3))
        share = np.clip(1 - distance, 0, None) if count > 2 else np.exp(-2 * distance)
        weights[varies] = share / share.sum(0)
    return weights
