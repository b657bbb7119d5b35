"""The measurements that add up over the parts of a frame: position, size, intensity and the bounding box."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from napari_gnnseg.core.boxes import Box
from napari_gnnseg.core.labels import Objects, Sums, objects_of
from napari_gnnseg.core.progress import ticking
from napari_gnnseg.measuring.inputs import Inputs
from napari_gnnseg.measuring.object_runs import ObjectRuns


class Totals(NamedTuple):
    """The objects of one frame, and their intensities."""

    objects: Objects
    intensities: np.ndarray
    """The sum over each object's finite pixels, as (channels, objects)."""
    counts: np.ndarray
    """The number of those pixels."""

    @property
    def means(self) -> np.ndarray:
        return self.intensities / np.where(self.counts > 0, self.counts, np.nan)


def totals_of(inputs: Inputs, index: int, tick: Callable[[], None]) -> Totals:
    """Go through the frame at ``index``, and call ``tick`` before each of its parts."""
    sums = Sums.of([_sums_in(inputs, index, box) for box in ticking(inputs.labels.boxes, tick)])
    of_channels = sums.values[:, 1 + len(inputs.labels.spacing) :].T
    return Totals(objects_of(sums, inputs.labels.spacing), of_channels[::2], of_channels[1::2])


def _sums_in(inputs: Inputs, index: int, box: Box) -> Sums:
    runs = ObjectRuns(inputs.labels.read(index, box), box)
    channels = inputs.image.read(index, box) if inputs.image else []
    return Sums(runs.ids, np.column_stack([runs.moments(), *map(runs.totals, channels)]))


class Bounds:
    """The bounding boxes of a frame's objects, which grow as its parts are added."""

    def __init__(self, ids: np.ndarray, shape: tuple[int, ...]) -> None:
        self.ids, self._shape = ids, shape
        self.starts = np.full((len(ids), len(shape)), max(shape))
        self.stops = np.zeros_like(self.starts)

    def add(self, labels: np.ndarray, box: Box) -> None:
        ids, starts, stops = ObjectRuns(labels, box).extents()
        rows = np.searchsorted(self.ids, ids)
        for axis in range(len(box)):
            np.minimum.at(self.starts[:, axis], rows, starts[:, axis])
            np.maximum.at(self.stops[:, axis], rows, stops[:, axis])

    def touch_border(self) -> np.ndarray:
        """Return whether each object has a pixel on a side of the frame."""
        return ((self.starts == 0) | (self.stops == self._shape)).any(axis=1)
