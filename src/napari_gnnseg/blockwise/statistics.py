"""Measuring what depends on a whole frame: its normalisation and its noise.

The samples are those that would be taken in memory, so the networks see the same image.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from napari_gnnseg.blockwise.executor import Workers
from napari_gnnseg.blockwise.job import Job, checksum_of
from napari_gnnseg.blockwise.normalised_frame import NormalisedFrame
from napari_gnnseg.core.boxes import Box, grown, within
from napari_gnnseg.core.intensity.noise import blur_for, row_step
from napari_gnnseg.core.intensity.normalisation import MARGIN, fit_normalisation
from napari_gnnseg.core.intensity.thumbnail import ImagePart
from napari_gnnseg.core.threads import Tick


class _Summary(NamedTuple):
    """What one box of the normalised frame adds to the statistics of the whole."""

    rows: np.ndarray
    """In a volume, the rows from which the noise is judged."""
    has_holes: bool


class Survey:
    """A `NormalisedImage` that is read in parts, by one task for each box of the frame."""

    def __init__(self, workers: Workers, index: int) -> None:
        self._workers, self._source = workers, workers.job.plan.source
        self._boxes, self._shape = self._source.layout.boxes(), self._source.layout.space_shape
        self.checksums: list[int] = []
        """One for each pass over the frame. The first is that of its stored pixels."""
        fourth = False
        if self._source.channels == 4:
            ends = np.array(workers.map("survey", _fourth_range, [(index, box) for box in self._boxes]))
            fourth = bool(np.fmin.reduce(ends[:, 0]) != np.fmax.reduce(ends[:, 1]))
        self.frame = NormalisedFrame(index, fourth)
        limits = fit_normalisation(self._scan, self._shape, workers.job.model.config.channels)
        self.frame = replace(self.frame, limits=limits)
        self._summaries = self._scan(partial(_summarise, self._shape))
        self.frame = replace(self.frame, holes=any(summary.has_holes for summary in self._summaries))

    def denoise(self) -> None:
        sigmas = blur_for([summary.rows for summary in self._summaries if len(summary.rows)], self._source.spacing)
        if sigmas is not None:
            self.frame = replace(self.frame, sigmas=sigmas)
            self.frame = replace(self.frame, again=fit_normalisation(self._scan, self._shape, "photo"))

    def _scan(self, work: Callable[[ImagePart], Any]) -> list[Any]:
        items = [(self.frame, box, work) for box in self._boxes]
        results, sums = zip(*self._workers.map("survey", _on_part, items), strict=True)
        self.checksums.append(checksum_of(np.array(sums)))
        return list(results)


def _on_part(job: Job, item: tuple[NormalisedFrame, Box, Callable[[ImagePart], Any]], tick: Tick) -> tuple[Any, int]:
    """Return the result of some work on one box of the frame, and a checksum of its pixels."""
    frame, box, work = item
    source = job.plan.source
    # A frame that is normalised needs no more than a median filter's margin.
    margin = MARGIN if frame.limits is None else 1
    outer = grown(box, [0, margin, margin][-len(box) :], source.layout.space_shape)
    values, missing = frame.read(source, outer)
    return work(ImagePart(values, missing, box, outer)), checksum_of(values)


def _summarise(shape: tuple[int, ...], part: ImagePart) -> _Summary:
    values = part.values[within(part.core, part.outer)]
    # Each row's number in the whole frame.
    numbers = np.ravel_multi_index(tuple(np.mgrid[part.core[:-1]]), shape[:-1])
    rows = (numbers % row_step(math.prod(shape)) == 0) & (len(shape) == 3)
    return _Summary(values[rows], part.missing is not None)


def _fourth_range(job: Job, item: tuple[int, Box], tick: Tick) -> tuple[float, float]:
    """Return the least and the greatest value of the fourth channel in a box."""
    values = job.plan.source.values(*item)[..., 3]
    return np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
