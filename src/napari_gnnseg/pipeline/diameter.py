"""Estimating the size of the objects, with a model that knows only a range of sizes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from napari_gnnseg.models.map_net import DEPTH, FOREGROUND, SIZE, UNIT_DIAMETER
from napari_gnnseg.models.model import Model
from napari_gnnseg.pipeline.map_stage import draw_in_batches
from napari_gnnseg.pipeline.scale import resize

# Objects of up to this many times the model's diameter are looked at as they are.
_TOLERANCE = 1.4
_SHRINK, _LEAST_SIDE, _PLANES, _CHECKS = 4, 12, 12, 3
# A guess is doubtful below this certainty, or above this many pixels. Then so many pixels are looked at as they are.
_SURE, _HUGE, _SAMPLE_SIDE = 0.9, 300, 1024


class _Guess(NamedTuple):
    diameter: float
    """0 if there is no object."""
    certainty: float


def large_diameter(model: Model, picture: np.ndarray, spacing: Sequence[float]) -> float | None:
    """The objects' diameter in the unit of ``spacing``, if they are too large to be looked at as they are.

    The model guesses it on small copies, in which a clump can pass for one object. So it guesses again at the
    scale that this suggests, until the guess holds.
    """
    planes = picture.reshape(-1, *picture.shape[-3:])
    planes = planes[:: math.ceil(len(planes) / _PLANES)]
    usual, finest = model.config.diameter, min(spacing[-2:])

    def guess(step: float, planes: np.ndarray = planes) -> _Guess:
        shape = np.round(np.multiply(planes.shape[1:3], spacing[-2:]) / step).astype(int).tolist()
        if min(shape) < _LEAST_SIDE:
            return _Guess(0, 0)
        cells, certainty = _guess(model, np.stack([resize(plane, shape) for plane in planes]))
        return _Guess(cells * step, certainty)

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
    if found.diameter <= _TOLERANCE * usual * finest:
        return None
    if found.certainty < _SURE or found.diameter > _HUGE * finest:
        # From afar, a whole cell looks like a nucleus too. If it has small ones in it, they are the objects.
        starts = [max(side - _SAMPLE_SIDE, 0) // 2 for side in planes.shape[1:3]]
        middle = planes[len(planes) // 2][None, *(slice(start, start + _SAMPLE_SIDE) for start in starts)]
        if 0 < guess(finest, middle).diameter < 1.1 * usual * finest:
            return None
    return found.diameter


def _guess(model: Model, planes: np.ndarray) -> _Guess:
    maps = torch.cat([maps for _, maps in draw_in_batches(model, planes)])
    inside = maps[:, FOREGROUND]
    sizes = maps[:, SIZE][(inside > 1) & (maps[:, DEPTH] > 0)]
    if len(sizes) <= 3:
        return _Guess(0, 0)
    return _Guess(UNIT_DIAMETER * math.exp(sizes.median()), float(inside[inside > 0].sigmoid().mean()))
