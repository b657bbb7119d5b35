"""How far each pixel of a flat labelling is from an outline."""

from typing import NamedTuple

import cv2
import numpy as np


class Outlines(NamedTuple):
    distance: np.ndarray
    """In pixels, to the nearest outline. It is a half on both sides of one."""
    depth: np.ndarray
    """That distance as a share of the greatest in the same piece of an object, and 0 outside the objects."""


def find_outlines(labels: np.ndarray) -> Outlines:
    """Labels below 0 are unknown, and there is no outline beside them."""
    on_outline = np.zeros(labels.shape, bool)
    for first, second in (np.s_[:-1], np.s_[1:]), (np.s_[:, :-1], np.s_[:, 1:]):
        cut = (labels[first] != labels[second]) & (labels[first] >= 0) & (labels[second] >= 0)
        on_outline[first] |= cut
        on_outline[second] |= cut
    distance = np.minimum(cv2.distanceTransform((~on_outline).view(np.uint8), cv2.DIST_L2, 5), len(labels)) + 0.5

    # A section through a volume may pass through one object twice, so each piece has its own greatest distance.
    inside = labels > 0
    count, pieces = cv2.connectedComponents((inside & ~on_outline).view(np.uint8), connectivity=4)
    deepest = np.full(count, 1.5, np.float32)
    np.maximum.at(deepest, pieces.ravel(), distance.ravel())
    return Outlines(distance, inside * np.where(on_outline, np.float32(0.1), distance / deepest[pieces]))
