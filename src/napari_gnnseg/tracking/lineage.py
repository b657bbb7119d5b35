"""The result of linking: each object's track, each track's parent, and how sure each link is."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Links(NamedTuple):
    """The links that the network scored, one to a row: all that were chosen, and each object's runner-up."""

    frames: np.ndarray
    """Shape (n, 2): the earlier frame and the later one, which are more than 1 apart over a gap."""
    labels: np.ndarray
    """Shape (n, 2): the two objects' labels in their own frames, as they were before linking."""
    probability: np.ndarray
    chosen: np.ndarray


@dataclass(frozen=True)
class Lineage:
    """Tracks, numbered from 1 in the order in which they begin. At a division, both daughters begin new ones."""

    labels: list[np.ndarray]
    """The labels that occur in each frame, in ascending order and without 0."""
    ids: list[np.ndarray]
    """The track of each of ``labels``."""
    parents: dict[int, list[int]]
    """For each daughter's id, a list with her mother's."""
    links: Links

    @property
    def tables(self) -> list[np.ndarray]:
        """For each frame, a new array that maps its labels to track ids. For sparse labels, use `relabel`."""
        tables = [np.zeros(int(labels.max(initial=0)) + 1, int) for labels in self.labels]
        for table, labels, ids in zip(tables, self.labels, self.ids, strict=True):
            table[labels] = ids
        return tables

    def relabel(self, t: int, labels: np.ndarray) -> np.ndarray:
        """Return the track ids, as uint32, for labels of frame ``t`` in any shape. The labels may be of any size."""
        known = np.insert(self.labels[t], 0, 0).astype(labels.dtype)
        ids = np.insert(self.ids[t], 0, 0).astype(np.uint32)
        return ids[np.searchsorted(known, labels)]
