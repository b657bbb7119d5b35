"""Changing a crop's stains, optics and file format, as another laboratory might have them."""

import cv2
import numpy as np

from napari_gnnseg.core.intensity.normalisation import channel_hues
from napari_gnnseg.training.random_fields import blur, log_uniform, smooth_noise, spots, texture

# The absorption of DAB in red, green and blue (Ruifrok and Johnston, 2001).
_DAB = np.array([0.27, 0.57, 0.78], np.float32)
# One pixel in so many is clipped at each end, as when an image is normalised.
_CLIPPED = 1000


def combine(rng: np.random.Generator, channels: list[np.ndarray]) -> np.ndarray:
    """Stretch each channel by itself, and mix them in a random order to float RGB, as normalisation would."""
    stretched = np.dstack([stretch(channels[index]) for index in rng.permutation(len(channels))])
    return stretched @ channel_hues(range(len(channels)), len(channels)).astype(np.float32)


def as_grey(image: np.ndarray) -> np.ndarray:
    """Return float RGB with the mean of the three channels in each."""
    return cv2.transform(image, np.full((3, 3), 1 / 3))


def stretch(channel: np.ndarray) -> np.ndarray:
    ordered = np.sort(channel[::2, ::2], axis=None)
    black, white = ordered[len(ordered) // _CLIPPED], ordered[-1 - len(ordered) // _CLIPPED]
    return ((channel - black) / max(white - black, 1e-3 * abs(white), 1e-9)).clip(0, 1).astype(np.float32)


def restain_tissue(rng: np.random.Generator, image: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """Turn H&E in float RGB into haematoxylin with DAB, which marks some nuclei, or the cytoplasm, or nothing."""
    absorbed = -np.log(as_grey(image)[..., 0] * 0.8 + 0.15)
    inside = blur(labels > 0, 1)
    counterstain = absorbed * (inside + (1 - inside) * rng.uniform(0.3, 1)) * rng.uniform(0.4, 1)
    positive = (rng.random(labels.max() + 1) < rng.random()) * rng.uniform(0.4, 1.6, labels.max() + 1)
    if rng.random() < 0.6:
        brown = blur(positive[labels.clip(0)] * (labels > 0), 1) * (absorbed + 0.3)
    else:
        areas = (smooth_noise(rng, labels.shape, log_uniform(rng, 20, 150)) + rng.uniform(0, 1)).clip(0, 1.5)
        brown = areas * (1 - 0.8 * inside) * absorbed * texture(rng, labels.shape, 0.3) * rng.uniform(0.5, 1.8)
    return transmitted_light(rng, counterstain, brown)


def transmitted_light(rng: np.random.Generator, counterstain: np.ndarray, brown: np.ndarray) -> list[np.ndarray]:
    """Return the red, green and blue light that passes through these amounts of haematoxylin and DAB."""
    blue = np.array([0.65, 0.65, 0.3], np.float32) * rng.uniform(0.8, 1.2, 3)
    transmitted = np.exp(-counterstain[..., None] * blue - brown[..., None] * _DAB)
    return list(np.moveaxis(transmitted.astype(np.float32), -1, 0))


def degrade(rng: np.random.Generator, image: np.ndarray, *, strength: float = 1) -> np.ndarray:
    """Return float RGB as uint8, with another exposure, focus and noise, and now and then with dirt on it."""
    shape = image.shape[:2]
    is_grey = np.array_equal(image[::8, ::8, 0], image[::8, ::8, 2])
    x = np.ascontiguousarray(image[..., 0] if is_grey else image[..., rng.permutation(3)])

    def happens(chance: float) -> bool:
        return rng.random() < chance * strength

    def per_pixel(plane: np.ndarray) -> np.ndarray:
        return plane if is_grey else plane[..., None]

    def per_channel(low: float, high: float) -> np.ndarray:
        shared = rng.uniform(low, high)
        return np.array(shared if is_grey else (2 * shared + rng.uniform(low, high, 3)) / 3, np.float32)

    if happens(0.2):
        x = blur(x, rng.uniform(0.5, 1.6))
    elif happens(0.15):
        x = x + (x - blur(x, rng.uniform(0.7, 2))) * np.float32(rng.uniform(0.3, 1.5))
    x = np.exp(np.log(x.clip(1e-4)) * np.exp(per_channel(-0.45, 0.45) * strength))
    if happens(0.5):
        x = x * per_pixel(np.exp(smooth_noise(rng, shape, log_uniform(rng, 60, 300)) * rng.uniform(0, 0.3)))
    if happens(0.2):
        x = x + per_pixel((smooth_noise(rng, shape, log_uniform(rng, 30, 300)) + 1.5).clip(0) * rng.uniform(0, 0.12))
    if happens(0.4):
        noise = rng.standard_normal(x.shape, np.float32)
        noise = 2 * blur(noise, 0.7) if rng.random() < 0.3 else noise
        level = max(float(x[::4, ::4].std()), 0.02) * log_uniform(rng, 0.04, 0.6)
        x = x + noise * level * np.sqrt(1 + rng.uniform(0, 3) * x.clip(0))
    if happens(0.25):
        x = stretch(x) if is_grey else np.dstack([stretch(x[..., channel]) for channel in range(3)])
    # Brighter things elsewhere in the image leave a crop dim.
    gain = log_uniform(rng, 0.15, 0.6) if happens(0.1) else np.exp(per_channel(-0.4, 0.35) * strength)
    x = x * gain + np.float32(rng.uniform(-0.03, 0.1 + max(1 - np.max(gain), 0) * rng.choice([0, 0, 0.8])))
    if happens(0.06):
        x = x + per_pixel(spots(rng, shape, log_uniform(rng, 1e-4, 5e-3), 0.2) * rng.choice([20, -20]))

    picture = cv2.convertScaleAbs(x.clip(0), alpha=255)
    if happens(0.15):
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(40, 95))]
        picture = cv2.imdecode(cv2.imencode(".jpg", picture, quality)[1], cv2.IMREAD_UNCHANGED)
    return cv2.cvtColor(picture, cv2.COLOR_GRAY2RGB) if is_grey else picture


def in_one_colour(rng: np.random.Generator, grey: np.ndarray) -> list[np.ndarray]:
    """Return the channels of a ``grey`` image that was shown in one colour and saved as JPEG.

    The compression leaks a faint, blocky copy into the other channels, which normalisation then stretches.
    """
    coloured = np.zeros((*grey.shape, 3), np.uint8)
    coloured[..., rng.integers(3)] = grey.clip(0, 1) * 255
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 98))]
    saved = cv2.imdecode(cv2.imencode(".jpg", coloured, quality)[1], cv2.IMREAD_UNCHANGED)
    return list(np.moveaxis(saved.astype(np.float32), -1, 0))


def add_scale_bar(rng: np.random.Generator, picture: np.ndarray, labels: np.ndarray) -> None:
    """Draw a bar and its caption over a crop. Neither is an object."""
    mask = np.zeros(labels.shape, np.uint8)
    x, y = rng.integers(len(labels) - 20, size=2).tolist()
    cv2.rectangle(mask, (x, y), (x + int(rng.integers(25, 100)), y + int(rng.integers(2, 9))), 1, -1)
    if rng.random() < 0.6:
        cv2.putText(mask, f"{rng.choice([5, 10, 20, 50, 100])} um", (x, y - 4), 0, rng.uniform(0.3, 0.7), 1)
    picture[mask > 0] = rng.integers(2, size=3) * 255 if rng.random() < 0.5 else 255
    labels[(mask > 0) & (labels > 0)] = -1
