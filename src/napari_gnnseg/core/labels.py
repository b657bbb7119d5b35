"""The sizes and centroids of the objects in a label image, and the overlap of two label images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from napari_gnnseg.core.boxes import Box


class Runs:
    """Labels as runs of one id along X, which are far fewer than the pixels."""

    def __init__(self, labels: np.ndarray) -> None:
        self.shape = labels.shape
        changes = np.ones(labels.shape, bool)
        np.not_equal(labels[..., 1:], labels[..., :-1], out=changes[..., 1:])
        self.starts = np.flatnonzero(changes)
        self.lengths = np.diff(self.starts, append=labels.size)
        self.ids, self.rows = np.unique(labels.flat[self.starts], return_inverse=True)
        """The ids that occur, 0 included, and each run's index among them."""

    def total(self, values: np.ndarray) -> np.ndarray:
        """Sum a value per run over each id but 0."""
        return np.bincount(self.rows, values)[self.ids != 0]


class Objects(NamedTuple):
    """The objects of one frame, one to a row."""

    ids: np.ndarray
    sizes: np.ndarray
    """Areas or volumes, in the unit of the spacing."""
    centres: np.ndarray

    @property
    def diameters(self) -> np.ndarray:
        """The diameters of discs or balls of the same sizes."""
        ndim = self.centres.shape[1]
        return (self.sizes * {2: 4, 3: 6}[ndim] / np.pi) ** (1 / ndim)


class Sums(NamedTuple):
    """Numbers that add up over the parts of a frame."""

    keys: np.ndarray
    values: np.ndarray
    """A row for each key."""

    @property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The two ids in each key, for the result of `overlaps`."""
        return self.keys >> 32, self.keys & 0xFFFFFFFF

    @staticmethod
    def of(parts: Sequence["Sums"]) -> "Sums":
        if len(parts) == 1:
            return parts[0]
        keys, which = np.unique(np.concatenate([part.keys for part in parts]), return_inverse=True)
        columns = np.concatenate([part.values for part in parts]).T
        return Sums(keys, np.column_stack([np.bincount(which, column, len(keys)) for column in columns]))


def moments(runs: Runs, box: Box | None = None) -> Sums:
    """Return each id's number of pixels and sums of coordinates. Pass the ``box`` if the runs cover only that."""
    *rows, first = np.unravel_index(runs.starts, runs.shape)
    pixels = runs.total(runs.lengths)
    sums = np.column_stack([runs.total(at * runs.lengths) for at in (*rows, first + (runs.lengths - 1) / 2)])
    corner = [span.start for span in box] if box else 0
    return Sums(runs.ids[runs.ids != 0], np.column_stack([pixels, sums + pixels[:, None] * corner]))


def objects_of(found: Sums, spacing: Sequence[float]) -> Objects:
    """Compute sizes and centroids from the `moments` of a whole frame."""
    pixels, sums = found.values[:, 0], found.values[:, 1 : 1 + len(spacing)]
    return Objects(found.keys, pixels * np.prod(spacing), sums / pixels[:, None] * spacing)


def overlaps(first: Runs, second: Runs) -> Sums:
    """Count the pixels that each two objects share. The keys are ``first id << 32 | second id``."""
    starts = np.union1d(first.starts, second.starts)
    lengths = np.diff(starts, append=np.prod(first.shape))
    u, v = (runs.ids[runs.rows[np.searchsorted(runs.starts, starts, "right") - 1]] for runs in (first, second))
    both = (u > 0) & (v > 0)
    keys, which = np.unique(u[both].astype(np.int64) << 32 | v[both].astype(np.int64), return_inverse=True)
    return Sums(keys, np.bincount(which, lengths[both], len(keys))[:, None])


def contingency_table(first: np.ndarray, second: np.ndarray, weights: np.ndarray | None = None) -> sparse.coo_array:
    """Count the elements with each pair of ids, 0 included, or sum their ``weights``. ``first`` gives the rows."""
    columns = int(second.max(initial=0)) + 1
    keys = first.astype(np.int64) * columns + second.astype(np.int64)
    pairs, sums = np.unique(keys, return_counts=True)
    if weights is not None:
        sums = np.bincount(np.searchsorted(pairs, keys), weights)
    return sparse.coo_array((sums.astype(float), np.divmod(pairs, columns)), (int(first.max(initial=0)) + 1, columns))
