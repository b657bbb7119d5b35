"""`ObjectRuns`, with which a part of a frame is summed over its objects in one pass over the pixels."""

import numba
import numpy as np

from napari_gnnseg.core.boxes import Box

_SPARSEST = 16
"""Ids are looked up in a table if the largest is at most so many times the number of pixels, and else sorted."""


class ObjectRuns:
    """The runs of one id along X in a ``box`` of the labels, without the background."""

    def __init__(self, labels: np.ndarray, box: Box) -> None:
        # Only the pages that are written to take memory.
        ids, runs = np.empty(labels.size, np.uint64), np.empty((labels.size, 4), np.int32)
        count = _find_runs(_as_volume(labels), ids, runs)
        self._runs, self._ndim, self._corner = runs[:count], labels.ndim, np.array([span.start for span in box])
        distinct, self._rows = _numbered(ids[:count], _SPARSEST * labels.size)
        self.ids = distinct.astype(labels.dtype.newbyteorder("="))

    def moments(self) -> np.ndarray:
        """Return each object's number of pixels, and the sums of their coordinates in the frame."""
        sums = _sum_places(self._runs, self._rows, len(self.ids))
        return np.column_stack([sums[:, 0], sums[:, -self._ndim :] + sums[:, :1] * self._corner])

    def totals(self, channel: np.ndarray) -> np.ndarray:
        """Return the sum and the number of each object's finite values in a ``channel``."""
        return _sum_values(_as_volume(channel), self._runs, self._rows, len(self.ids))

    def extents(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each run's id, and where it starts and stops along each axis of the frame."""
        starts = self._runs[:, 3 - self._ndim : 3] + self._corner
        stops = starts + 1
        stops[:, -1] += self._runs[:, 3] - 1
        return self.ids[self._rows], starts, stops


def _as_volume(array: np.ndarray) -> np.ndarray:
    """Return the array with three axes, and in a form for which numba needs to compile only once per dtype."""
    dtype = array.dtype.newbyteorder("=")
    dtype = np.dtype(float) if dtype.kind == "f" and dtype != np.float32 else dtype
    return np.require(array, dtype, ["C", "W", "A", "E"]).reshape(-1, *array.shape[-2:])


def _numbered(ids: np.ndarray, largest_in_table: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct ids in rising order, and the index of each of ``ids`` among them."""
    if (largest := int(ids.max(initial=0))) > largest_in_table:
        return np.unique(ids, return_inverse=True)
    occurs, rows = np.zeros(largest + 1, bool), np.empty(largest + 1, np.intp)
    occurs[ids.view(np.int64)] = True
    distinct = np.flatnonzero(occurs)
    rows[distinct] = np.arange(len(distinct))
    return distinct, rows[ids.view(np.int64)]


@numba.njit(cache=True, nogil=True)
def _find_runs(labels: np.ndarray, ids: np.ndarray, runs: np.ndarray) -> int:
    """Fill in each run's id, and its z, y, first x and length. Return the number of runs."""
    count, width = 0, labels.shape[2]
    for z in range(labels.shape[0]):
        for y in range(labels.shape[1]):
            row, start = labels[z, y], 0
            while start < width:
                label, stop = row[start], start + 1
                while stop < width and row[np.uint64(stop)] == label:
                    stop += 1
                if label:
                    ids[count] = label
                    runs[count, 0], runs[count, 1], runs[count, 2], runs[count, 3] = z, y, start, stop - start
                    count += 1
                start = stop
    return count


@numba.njit(cache=True, nogil=True)
def _sum_places(runs: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    sums = np.zeros((count, 4))
    for run in range(len(runs)):
        row, length = rows[run], float(runs[run, 3])
        sums[row, 0] += length
        sums[row, 1] += length * runs[run, 0]
        sums[row, 2] += length * runs[run, 1]
        sums[row, 3] += length * (runs[run, 2] + (length - 1) / 2)
    return sums


@numba.njit(cache=True, nogil=True, fastmath={"reassoc"})
def _sum_values(channel: np.ndarray, runs: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    sums = np.zeros((count, 2))
    for run in range(len(runs)):
        z, y, start, total, known = runs[run, 0], runs[run, 1], runs[run, 2], 0.0, 0
        for x in range(start, start + runs[run, 3]):
            value = channel[z, y, np.uint64(x)]
            if np.isfinite(value):
                total += value
                known += 1
        sums[rows[run], 0] += total
        sums[rows[run], 1] += known
    return sums
