"""The objects of one frame of labels, as a table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Runs:
    """A frame's labels as runs of one id along X, which are far fewer than its pixels."""

    def __init__(self, labels: np.ndarray) -> None:
        self.shape = labels.shape
        changes = np.ones(labels.shape, bool)
        changes[..., 1:] = labels[..., 1:] != labels[..., :-1]
        self.starts = np.flatnonzero(changes)
        self.lengths = np.diff(self.starts, append=labels.size)
        self.ids, self.rows = np.unique(labels[changes], return_inverse=True)
        """The ids that occur, 0 included, and each run's index among them."""

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum of a value per run, for each id but 0."""
        return np.bincount(self.rows, values)[self.ids != 0]


class Objects(NamedTuple):
    ids: np.ndarray
    sizes: np.ndarray
    """Areas or volumes, in the unit of the spacing."""
    centres: np.ndarray

    @property
    def diameters(self) -> np.ndarray:
        """Those of discs or balls of the same size."""
        ndim = self.centres.shape[1]
        return (self.sizes * {2: 4, 3: 6}[ndim] / np.pi) ** (1 / ndim)


def objects_of(runs: Runs, spacing: Sequence[float]) -> Objects:
    *rows, first = np.unravel_index(runs.starts, runs.shape)
    pixels = runs.total(runs.lengths)
    sums = [runs.total(at * runs.lengths) for at in (*rows, first + (runs.lengths - 1) / 2)]
    return Objects(
        runs.ids[runs.ids != 0], pixels * np.prod(spacing), np.column_stack(sums) / pixels[:, None] * spacing
    )


def overlaps(first: Runs, second: Runs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs of objects that share pixels, as rows of their `Objects`, and the number that they share."""
    starts = np.union1d(first.starts, second.starts)
    lengths = np.diff(starts, append=np.prod(first.shape))
    u, v = (
        runs.rows[np.searchsorted(runs.starts, starts, "right") - 1] - (runs.ids[0] == 0) for runs in (first, second)
    )
    both = (u >= 0) & (v >= 0)
    keys, which = np.unique(u[both].astype(np.int64) << 32 | v[both], return_inverse=True)
    return keys >> 32, keys & 0xFFFFFFFF, np.bincount(which, lengths[both], len(keys))
