"""Reading a frame through for what only the whole can say: its stretch, its noise and the size of its objects.

The samples are those that would be taken in memory, so the picture is the same.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from napari_gnnseg.boxes import Box, shape_of
from napari_gnnseg.inputs import Holed
from napari_gnnseg.pipeline.diameter import PLANES, large_diameter
from napari_gnnseg.pipeline.intensities import RAREST, Limits, as_columns, limits_of, sample_step, to_picture
from napari_gnnseg.pipeline.noise import blur_for, row_step
from napari_gnnseg.progress import ticking
from napari_gnnseg.streaming.job import Job, checksum_of
from napari_gnnseg.streaming.picture import Picture
from napari_gnnseg.streaming.workers import Workers
from napari_gnnseg.threads import Tick

# The objects' size is judged in a window of this side, around the box with the most contrast.
_WINDOW = {2: 4096, 3: 2048}


class Survey(NamedTuple):
    picture: Picture
    diameter: float | None
    checksum: int


class _Sample(NamedTuple):
    lattice: np.ndarray
    rows: Holed
    holes: bool
    checksum: int


def survey(workers: Workers, index: int) -> Survey:
    plan, boxes = workers.job.plan, workers.job.plan.source.layout.boxes()
    assert plan.network is not None
    config, spacing, picture = plan.network.config, plan.source.spacing, Picture(index, fourth=False)
    if plan.source.channels == 4:
        ends = np.array(workers.map("survey", _fourth_range, [(index, box) for box in boxes]))
        picture = replace(picture, fourth=bool(np.fmin.reduce(ends[:, 0]) != np.fmax.reduce(ends[:, 1])))
    limits, samples = _limits(workers, picture, boxes, sparse=config.background)
    picture = replace(picture, limits=limits, holes=any(sample.holes for sample in samples))
    if config.background and len(spacing) == 3:
        rows = [to_picture(*sample.rows, limits=limits) for sample in samples if len(sample.rows[0])]
        if (sigmas := blur_for(rows, spacing)) is not None:
            picture = replace(picture, sigmas=sigmas)
            picture = replace(picture, again=_limits(workers, picture, boxes, sparse=True)[0])
    diameter = plan.diameter
    if diameter is None and config.scale == "objects":
        liveliest = boxes[int(np.argmax([one.lattice.std(dtype=float) if one.lattice.size else 0 for one in samples]))]
        (diameter,) = workers.map("survey", _diameter, [(picture, liveliest)])
    return Survey(picture, diameter, checksum_of(np.array([sample.checksum for sample in samples])))


def _limits(workers: Workers, picture: Picture, boxes: list[Box], *, sparse: bool) -> tuple[Limits, list[_Sample]]:
    items = [(picture, box) for box in boxes]
    samples = workers.map("survey", _sample, items)
    lattice = np.concatenate([sample.lattice for sample in samples])

    def ends() -> tuple[np.ndarray, int]:
        values, counts = zip(*workers.map("survey", _extremes, items), strict=True)
        return np.concatenate(values) if sum(counts) else np.zeros((1, lattice.shape[1])), sum(counts)

    return limits_of(lattice, ends, samples[0].rows[0].shape[-1], sparse=sparse), samples


def _read(job: Job, picture: Picture, box: Box) -> Holed:
    values, missing = picture.read(job.plan.source, box)
    # A picture's holes have been filled.
    return values, missing if picture.limits is None else None


def _sample(job: Job, item: tuple[Picture, Box], tick: Tick) -> _Sample:
    (values, missing), box, shape = _read(job, *item), item[1], job.plan.source.layout.space_shape
    # Each row's number in the whole frame.
    numbers = np.ravel_multi_index(tuple(np.mgrid[box[:-1]]), shape[:-1])
    step = sample_step(math.prod(shape))
    at = numbers % step == 0, slice(-box[-1].start % step, None, step)
    lattice = values[at] if missing is None else values[at][~missing[at]]
    rows = (numbers % row_step(math.prod(shape)) == 0) & (len(shape) == 3)
    own = values[rows], None if missing is None else missing[rows]
    return _Sample(as_columns(lattice), own, missing is not None, checksum_of(values))


def _extremes(job: Job, item: tuple[Picture, Box], tick: Tick) -> tuple[np.ndarray, int]:
    values, missing = _read(job, *item)
    values, most = as_columns(values if missing is None else values[~missing]), 3 * RAREST + 1
    if len(values) <= 2 * most:
        return values, len(values)
    return np.partition(values, [most, -most], axis=0)[np.r_[:most, -most:0]], len(values)


def _fourth_range(job: Job, item: tuple[int, Box], tick: Tick) -> tuple[float, float]:
    values = job.plan.source.values(*item)[..., 3]
    return np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)


def _diameter(job: Job, item: tuple[Picture, Box], tick: Tick) -> float | None:
    (picture, around), source = item, job.plan.source
    assert job.plan.network is not None
    shape = source.layout.space_shape
    side = _WINDOW[len(shape)]
    middles = np.add([span.start for span in around], np.divide(shape_of(around), 2))[-2:]
    starts = np.minimum(middles - side / 2, np.subtract(shape[-2:], side)).clip(0).astype(int).tolist()
    window = tuple(slice(start, min(start + side, size)) for start, size in zip(starts, shape[-2:], strict=True))
    depths = [(slice(z, z + 1),) for z in range(0, shape[0], math.ceil(shape[0] / PLANES))] if len(shape) == 3 else [()]
    planes = [picture.read(source, (*depth, *window))[0] for depth in ticking(depths, tick)]
    return large_diameter(job.plan.network, np.concatenate(planes), source.spacing)
