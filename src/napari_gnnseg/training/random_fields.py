"""The random numbers and smooth noise that flat made-up images and augmentations are built from."""

import math

import cv2
import numpy as np


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], grain: float) -> np.ndarray:
    """Return flat noise with a standard deviation of about 1, which changes over ``grain`` pixels."""
    coarse = rng.standard_normal([int(side / grain) + 2 for side in shape[:2]], np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def texture(rng: np.random.Generator, shape: tuple[int, ...], strength: float) -> np.ndarray:
    """Return a factor near 1 that varies on a fine and on a coarse scale."""
    fine = smooth_noise(rng, shape, log_uniform(rng, 1.2, 4)) * rng.random()
    coarse = smooth_noise(rng, shape, log_uniform(rng, 4, 20)) * rng.random()
    return np.exp((fine + coarse) * np.float32(strength))


def spots(rng: np.random.Generator, shape: tuple[int, ...], density: float, sigma: float) -> np.ndarray:
    """Return blurred points with peaks of about 1, ``density`` of them to a pixel."""
    points = np.zeros(shape[:2], np.float32)
    count = int(density * points.size) + 1
    points.flat[rng.integers(points.size, size=count)] = rng.uniform(0.4, 1.2, count)
    return blur(points, sigma) * np.float32(2 * math.pi * sigma**2)


def blur(image: np.ndarray, sigma: float) -> np.ndarray:
    image = image.astype(np.float32, copy=False)
    if sigma > 3:  # Two box filters are nearly Gaussian, at a cost that does not grow with their width.
        window = (int(2.45 * sigma) | 1,) * 2
        return cv2.blur(cv2.blur(image, window), window)
    return cv2.GaussianBlur(image, (0, 0), sigma) if sigma > 0.2 else image
