"""Random changes to the brightness, colour and noise of a crop, which leave its labels valid."""

import cv2
import numpy as np


def vary(rng: np.random.Generator, picture: np.ndarray) -> np.ndarray:
    """Change exposure and noise slightly, as between two images from one microscope."""
    x = _expose(rng, picture.astype(np.float32) / 255, 0.25)
    if rng.random() < 0.3:
        x += _grain(rng, x.shape) * rng.uniform(0, 0.04)
    return _bytes(x)


def restain(rng: np.random.Generator, picture: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Change colour, blur, exposure, noise and polarity strongly, to imitate another stain and microscope."""
    x, grey = picture.astype(np.float32) / 255, bool((picture[..., 0] == picture[..., 2]).all())
    if not grey:
        x = x[..., rng.permutation(3)] if rng.random() < 0.2 else x
        saturation = 0 if rng.random() < 0.15 else rng.uniform(0.6, 1.3)
        x = (saturation * x + (1 - saturation) * _mean(x)).clip(0, 1)
        x **= np.exp(rng.normal(0, 0.12 * saturation, 3)).astype(np.float32)
    if rng.random() < 0.15:
        x = cv2.GaussianBlur(x, (0, 0), rng.uniform(0.5, 1.5))
    x = _expose(rng, x, 0.45)
    if rng.random() < 0.2:
        x += (_field(rng, x.shape, 3) + 1.5).clip(0) * rng.uniform(0, 0.12)
    if grey and rng.random() < 0.15:
        x = _colour(rng, x, labels)
    contrast = float(x.std())
    if rng.random() < 0.35:
        level = max(contrast, 0.02) * np.exp(rng.uniform(np.log(0.05), np.log(0.6)))
        x += _grain(rng, x.shape) * level * np.sqrt(1 + rng.uniform(0, 3) * x.clip(0))
    if rng.random() < 0.2:
        # Where objects are rare, the stretch follows the noise of the background, and the objects saturate.
        ground = x[labels <= 0] if rng.random() < 0.25 and (labels <= 0).mean() > 0.8 else x
        low, high = np.percentile(ground.ravel()[::7], [0.1, 99.9])
        x = (x - low) / max(high - low, 0.02)
    return _bytes(1 - x if rng.random() < (0.25 if grey else 0.08) else x)


def _colour(rng: np.random.Generator, x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Tint the grey image ``x``, and often add a second stain, either around the objects or everywhere."""
    first, second = rng.permutation(np.eye(3, dtype=np.float32))[:2] + rng.uniform(0, 0.5, (2, 3)) ** 2
    x = x * first.astype(np.float32)
    if rng.random() < 0.7 and (labels == 0).any():
        inside = (labels > 0).astype(np.float32)
        around = cv2.GaussianBlur(inside, (0, 0), rng.uniform(3, 8)) * 3 if rng.random() < 0.6 else np.ones_like(inside)
        other = (around.clip(0, 1) * (1 - rng.uniform(0, 1) * cv2.blur(inside, (3, 3))))[..., None]
        x += other * np.exp(0.4 * _field(rng, x.shape, int(rng.integers(6, 60)))) * second * rng.uniform(0.1, 0.6)
    return x


def _expose(rng: np.random.Generator, x: np.ndarray, strength: float) -> np.ndarray:
    x = x ** np.float32(np.exp(rng.uniform(-strength, strength)))
    gain = np.exp(rng.uniform(-1.4 * strength, 0.6 * strength) + _field(rng, x.shape, 2) * strength / 4)
    return (x * gain + rng.uniform(-0.02, 0.2 * strength)).astype(np.float32)


def _field(rng: np.random.Generator, shape: tuple[int, ...], points: int) -> np.ndarray:
    """Draw a smooth random field (Y, X, 1) from ``points`` values along each axis."""
    coarse = rng.standard_normal((points, points), np.float32)
    return cv2.resize(coarse, shape[1::-1], interpolation=cv2.INTER_CUBIC)[..., None]


def _grain(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    noise = rng.standard_normal(shape[:2], np.float32)
    return (cv2.GaussianBlur(noise, (0, 0), 0.7) * 2 if rng.random() < 0.3 else noise)[..., None]


def _mean(x: np.ndarray) -> np.ndarray:
    return (x[..., :1] + x[..., 1:2] + x[..., 2:]) / 3


def _bytes(x: np.ndarray) -> np.ndarray:
    return (x.clip(0, 1) * 255 + 0.5).astype(np.uint8)
