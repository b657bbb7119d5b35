"""Finding the areas that stitching, registration or an export has filled with one value, and covering them up."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from napari_gnnseg.core.intensity.specks import dilate, find_objects
from napari_gnnseg.core.intensity.thumbnail import Thumbnail, percentile_range, pixel_noise

RUN = 24
"""Padding lies in rows or columns of at least this many equal pixels."""
FADE = 4
"""Missing pixels fade into the background within this distance."""
# An outline is a polygon if this share of it is on long, straight sides between sharp corners.
_STRAIGHT_SHARE = 0.75
_SHARP_TURN = np.radians(35)
_IN_RUNS = 0.8
_MOST_FILLS = 3
# A far value on a smaller share of the pixels is that of hot or dead pixels, which keep their objects' labels.
_NO_DATA_SHARE = 0.005


class Fill(NamedTuple):
    """A value that stands for no measurement."""

    value: np.ndarray
    """(C,)"""
    only_in_runs: bool
    """Whether the specimen may have this value too, so that a lone pixel of it is real."""

    def pixels(self, image: np.ndarray) -> np.ndarray:
        """Return the pixels of ``image`` (..., Y, X, C) that were filled."""
        equal = _equal_pixels(image, self.value)
        return _in_runs(equal) if self.only_in_runs else equal


def find_padding(thumbnail: Thumbnail, *, by_outline: bool) -> tuple[list[Fill] | None, np.ndarray]:
    """Return the padding and the no-data values, if any, and the pixels of the thumbnail that are clear of them."""
    fills, known = [], thumbnail.known
    for _ in range(_MOST_FILLS):
        for value in _candidate_values(thumbnail, known):
            fill, rest = _judge_value(value, thumbnail, known, by_outline=by_outline)
            if rest is not known:
                break
        else:
            break
        known = rest
        if fill is not None:
            fills.append(fill)
    return fills or None, known


def add_padding(image: np.ndarray, missing: np.ndarray | None, fills: Sequence[Fill] | None) -> np.ndarray | None:
    for fill in fills or ():
        if (padded := fill.pixels(image)).any():
            missing = padded if missing is None else missing | padded
    return missing


def _judge_value(
    value: np.ndarray, thumbnail: Thumbnail, known: np.ndarray, *, by_outline: bool
) -> tuple[Fill | None, np.ndarray]:
    """Return ``value`` as a fill if its pixels are missing, and the ``known`` pixels that may still set the range."""
    equal = _equal_pixels(np.moveaxis(thumbnail.values, 0, -1), value) & thumbnail.known
    count = np.count_nonzero(equal)
    if count < RUN:
        return None, known
    padded = _in_runs(equal)
    # A background of few grey levels has some runs by chance, but most of its equal pixels are in none.
    is_area = np.count_nonzero(padded) > _IN_RUNS * count
    rest = known & ~equal
    if is_area:
        near = dilate(padded, 1)
        rim = near & ~padded
        # Runs also stop short between a masked object and the border, along straight lines that are no edges.
        has_edges = np.count_nonzero(rim & equal) <= np.count_nonzero(rim) / 8
        # Interpolation mixes the padding into the pixels beside it.
        rest &= ~near
        # A missing tile is dark. Something bright in the middle of an image is a saturated object.
        on_border = padded[:, [0, -1]].any() or padded[..., [0, -1]].any()
        may_be_padding = rest.any() and (on_border or value.mean() < thumbnail.medians[:, rest].mean())
        if by_outline and has_edges and may_be_padding and _frames_an_image(padded, thumbnail):
            return Fill(value, only_in_runs=True), rest
    equal_medians = _equal_pixels(np.moveaxis(thumbnail.medians, 0, -1), value)
    rest &= ~equal_medians
    if not rest.any():
        return None, known

    side = _side_of_gap(value, thumbnail, rest)
    if not ((is_area or side) and _is_one_field(rest) and _is_far(value, thumbnail, rest)):
        return None, known
    is_scattered = np.count_nonzero(equal & equal_medians) < count / 2
    if is_area or (count > _NO_DATA_SHARE * equal.size and (side < 0 or is_scattered)):
        return Fill(value, only_in_runs=not side), rest
    # Small bright patches might be saturated cells, so they stay in the image.
    return None, rest


def _side_of_gap(value: np.ndarray, thumbnail: Thumbnail, rest: np.ndarray) -> int:
    """Return -1 if a wide gap parts ``value`` from all the ``rest`` above it, 1 if from all below it, or else 0.

    A clipped object or background leaves no gap, because the pixels on its rim have the values in between.
    """
    for level, values in zip(value.tolist(), thumbnail.values, strict=True):
        others = values[rest]
        sample = np.sort(others[:: len(others) // 1024 + 1])
        middle = float(sample[len(sample) // 2])
        halfway = level / 2 + middle / 2
        if level < middle and float(others.min()) > halfway:
            return -1
        if level > middle and float(others.max()) < halfway:
            return 1
    return 0


def _is_far(value: np.ndarray, thumbnail: Thumbnail, rest: np.ndarray) -> bool:
    """Whether ``value`` lies far outside the range of the ``rest`` in a channel that has objects there."""
    for level, values, medians in zip(value.tolist(), thumbnail.values, thumbnail.medians, strict=True):
        black, white = percentile_range(np.sort(medians[rest]))
        if max(black - level, level - white) > white - black:
            medians = medians.astype(np.float64)
            if len(find_objects(medians, rest, pixel_noise(values, medians, rest)).areas) > 2:
                return True
    return False


def _equal_pixels(image: np.ndarray, value: np.ndarray) -> np.ndarray:
    """Return the pixels of ``image`` (..., Y, X, C) that have this ``value`` in all channels."""
    equal = image[..., 0] == value[0]
    for channel in range(1, len(value)):
        equal &= image[..., channel] == value[channel]
    return equal


def _in_runs(equal: np.ndarray) -> np.ndarray:
    """Return the pixels of a mask (..., Y, X) that lie in a long row or column of it."""
    if np.count_nonzero(equal) < RUN:
        return np.zeros_like(equal)
    planes = equal.reshape(-1, *equal.shape[-2:]).view(np.uint8)
    runs = [_open(plane, (1, RUN + 1)) | _open(plane, (RUN + 1, 1)) for plane in planes]
    return np.stack(runs).view(bool).reshape(equal.shape)


def _candidate_values(thumbnail: Thumbnail, known: np.ndarray) -> np.ndarray:
    """Return (N, C): the pixel values that padding might have. They are the extremes and those of two corners."""
    pixels = thumbnail.values.reshape(len(thumbnail.values), -1)
    if not known.all():
        pixels = pixels[:, known.ravel()]
    with np.errstate(over="ignore"):
        brightness = pixels.sum(0, dtype=np.float64)
    return np.unique(pixels[:, [0, -1, brightness.argmin(), brightness.argmax()]].T, axis=0)


def _frames_an_image(padded: np.ndarray, thumbnail: Thumbnail) -> bool:
    """Whether the ``padded`` pixels have straight edges, and what they leave is a measured, noisy image.

    A background that was masked or clipped is one value too, but it follows the objects' curved outlines.
    """
    rest = thumbnail.known & ~padded
    varies = (thumbnail.values != thumbnail.medians).any(0)
    if rest.mean() < 0.02 or varies[rest].mean() < 0.05:
        return False
    straight = total = 0.0
    for plane in rest:
        if plane.all():
            continue
        for outline in cv2.findContours(plane.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
            lengths, are_straight = _sides(outline, plane.shape)
            straight += lengths[are_straight].sum()
            total += lengths.sum()
    return straight >= _STRAIGHT_SHARE * total


def _is_one_field(rest: np.ndarray) -> bool:
    """Whether the ``rest`` (planes, Y, X) is mostly one large piece, unlike objects that a mask has cut out."""
    fullest = rest[rest.sum((1, 2)).argmax()]
    areas = cv2.connectedComponentsWithStats(fullest.view(np.uint8))[2][1:, cv2.CC_STAT_AREA]
    return bool(areas.max() > max(areas.sum() / 3, (2 * RUN) ** 2))


def cover(rgb8: np.ndarray, missing: np.ndarray, background: np.ndarray | None) -> None:
    """Paint over the ``missing`` pixels of a flat RGB ``rgb8``, so that the rim of a hole is no object's outline.

    They take the nearest known colour. With a ``background`` colour they fade into that, or an object at the rim
    would streak far into the hole.
    """
    if missing.all():
        rgb8[...] = 0 if background is None else background
        return
    distance, nearest = cv2.distanceTransformWithLabels(
        missing.astype(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    colours = rgb8[~missing][nearest[missing] - 1]
    if background is not None:
        faded = ((distance[missing, None] - 2) / (FADE - 2)).clip(0, 1)
        colours = np.rint(colours * (1 - faded) + background * faded)
    rgb8[missing] = colours


def _open(mask: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    line = np.ones(shape, np.uint8)
    return cv2.dilate(cv2.erode(mask, line, borderValue=0), line)


def _sides(outline: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the lengths of an outline's sides, but for those on the image's border, and which are straight."""
    corners = cv2.approxPolyDP(outline, 1.5, closed=True)[:, 0]
    following = np.roll(corners, -1, axis=0)
    sides = following - corners
    lengths = np.hypot(*sides.T)
    headings = np.arctan2(*sides.T)
    turns = np.abs((headings - np.roll(headings, 1) + np.pi) % (2 * np.pi) - np.pi)
    sharp = turns > _SHARP_TURN

    last = np.array(shape[::-1]) - 1
    on_border = ((corners == 0) & (following == 0) | (corners == last) & (following == last)).any(1)
    # A side that is parallel to an axis may be a short step between two tiles.
    long_enough = lengths >= np.where((sides == 0).any(1), RUN / 2, RUN)
    ends_sharply = (sharp | np.roll(on_border, 1)) & np.roll(sharp | on_border, -1)
    return lengths[~on_border], (long_enough & ends_sharply)[~on_border]
