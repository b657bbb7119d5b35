"""Affine maps, with which the training images are turned, zoomed and shifted."""

import cv2
import numpy as np


def rotation(angle: float) -> np.ndarray:
    """Return the (2, 2) matrix that turns by ``angle`` radians."""
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def centred_affine(linear: np.ndarray, size: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Extend ``linear`` to a (2, 3) map that takes the middle of an image of ``size`` to ``centre``.

    ``size`` and ``centre`` are (Y, X). The map acts on (x, y), as OpenCV expects.
    """
    return np.column_stack([linear, centre[::-1] - linear @ (size[::-1] - 1) / 2])


def warp(image: np.ndarray, to_source: np.ndarray, size: np.ndarray, interpolation: int) -> np.ndarray:
    """Sample an image of ``size`` (Y, X) through the map ``to_source``, mirroring ``image`` at its border."""
    flags = interpolation | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, to_source, size[::-1].tolist(), flags=flags, borderMode=cv2.BORDER_REFLECT)
