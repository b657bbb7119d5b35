"""Telling the specimen from specks of dirt that are far brighter or darker, in one channel of a thumbnail."""

import math
from typing import NamedTuple

import cv2
import numpy as np

# Things that cover more than this share of the image are the specimen, however bright they are.
_LARGEST_SHARE = 0.1
# Objects stand out by this many times the pixel noise, or by this many times the usual unevenness of the ground.
_OVER_NOISE, _OVER_GROUND = 10, 8
# Fewer grey levels than this are the rounding errors of a dark, compressed background.
_LEAST_LEVELS = 12
_LEAST_AREA = 4
# Objects count in proportion to their signal-to-noise ratio, in units of the first value and up to the second.
_CLEAR, _CLEAREST = 45, 200
_MOST_LEVELS_TRIED = 8
# In 8-bit steps: how far a hot or dead pixel is from all its neighbours.
_LONE = 48


class Blobs(NamedTuple):
    areas: np.ndarray
    signal_to_noise: float


def without_specks(medians: np.ndarray, known: np.ndarray, noise: float) -> np.ndarray:
    """Return the ``known`` pixels that are not on or around a speck.

    A speck is a rare thing that stands well apart from all else in brightness, while the rest of the image has
    more objects. Without such objects the rare things are the specimen, and are kept.
    """
    values = medians[known]
    contrast = np.abs(medians - np.median(values[:: len(values) // 4096 + 1])) * known
    kept = known
    level = contrast.max() / 2
    for _ in range(_MOST_LEVELS_TRIED):
        bright = contrast > level
        if level <= _OVER_NOISE * noise or np.count_nonzero(bright) > _LARGEST_SHARE * len(values):
            break
        areas = _areas(bright)
        rest = known & ~dilate(bright, 2 + math.sqrt(areas.max()) / 2)
        remaining = contrast * rest
        stands_apart = np.count_nonzero(remaining > 2 / 3 * level) <= _LEAST_AREA
        if stands_apart and _outweigh(find_objects(medians, rest, noise), areas):
            kept = rest
        level = min(level, remaining.max()) / 2
    return kept


def find_objects(medians: np.ndarray, known: np.ndarray, noise: float) -> Blobs:
    """Find the patches that stand out sharply from the ground around them."""
    values = np.sort(medians[known])
    if np.count_nonzero(np.diff(values)) < _LEAST_LEVELS:
        return Blobs(np.zeros(0, int), 0)
    darkest, ground, brightest = values[[len(values) // 1000, len(values) // 2, -1 - len(values) // 1000]]
    contrast = max(brightest - ground, ground - darkest)

    flat = np.where(known, medians - ground, 0).clip(-2 * contrast, 2 * contrast).astype(np.float32)
    window = (max(flat.shape[1:]) // 6 + 1,) * 2
    deviation = np.abs(flat - np.stack([cv2.blur(plane, window) for plane in flat])) * known
    unevenness = np.median(deviation[known][:: len(values) // 4096 + 1])

    least = max(min(_OVER_NOISE * noise, _OVER_GROUND * unevenness), contrast / 4, 2 * noise)
    areas = _areas(deviation > least)
    return Blobs(areas[areas >= _LEAST_AREA], contrast / max(noise, contrast / _CLEAREST, 1e-300))


def mend_lone_pixels(rgb8: np.ndarray) -> None:
    """Paint over the clipped pixels of a flat image that are far brighter or darker than all their neighbours."""
    ring = np.ones((3, 3), np.uint8)
    ring[1, 1] = 0
    brightest, darkest = cv2.dilate(rgb8, ring), cv2.erode(rgb8, ring)
    is_hot = (rgb8 == 255) & (brightest < 255 - _LONE)
    is_dead = (rgb8 == 0) & (darkest > _LONE)
    if rgb8[..., 0].size > 1:
        np.copyto(rgb8, cv2.addWeighted(brightest, 0.5, darkest, 0.5, 0), where=is_hot | is_dead)


def _outweigh(objects: Blobs, specks: np.ndarray) -> bool:
    """Whether the faint ``objects`` are more likely to be the specimen than the things with the areas ``specks``.

    Many, large and clear objects speak for it. Many specks speak strongly against it, since dirt is rare.
    """
    for_objects = len(objects.areas) * objects.areas.sum() * objects.signal_to_noise / _CLEAR
    for_specks = max(int(np.count_nonzero(specks >= _LEAST_AREA)), 1) ** 2 * specks.sum()
    return bool(for_objects > for_specks)


def _areas(mask: np.ndarray) -> np.ndarray:
    sheet = mask.reshape(-1, mask.shape[-1]).view(np.uint8)
    return cv2.connectedComponentsWithStats(sheet)[2][1:, cv2.CC_STAT_AREA]


def dilate(mask: np.ndarray, radius: float) -> np.ndarray:
    square = np.ones((2 * int(radius) + 1,) * 2, np.uint8)
    return np.stack([cv2.dilate(plane.view(np.uint8), square) for plane in mask]).view(bool)
