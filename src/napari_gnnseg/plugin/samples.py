"""Sample data for napari's File menu. It is made up, or comes with scikit-image, so it needs no network."""

from typing import Any

import numpy as np
from skimage import data

SampleLayers = list[tuple[np.ndarray, dict[str, Any], str]]


def astronaut() -> SampleLayers:
    """Return a photograph of Eileen Collins, by NASA, which is in the public domain."""
    return [(data.astronaut(), {"name": "astronaut", "rgb": True}, "image")]


def coffee() -> SampleLayers:
    """Return a photograph of a cup of coffee, by Rachel Michetti, under CC0."""
    return [(data.coffee(), {"name": "coffee", "rgb": True}, "image")]


def moving_objects() -> SampleLayers:
    """Return a movie in which a cat's head and a coin cross a lawn under a panning camera.

    The coin rests for a while, and the cat passes behind a post.
    """
    return [(film()[0], {"name": "moving objects", "rgb": True, "axis_labels": ("t", "y", "x")}, "image")]


def film(frames: int = 30) -> tuple[np.ndarray, np.ndarray]:
    """Return the movie of `moving_objects` and its true labels. Its photographs are CC0 or in the public domain."""
    ground = (data.grass()[:240, :, None] * np.array([0.5, 0.75, 0.3])).astype(np.uint8)
    post = (data.brick()[:120, :24, None] * np.array([1.0, 0.7, 0.55])).astype(np.uint8)
    cat, coin = data.chelsea()[:297:3, 85:382:3], data.coins()[154:218, 315:379, None] * np.array([1.1, 0.95, 0.5])
    movie, labels = np.empty((frames, 240, 416, 3), np.uint8), np.zeros((frames, 240, 416), np.uint8)
    for t, (picture, ids) in enumerate(zip(movie, labels, strict=True)):
        scene, scene_ids = ground.copy(), np.zeros(ground.shape[:2], np.uint8)
        places = (10, 20 + 10 * t), (150, 350 - 9 * (t - np.clip(t - 10, 0, 10)))
        for label, (face, corner) in enumerate(zip((cat, coin), places, strict=True), 1):
            box = tuple(slice(start, start + len(face)) for start in corner)
            disc = np.hypot(*np.indices(face.shape[:2]) - (len(face) - 1) / 2) < len(face) / 2 - 1
            scene[box][disc], scene_ids[box][disc] = face[disc].clip(0, 255), label
        scene[:120, 220:244], scene_ids[:120, 220:244] = post, 0
        picture[:], ids[:] = scene[:, t : t + 416], scene_ids[:, t : t + 416]
    return movie, labels


def nuclei_3d() -> SampleLayers:
    """Return a synthetic stack of forty nuclei, whose planes are three pixels apart."""
    rng, spacing = np.random.default_rng(1), np.array([0.9, 0.3, 0.3])
    places = np.indices((2, 6, 6)).reshape(3, -1).T
    centres = (rng.permutation(places)[:40] + rng.uniform(0.35, 0.65, (40, 3))) * [10.5, 9.5, 9.5]
    labels = _balls((24, 192, 192), centres, rng.uniform(3.2, 4.4, 40), spacing)
    options = {"scale": spacing, "units": ("um",) * 3, "axis_labels": ("z", "y", "x")}
    return [(_stained(rng, labels), {"name": "nuclei", **options}, "image")]


def time_lapse() -> SampleLayers:
    """Return a synthetic time-lapse of nuclei that wander, three of which divide."""
    movie = _stained(np.random.default_rng(2), _wandering())
    return [(movie, {"name": "time-lapse", "axis_labels": ("t", "y", "x")}, "image")]


def noisy_masks() -> SampleLayers:
    """Return `moving_objects` with masks that have holes, specks and a lost frame."""
    rng, (movie, masks) = np.random.default_rng(3), film()
    for mask in masks:
        inside = np.argwhere(mask)
        for value, centres in ((0, rng.choice(inside, 3)), (rng.integers(1, 3), rng.integers(mask.shape, size=(4, 2)))):
            mask[_balls(mask.shape, centres, rng.uniform(3, 7, len(centres))) > 0] = value
    masks[7] = 0
    axes = {"axis_labels": ("t", "y", "x")}
    return [
        (movie, {"name": "movie", "rgb": True, **axes}, "image"),
        (masks, {"name": "noisy masks", **axes}, "labels"),
    ]


def _wandering(frames: int = 20) -> np.ndarray:
    """Return the labels of `time_lapse`."""
    rng = np.random.default_rng(2)
    starts = (np.indices((4, 4)).reshape(2, -1).T + rng.uniform(0.45, 0.55, (16, 2))) * 64
    paths = starts + rng.normal(0, 1.2, (frames, 16, 2)).cumsum(0)
    radii, labels = rng.uniform(11, 14, 16), []
    for t, centres in enumerate(paths):
        parents = [cell for cell, when in ((2, 6), (5, 10), (12, 14)) if t >= when]
        apart, sizes = np.zeros((16, 2)), radii.copy()
        apart[parents], sizes[parents] = (4, 11.5), 0.75 * radii[parents]
        labels.append(_balls((256, 256), [*centres + apart, *(centres - apart)[parents]], [*sizes, *sizes[parents]]))
    return np.stack(labels)


def _balls(shape: tuple[int, ...], centres: Any, radii: Any, spacing: Any = 1) -> np.ndarray:
    """Return labels with a disc or a ball at each of the ``centres``."""
    labels, steps = np.zeros(shape, np.uint8), np.broadcast_to(spacing, len(shape))
    for label, (centre, radius) in enumerate(zip(centres, radii, strict=True), 1):
        axes = zip(np.indices(shape, sparse=True), steps, centre, strict=True)
        labels[sum((at * step - middle) ** 2 for at, step, middle in axes) < radius**2] = label
    return labels


def _stained(rng: np.random.Generator, labels: np.ndarray) -> np.ndarray:
    """Return an image of the labels as a fluorescence microscope would show them, blurred and noisy."""
    from scipy.ndimage import gaussian_filter

    shades = np.append(0.08, rng.uniform(0.6, 1, 255))[labels]
    grain = 1 + gaussian_filter(rng.normal(0, 0.7, labels.shape), 1.5, axes=(1, 2))
    return rng.poisson(150 * gaussian_filter(shades * grain, 1, axes=(1, 2))).astype(np.uint16)
