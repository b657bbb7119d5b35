"""Smoothing a noisy volume, since a network that sees one plane at a time cannot pool over the others."""

from collections.abc import Sequence

import cv2
import numpy as np

from napari_gnnseg.core.intensity.normalisation import fit_in_memory

# The blur in pixels, by the share of the volume's spread that is noise. With nothing else, there is nothing to find.
_SHARES, _SIGMAS = (0.35, 0.6, 0.95, 0.97), (0, 1.3, 1.3, 0)
_LEAST_SIGMA = 0.4
_SAMPLE = 1 << 18


def denoised(volume: np.ndarray, missing: np.ndarray | None, spacing: Sequence[float]) -> np.ndarray:
    """Smooth a uint8 RGB volume as far as it is noisy, and normalise it again."""
    rows = volume.reshape(-1, *volume.shape[2:])[:: row_step(volume[..., 0].size)]
    sigmas = blur_for([rows], spacing)
    if sigmas is None:
        return volume
    volume = smoothed(volume, sigmas)
    return fit_in_memory(volume, missing, "photo").apply(volume, None)[0]


def row_step(voxels: int) -> int:
    """Return the step between the rows from which the noise is estimated."""
    return voxels // _SAMPLE + 1


def blur_for(pieces: Sequence[np.ndarray], spacing: Sequence[float]) -> list[float] | None:
    """Return the sigma along each axis, or None for no blur, from ``pieces`` (rows, X, 3) of the volume."""
    rows = [piece.sum(-1, dtype=np.float32) for piece in pieces]
    values, changes = (np.concatenate([one.ravel() for one in kind]) for kind in (rows, map(np.diff, rows)))
    if not len(changes) or not values.std():
        return None
    sigma = float(np.interp(changes.std() / np.sqrt(2) / values.std(), _SHARES, _SIGMAS))
    return None if sigma < _LEAST_SIGMA else [min(sigma * min(spacing[1:]) / step, 4 * sigma) for step in spacing]


def smoothed(volume: np.ndarray, sigmas: Sequence[float]) -> np.ndarray:
    along_z, along_y, along_x = sigmas
    planes = np.stack([cv2.GaussianBlur(plane, (0, 0), sigmaX=along_x, sigmaY=along_y) for plane in volume])
    return cv2.GaussianBlur(planes.reshape(len(planes), -1), (1, 0), sigmaX=1, sigmaY=along_z).reshape(volume.shape)
