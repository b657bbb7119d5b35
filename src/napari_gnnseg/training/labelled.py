"""An image with its objects, as training sees it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

UNKNOWN = -1


@dataclass(frozen=True)
class Labelled:
    picture: np.ndarray
    """(Z, Y, X, 3) uint8. A flat image has one plane."""
    labels: np.ndarray
    """(Z, Y, X) int32: ids from 1, 0 for the background, and `UNKNOWN`."""
    spacing: Sequence[float] = (1.0, 1.0, 1.0)
    weight: float = 1.0
    """How often it is drawn, compared with the others."""
    source: str = "made up"
    """The name of its data set."""

    @cached_property
    def whole(self) -> bool:
        """Whether the labels run through the planes, so that sections across them can be learned from."""
        known = (self.labels != UNKNOWN).any((1, 2))
        return bool((known[1:] & known[:-1]).any())

    @cached_property
    def diameter(self) -> float:
        """The usual diameter, in pixels along X, of the objects' widest sections. NaN if there are none."""
        top = max(int(self.labels.max()), 0) + 1
        widest = np.max([np.bincount(plane[plane > 0], minlength=top) for plane in self.labels], axis=0)
        areas = widest[widest > 0] * self.spacing[1] / self.spacing[2]
        return 2 * math.sqrt(np.median(areas) / math.pi) if len(areas) else math.nan


def fill_walls(labels: np.ndarray) -> np.ndarray:
    """Give each pixel of label 0 to the nearest object."""
    nearest = ndimage.distance_transform_edt(labels <= 0, return_distances=False, return_indices=True)
    return np.where(labels == 0, labels[tuple(nearest)], labels)


def affinity_of(first: Tensor, second: Tensor, sparse: bool) -> tuple[Tensor, Tensor]:
    """Return the share of annotators who put two pixels in one object, and a weight of 1 where that is known.

    A sparse label is a whole object, so it is enough that one of the two pixels is labelled.
    """
    known = (torch.maximum if sparse else torch.minimum)(first[:, 0], second[:, 0]) != UNKNOWN
    return (first == second).float().mean(1), known.float()
