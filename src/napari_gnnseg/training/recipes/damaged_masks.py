"""Damaging true masks in the ways in which segmentation methods err."""

from itertools import pairwise

import cv2
import numpy as np
import torch

from napari_gnnseg.refinement.appearance import rescale
from napari_gnnseg.refinement.evidence import Scene
from napari_gnnseg.training.random_fields import blur, log_uniform, smooth_noise


def drifting(rng: np.random.Generator, draws: np.ndarray) -> np.ndarray:
    """Make independent ``draws`` (T, ...) depend on time: they flicker, drift, or partly stay for good."""
    memory, lasting = rng.choice([0, 0.5, 0.8, 0.93]), rng.choice([0, 1]) * rng.uniform(0.3, 0.95)
    for before, now in pairwise(draws[1:]):
        now[:] = memory * before + np.sqrt(1 - memory**2) * now
    return (lasting * draws[0] + np.sqrt(1 - lasting**2) * draws[1:]).astype(np.float32)


def noise(rng: np.random.Generator, shape: tuple[int, ...], grain: float) -> np.ndarray:
    """Return smooth noise (T, Y, X) with a standard deviation of about 1."""
    coarse = drifting(rng, rng.standard_normal([shape[0] + 1, *(int(side / grain) + 2 for side in shape[1:])]))
    return np.stack([cv2.resize(frame, shape[:0:-1], interpolation=cv2.INTER_CUBIC) for frame in coarse])


def method_scores(rng: np.random.Generator, scene: Scene, truth: np.ndarray, severity: float) -> np.ndarray:
    """Return the scores (T, Y, X) of a made-up method, which are above 0 on what it takes for the object.

    ``truth`` is the share of each step of the crop that is on the object, and ``severity`` is from 0 to about 1.
    """
    size = float(np.sqrt(truth.sum() / len(truth))) + 2
    signed = 2 * truth - 1
    if rng.random() < 0.2:  # It lags.
        signed[1:] += rng.uniform(0.2, 0.6) * (signed[:-1] - signed[1:])
    if rng.random() < 0.7:  # Its outline wobbles.
        signed = _warped(rng, signed, size, (0.02 * size + 0.8) * severity)
    # A coarse view rounds the outline and loses thin parts. A wide one makes errors likelier near the outline.
    coarse, wide = 0.5 + 0.06 * size * severity * rng.random(), size * rng.uniform(0.08, 0.3)
    scores = np.stack([blur(frame, coarse) + 0.7 * blur(frame, wide) for frame in signed])
    swell, bursts = (drifting(rng, rng.standard_normal((len(truth) + 1, 1, 1))) for _ in range(2))
    scores += severity * (rng.normal(0.1, 0.22) + 0.1 * swell)
    # Slight faults are everywhere, and grave ones in a few places.
    scores += severity * rng.uniform(0.1, 0.7) * _faults(rng, scene, truth.shape, size)
    for side in (-1, 1):
        excess = _faults(rng, scene, truth.shape, size) + rng.uniform(0, 0.5) * bursts - rng.uniform(0.5, 2.4)
        scores += side * rng.uniform(1, 3) * np.sqrt(severity) * (excess + 0.6 * severity).clip(0, 1.3)
    if rng.random() < 0.45:  # It snaps to the edges of the picture, as a CRF does.
        clipped = scores.clip(-1, 1)
        snapped = scene.snapped(torch.from_numpy(clipped).to(scene.in_image)).cpu().numpy()
        scores = clipped + rng.uniform(0.5, 1) * (snapped - clipped)
    return scores.astype(np.float32)


def flickering_scores(rng: np.random.Generator, truth: np.ndarray) -> np.ndarray:
    """Return the scores (T, Y, X) of a method that finds the object in each frame, but never with quite one outline."""
    size = float(np.sqrt(truth.sum() / len(truth))) + 2
    reach = log_uniform(rng, 0.8, 2 + 0.06 * size)
    return np.concatenate([_warped(rng, 2 * frame[None] - 1, 2 * size, reach) for frame in truth])


def _warped(rng: np.random.Generator, frames: np.ndarray, size: float, most: float) -> np.ndarray:
    """Bend the ``frames`` (T, Y, X) of an object of this ``size``, by up to about ``most`` steps."""
    grain, reach = max(size * log_uniform(rng, 0.08, 0.6), 3), most * rng.random()
    rows, columns = (at + reach * noise(rng, frames.shape, grain) for at in np.indices(frames.shape[1:], np.float32))
    warps = zip(frames, columns, rows, strict=True)
    return np.stack([cv2.remap(*warp, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) for warp in warps])


def _faults(rng: np.random.Generator, scene: Scene, shape: tuple[int, ...], size: float) -> np.ndarray:
    """Return a field that is low where parts get lost, and high where false blobs appear."""
    field = noise(rng, shape, max(size * log_uniform(rng, 0.12, 0.7), 2.5))
    if scene.features and rng.random() < 0.8:
        # Real faults follow what things look like: a method misses the whole wheel, or takes the shadow too.
        features = scene.features[rng.integers(1, 3)].cpu()
        directions = torch.from_numpy(drifting(rng, rng.standard_normal((shape[0] + 1, features.shape[1]))))
        looks = torch.einsum("tc,tcyx->tyx", directions, features - features.mean((0, 2, 3), keepdim=True))
        share = rng.uniform(0.6, 1)
        field = share * rescale(looks / (looks.std() + 1e-6), shape).numpy() + np.sqrt(1 - share**2) * field
    return field


def rough_outline(rng: np.random.Generator, truth: np.ndarray) -> np.ndarray:
    """Return a rough mask (T, Y, X) to place a crop by, lest the crop give the ``truth`` away."""
    size = float(np.sqrt(truth.sum() / len(truth)))
    lasting = 0.15 * smooth_noise(rng, truth.shape[1:], max(size / 2, 2)).clip(-2.5, 2.5)
    return np.stack([blur(frame, size / 25) + lasting > 0.5 for frame in truth])
