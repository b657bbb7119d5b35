"""A picture of a result, to check it by eye."""

import cv2
import numpy as np

from napari_gnnseg.metrics.boundaries import boundary_map

_TINT, _COLOURS = 0.4, 4099


def overlay(picture: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The uint8 RGB ``picture`` with each object tinted and outlined in white. Label 0 is left as it is."""
    ids = np.arange(_COLOURS)
    # Steps of the golden ratio keep the hues of nearby ids apart.
    hsv = np.stack([ids * 0.618034 % 1 * 179, 255 - ids % 3 * 50, np.full(len(ids), 255)], axis=-1)
    colours = cv2.cvtColor(hsv[None].astype(np.uint8), cv2.COLOR_HSV2RGB)[0]
    shown = cv2.addWeighted(picture, 1 - _TINT, colours[labels.astype(np.uint64) % _COLOURS], _TINT, 0)
    shown[labels == 0] = picture[labels == 0]
    width = max(max(labels.shape) // 800, 1)
    shown[cv2.dilate(np.ascontiguousarray(boundary_map(labels), np.uint8), np.ones((width, width), np.uint8)) > 0] = 255
    return shown
