"""Smoothing a noisy volume, since a network that sees one plane at a time cannot pool over the others."""

from collections.abc import Sequence

import cv2
import numpy as np

from napari_gnnseg.pipeline.intensities import to_picture

# The blur in pixels, by the share of the picture's spread that is noise. With nothing else, there is nothing to find.
_SHARES, _SIGMAS = (0.35, 0.6, 0.95, 0.97), (0, 1.3, 1.3, 0)
_LEAST_SIGMA = 0.4
_SAMPLE = 1 << 18


def denoised(picture: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    """A uint8 RGB volume, smoothed as far as it is noisy, and stretched again."""
    rows = picture.reshape(-1, *picture.shape[2:])
    rows = rows[:: rows[..., 0].size // _SAMPLE + 1].sum(-1, dtype=np.float32)
    if rows.shape[1] < 2 or not rows.std():
        return picture
    sigma = float(np.interp(np.diff(rows).std() / np.sqrt(2) / rows.std(), _SHARES, _SIGMAS))
    if sigma < _LEAST_SIGMA:
        return picture
    along_z, along_y, along_x = (min(sigma * min(spacing[1:]) / step, 4 * sigma) for step in spacing)
    planes = np.stack([cv2.GaussianBlur(plane, (0, 0), sigmaX=along_x, sigmaY=along_y) for plane in picture])
    sheet = cv2.GaussianBlur(planes.reshape(len(planes), -1), (1, 0), sigmaX=1, sigmaY=along_z)
    return to_picture(sheet.reshape(picture.shape), sparse=True)
