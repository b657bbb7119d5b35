"""Sample data for napari's File menu. These photographs come with scikit-image, so they need no network."""

from typing import Any

import numpy as np
from skimage import data

LayerData = list[tuple[np.ndarray, dict[str, Any], str]]


def astronaut() -> LayerData:
    """Eileen Collins, by NASA; public domain."""
    return [(data.astronaut(), {"name": "astronaut", "rgb": True}, "image")]


def coffee() -> LayerData:
    """By Rachel Michetti; CC0."""
    return [(data.coffee(), {"name": "coffee", "rgb": True}, "image")]


def moving_objects() -> LayerData:
    """A cat's head and a coin that cross a lawn under a panning camera. The coin rests, and the cat passes a post."""
    return [(_film()[0], {"name": "moving objects", "rgb": True, "axis_labels": ("t", "y", "x")}, "image")]


def _film(frames: int = 30) -> tuple[np.ndarray, np.ndarray]:
    """The movie of `moving_objects`, and its true labels. All its photographs are CC0 or in the public domain."""
    ground = (data.grass()[:240, :, None] * np.array([0.5, 0.75, 0.3])).astype(np.uint8)
    post = (data.brick()[:120, :24, None] * np.array([1.0, 0.7, 0.55])).astype(np.uint8)
    cat, coin = data.chelsea()[:297:3, 85:382:3], data.coins()[154:218, 315:379, None] * np.array([1.1, 0.95, 0.5])
    movie, labels = np.empty((frames, 240, 416, 3), np.uint8), np.zeros((frames, 240, 416), np.uint8)
    for t, (picture, ids) in enumerate(zip(movie, labels, strict=True)):
        scene, names = ground.copy(), np.zeros(ground.shape[:2], np.uint8)
        places = (10, 20 + 10 * t), (150, 350 - 9 * (t - np.clip(t - 10, 0, 10)))
        for name, (face, corner) in enumerate(zip((cat, coin), places, strict=True), 1):
            box = tuple(slice(start, start + len(face)) for start in corner)
            disc = np.hypot(*np.indices(face.shape[:2]) - (len(face) - 1) / 2) < len(face) / 2 - 1
            scene[box][disc], names[box][disc] = face[disc].clip(0, 255), name
        scene[:120, 220:244], names[:120, 220:244] = post, 0
        picture[:], ids[:] = scene[:, t : t + 416], names[:, t : t + 416]
    return movie, labels
