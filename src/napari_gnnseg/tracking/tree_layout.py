"""Where each track lies in a drawing of the lineage trees."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_gnnseg.core.tracked import Parents


@dataclass(frozen=True)
class TreeLayout:
    """Tracks in the order of their ids. Each without daughters has a row, and a mother lies between her daughters."""

    ids: np.ndarray
    first: np.ndarray
    last: np.ndarray
    """The frames in which each track begins and ends."""
    rows: np.ndarray
    mothers: np.ndarray
    """The index of each track's mother, or -1."""
    points: np.ndarray
    """The result of `tracks` that was laid out."""

    @classmethod
    def of(cls, points: np.ndarray, parents: Parents) -> Self:
        """Lay out the result of `tracks`. Families come first, and then the tracks that have no relatives."""
        ids, starts, counts = np.unique(points[:, 0].astype(np.int64), return_index=True, return_counts=True)
        first, last = points[starts, 1].astype(int), points[starts + counts - 1, 1].astype(int)
        index = {label: place for place, label in enumerate(ids.tolist())}
        mothers, daughters = np.full(len(ids), -1), defaultdict[int, list[int]](list)
        for child, own in sorted(parents.items()):
            if child in index and own[0] in index:
                mothers[index[child]] = index[own[0]]
                daughters[index[own[0]]].append(index[child])

        roots = sorted(np.flatnonzero(mothers < 0).tolist(), key=lambda root: root not in daughters)
        rows, waiting, count = np.zeros(len(ids)), roots[::-1], 0
        while waiting:
            if (track := waiting.pop()) in daughters:
                waiting += daughters[track][::-1]
            else:
                rows[track], count = count, count + 1
        for mother in sorted(daughters, key=lambda track: -first[track]):
            rows[mother] = (rows[daughters[mother][0]] + rows[daughters[mother][-1]]) / 2
        return cls(ids, first, last, rows, mothers, points)

    def index_of(self, label: int) -> int | None:
        """Return the index of the track with this id, or None if there is none."""
        found = np.flatnonzero(self.ids == label)
        return int(found[0]) if len(found) else None

    def place_near(self, track: int, frame: int) -> np.ndarray:
        """Return the frame and the centroid of the track's object that is nearest in time to ``frame``."""
        own = self.points[self.points[:, 0] == self.ids[track], 1:]
        return own[np.abs(own[:, 0] - frame).argmin()]
