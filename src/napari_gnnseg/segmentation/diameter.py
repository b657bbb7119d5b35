"""Estimating the size of the objects, with a model that knows only a range of sizes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from napari_gnnseg.models.heads.map_net import DEPTH, FOREGROUND, SIZE, UNIT_DIAMETER, MapHead
from napari_gnnseg.models.heads.orthoplanes import run_in_batches
from napari_gnnseg.models.model import Model
from napari_gnnseg.segmentation.scale import resize

# Objects of up to this many times the model's diameter are looked at as they are.
_TOLERANCE = 1.4
_SHRINK, _LEAST_SIDE, _CHECKS = 4, 12, 3
PLANES = 12
# A guess is doubtful below this certainty, or above this many pixels. Then so many pixels are looked at as they are.
_SURE, _HUGE, _SAMPLE_SIDE = 0.9, 300, 1024
# Shrinking by less than this loses no small object.
_HARMLESS = 2.0


class _Guess(NamedTuple):
    diameter: float
    """0 if there is no object."""
    certainty: float
    middles: np.ndarray
    """The inner parts of the objects in the middle plane."""


_NOTHING = _Guess(0, 0, np.zeros((1, 1), bool))


def large_diameter(model: Model, picture: np.ndarray, spacing: Sequence[float]) -> float | None:
    """The objects' diameter in the unit of ``spacing``, if they are too large to be looked at as they are.

    The model guesses it on small copies, in which a clump can pass for one object. So it guesses again at the
    scale that this suggests, until the guess holds.
    """
    planes = picture.reshape(-1, *picture.shape[-3:])
    planes = planes[:: math.ceil(len(planes) / PLANES)]
    usual, finest = model.config.diameter, min(spacing[-2:])

    def guess(step: float, planes: np.ndarray = planes) -> _Guess:
        shape = np.round(np.multiply(planes.shape[1:3], spacing[-2:]) / step).astype(int).tolist()
        if min(shape) < _LEAST_SIDE:
            return _NOTHING
        found = _guess(model, np.stack([resize(plane, shape) for plane in planes]))
        return found._replace(diameter=found.diameter * step)

    step = finest * _SHRINK
    found = guess(step)
    while found.diameter > usual * step and (coarser := guess(step := step * _SHRINK)).diameter:
        found = coarser
    for _ in range(_CHECKS):
        if found.diameter <= _TOLERANCE * usual * finest or not (again := guess(found.diameter / usual)).diameter:
            break
        found, holds = again, again.diameter > 0.8 * found.diameter
        if holds:
            break
    doubtful = found.certainty < _SURE or found.diameter > _HUGE * finest
    # An object that fills the field is uneven light.
    largest = (0.6 if doubtful else 0.9) * np.multiply(planes.shape[1:3], spacing[-2:]).max()
    if not _TOLERANCE * usual * finest < found.diameter < largest:
        return None
    if doubtful or found.diameter > _HARMLESS * usual * finest:
        window = tuple(
            slice(start := max(side - _SAMPLE_SIDE, 0) // 2, start + _SAMPLE_SIDE) for side in planes.shape[1:3]
        )
        close = guess(finest, planes[len(planes) // 2][None, *window])
        # From afar, a whole cell looks like a nucleus too. If it has small ones in it, they are the objects.
        if doubtful and 0 < close.diameter < 1.1 * usual * finest:
            return None
        large = ndimage.binary_dilation(ndimage.binary_opening(found.middles, iterations=2), iterations=int(usual / 3))
        around = resize(resize(large.astype(np.uint8), planes.shape[1:3])[window], close.middles.shape)
        if _count(close.middles & (around == 0)) > 2 * _count(ndimage.binary_opening(found.middles, iterations=2)) + 1:
            return None  # The large objects are the exception.
    return found.diameter


def _count(pieces: np.ndarray) -> int:
    return int((np.bincount(ndimage.label(pieces)[0].ravel())[1:] > 4).sum())


def _guess(model: Model, planes: np.ndarray) -> _Guess:
    maps = torch.cat([maps for _, (maps,) in run_in_batches(MapHead(model).draw, planes, model.device)])
    inside = maps[:, FOREGROUND]
    sizes = maps[:, SIZE][(inside > 1) & (maps[:, DEPTH] > 0)]
    if len(sizes) <= 3:
        return _NOTHING
    middles = ((inside > 1) & (maps[:, DEPTH] > 0))[len(maps) // 2].numpy()
    return _Guess(UNIT_DIAMETER * math.exp(sizes.median()), float(inside[inside > 0].sigmoid().mean()), middles)
