"""Perimeters for pixels that are not square, which scikit-image does not measure."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

_STEPS = ((0, 1), (1, 1), (1, 0), (1, -1))


def perimeter(mask: np.ndarray, spacing: Sequence[float]) -> float:
    """Return the length of the lines through the centres of the object's border pixels, around its holes too."""
    import cv2

    lines = cv2.findContours(np.pad(mask, 1).astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    return sum(cv2.arcLength((line * spacing[::-1]).astype(np.float32), closed=True) for line in lines)


def perimeter_crofton(mask: np.ndarray, spacing: Sequence[float]) -> float:
    """Estimate the perimeter by Crofton's formula, from how often lines in four directions enter the object.

    Each direction is weighted by the angle that it stands for, as in Legland, Kiêu and Devaux, 2007.
    """
    height, width = spacing
    diagonal = math.atan2(height, width)
    angles = diagonal, math.pi / 4, math.pi / 2 - diagonal, math.pi / 4
    total = 0.0
    for (down, right), angle in zip(_STEPS, angles, strict=True):
        entries = np.count_nonzero(mask & ~ndimage.shift(mask, (down, right), order=0))
        between_lines = height * width / math.hypot(down * height, right * width)
        total += angle * between_lines * entries
    return total
