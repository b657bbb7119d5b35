"""Counting the pixels that the objects of two labellings share, part by part and for ids of any size."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Overlaps(NamedTuple):
    """Each pair of ids that occurs, 0 included, in rising order, and its number of pixels."""

    first: np.ndarray
    second: np.ndarray
    pixels: np.ndarray

    @staticmethod
    def between(first: np.ndarray, second: np.ndarray) -> "Overlaps":
        """Count the pairs in two arrays of one shape."""
        first, second = first.ravel(), second.ravel()
        changes = np.ones(first.size, bool)
        changes[1:] = (first[1:] != first[:-1]) | (second[1:] != second[:-1])
        starts = np.flatnonzero(changes)
        return Overlaps.of([Overlaps(first[starts], second[starts], np.diff(starts, append=first.size))])

    @staticmethod
    def of(parts: Sequence["Overlaps"]) -> "Overlaps":
        """Add up the counts of several parts."""
        first, second, pixels = map(np.concatenate, zip(*parts, strict=True))
        (first_ids, rows), (second_ids, columns) = (np.unique(ids, return_inverse=True) for ids in (first, second))
        width = max(len(second_ids), 1)
        pairs, which = np.unique(rows * width + columns, return_inverse=True)
        return Overlaps(first_ids[pairs // width], second_ids[pairs % width], np.bincount(which, pixels))

    @property
    def of_objects(self) -> np.ndarray:
        """The mask of the pairs in which neither id is the background."""
        return (self.first != 0) & (self.second != 0)

    def sizes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each pair, the whole size of its first and of its second object."""
        rows, columns = (np.unique(ids, return_inverse=True)[1] for ids in (self.first, self.second))
        return np.bincount(rows, self.pixels)[rows], np.bincount(columns, self.pixels)[columns]
