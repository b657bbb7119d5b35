"""Snapping the foreground's outline from the pixel grid to the edges in the image."""

import cv2
import numpy as np

from napari_gnnseg.core.boxes import grown

# Of the guided filter (He, Sun and Tang, ECCV 2010): its window in pixels, and the variance of colour that is no edge.
_WINDOW, _FLAT = 5, 50.0
_STEPS = 16


def outline(logits: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Return an int8 map of the image's size that is positive inside the foreground and negative outside.

    It is constant away from the outline, so it compresses well.
    """
    found = np.full(image.shape[:2], 1 - 2 * _STEPS, np.int8)
    level = cv2.resize(logits.clip(-8, 8), image.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    x, y, width, height = cv2.boundingRect((level > 0).view(np.uint8))
    if width:
        box = grown((slice(y, y + height), slice(x, x + width)), [2 * _WINDOW] * 2, level.shape)
        snapped = _guided(np.tanh(level[box] / 2), image[box].astype(np.float32))
        found[box] = np.floor(snapped * _STEPS).clip(-_STEPS, _STEPS - 1) * 2 + 1
    return found


def _guided(values: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Apply the guided filter to ``values``, with ``colours`` as the guide."""

    def mean(x: np.ndarray) -> np.ndarray:
        return cv2.blur(x, (_WINDOW, _WINDOW))

    def total(x: np.ndarray) -> np.ndarray:
        return cv2.transform(x, np.ones((1, 3)))

    usual, level = mean(colours), mean(values)
    covariance = mean(colours * values[..., None]) - usual * level[..., None]
    slopes = covariance / (total(mean(colours * colours) - usual * usual) + _FLAT)[..., None]
    return total(mean(slopes) * colours) + mean(level - total(slopes * usual))
