"""Estimating the part of the optical flow that is the camera's motion."""

from functools import lru_cache

import numpy as np

_SAMPLES = 800
_ROUNDS = 10
# In grid pixels: the flow's own error, below which a residual says nothing.
_NOISE = 0.05


def camera_flow(flow: np.ndarray) -> np.ndarray:
    """Fit the motion of a plane to ``flow`` (2, Y, X) by robust least squares, favouring the image's border."""
    terms, prior = _terms(*flow.shape[1:])
    step = max(round((flow[0].size / _SAMPLES) ** 0.5), 1)
    at = np.s_[..., :: min(step, flow.shape[1] // 4 + 1), :: min(step, flow.shape[2] // 4 + 1)]
    design, seen, prior = terms[at].reshape(len(terms), 2, -1), flow[at].reshape(2, -1), prior[at].ravel()
    fitted = np.median(seen[:, prior >= np.median(prior)], axis=1, keepdims=True)
    for _ in range(_ROUNDS):
        misses = np.square(seen - fitted).sum(0)
        weighted = (design * (prior / (1 + misses / (np.median(misses) + _NOISE**2)) ** 2)).reshape(len(terms), -1)
        normal = weighted @ design.reshape(len(terms), -1).T + 1e-4 * np.eye(len(terms))
        parameters = np.linalg.solve(normal, weighted @ seen.ravel()).astype(np.float32)
        fitted = np.tensordot(parameters, design, 1)
    return np.tensordot(parameters, terms, 1)


@lru_cache(2)
def _terms(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the eight basis fields (8, 2, Y, X) of a plane's motion, and each grid pixel's weight in the fit."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, side, dtype=np.float32) for side in (height, width)), indexing="ij")
    prior = 0.3 + np.maximum(y * y, x * x)
    y, x, one, zero = y * (height / max(height, width)), x * (width / max(height, width)), y * 0 + 1, y * 0
    affine = [pair for term in (one, y, x) for pair in ((term, zero), (zero, term))]
    return np.array([*affine, (y * y, x * y), (x * y, x * x)]), prior
