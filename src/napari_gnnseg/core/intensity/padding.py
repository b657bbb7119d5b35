"""Finding the areas that stitching, registration or an export has filled with one value, and covering them up."""

from typing import NamedTuple

import cv2
import numpy as np

from napari_gnnseg.core.intensity.thumbnail import Thumbnail

RUN = 24
"""Padding lies in rows or columns of at least this many equal pixels."""
FADE = 4
"""Missing pixels fade into the background within this distance."""
# An outline is a polygon if this share of it is on long, straight sides between sharp corners.
_STRAIGHT_SHARE = 0.75
_SHARP_TURN = np.radians(35)


class Fill(NamedTuple):
    """A value that stands for no measurement."""

    value: np.ndarray
    """(C,)"""
    only_in_runs: bool
    """Whether the specimen may have this value too, so that a lone pixel of it is real."""

    def pixels(self, image: np.ndarray) -> np.ndarray:
        """Return the pixels of ``image`` (..., Y, X, C) that were filled."""
        equal = equal_pixels(image, self.value)
        return in_runs(equal) if self.only_in_runs else equal


def equal_pixels(image: np.ndarray, value: np.ndarray) -> np.ndarray:
    """Return the pixels of ``image`` (..., Y, X, C) that have this ``value`` in all channels."""
    equal = image[..., 0] == value[0]
    for channel in range(1, len(value)):
        equal &= image[..., channel] == value[channel]
    return equal


def in_runs(equal: np.ndarray) -> np.ndarray:
    """Return the pixels of a mask (..., Y, X) that lie in a long row or column of it."""
    if np.count_nonzero(equal) < RUN:
        return np.zeros_like(equal)
    planes = equal.reshape(-1, *equal.shape[-2:]).view(np.uint8)
    runs = [_open(plane, (1, RUN + 1)) | _open(plane, (RUN + 1, 1)) for plane in planes]
    return np.stack(runs).view(bool).reshape(equal.shape)


def candidate_values(thumbnail: Thumbnail, known: np.ndarray) -> np.ndarray:
    """Return (N, C): the pixel values that padding might have. They are the extremes and those of two corners."""
    pixels = thumbnail.values.reshape(len(thumbnail.values), -1)
    if not known.all():
        pixels = pixels[:, known.ravel()]
    with np.errstate(over="ignore"):
        brightness = pixels.sum(0, dtype=np.float64)
    return np.unique(pixels[:, [0, -1, brightness.argmin(), brightness.argmax()]].T, axis=0)


def frames_an_image(padded: np.ndarray, thumbnail: Thumbnail) -> bool:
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


def is_one_field(rest: np.ndarray) -> bool:
    """Whether the ``rest`` (planes, Y, X) is mostly one large piece, unlike objects that a mask has cut out."""
    fullest = rest[rest.sum((1, 2)).argmax()]
    areas = cv2.connectedComponentsWithStats(fullest.view(np.uint8))[2][1:, cv2.CC_STAT_AREA]
    return bool(areas.max() > max(areas.sum() / 3, (2 * RUN) ** 2))


def cover(picture: np.ndarray, missing: np.ndarray, background: np.ndarray | None) -> None:
    """Paint over the ``missing`` pixels of a flat RGB ``picture``, so that the rim of a hole is no object's outline.

    They take the nearest known colour. With a ``background`` colour they fade into that, or an object at the rim
    would streak far into the hole.
    """
    if missing.all():
        picture[...] = 0 if background is None else background
        return
    distance, nearest = cv2.distanceTransformWithLabels(
        missing.astype(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    colours = picture[~missing][nearest[missing] - 1]
    if background is not None:
        faded = ((distance[missing, None] - 2) / (FADE - 2)).clip(0, 1)
        colours = np.rint(colours * (1 - faded) + background * faded)
    picture[missing] = colours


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
