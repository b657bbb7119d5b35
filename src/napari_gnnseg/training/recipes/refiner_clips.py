"""Clips with true masks for the learned filter: windows of real sequences, and made-up movies of cells."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from napari_gnnseg.io.registry import open_image
from napari_gnnseg.segmentation.scale import resize
from napari_gnnseg.training.made_up import draw_cells, draw_nuclei, photograph, random_layout
from napari_gnnseg.training.random_fields import blur, log_uniform, smooth_noise
from napari_gnnseg.training.recipes.damaged_masks import noise
from napari_gnnseg.training.recipes.views import recolour

LENGTH = 14


class Clip(NamedTuple):
    movie: np.ndarray
    """(T, Y, X, C)"""
    labels: np.ndarray
    """(T, Y, X)"""
    found: np.ndarray | None = None
    """(T, Y, X): the foreground that `video` found while it had not learned from this sequence."""


def find_sequences(data: Path) -> list[tuple[Path, Path]]:
    """Return the file of each movie in ``data``, and that of its masks."""
    folder = data / "DAVIS-train"
    if not (masks := sorted(folder.glob("masks/*.tif"))):
        raise ValueError(f"{data} has no masks in DAVIS-train/masks. Pass the folder that holds DAVIS-train.")
    return [(folder / "videos" / f"{path.stem}.mp4", path) for path in masks]


def real_clip(rng: np.random.Generator, files: Sequence[Path], *, small: bool) -> Clip:
    """Draw a window of a sequence, with its colours changed. A ``small`` one is shrunk to the size of a cell.

    The masks of `video` are read from ``found``, beside the folder of the true masks, if they are there.
    """
    movie, labels = open_image(files[0]).data, open_image(files[1], ids=True).data
    stride = 2 if rng.random() < 0.25 and len(labels) > 2 * LENGTH else 1
    start = int(rng.integers(max(len(labels) - stride * LENGTH, 0) + 1))
    window = slice(start, start + stride * LENGTH)
    movie, masks = np.asarray(movie[window])[::stride], np.asarray(labels[window])[::stride] > 0
    size = np.sqrt(masks.sum() / len(masks)) + 1
    zoom = min(rng.uniform(12, 30) / size if small else max(rng.choice([1, 1, 0.6]), 70 / size), 1)
    shape, mirror = [round(zoom * side) for side in masks.shape[1:]], rng.choice([-1, 1])
    movie = np.stack([resize(frame, shape)[:, ::mirror] for frame in movie])
    movie = recolour(rng, movie.reshape(-1, shape[1], 3)).reshape(movie.shape)

    def like_movie(frames: np.ndarray) -> np.ndarray:
        return np.stack([resize(frame * np.uint8(255), shape)[:, ::mirror] > 127 for frame in frames])

    clip = Clip(movie, like_movie(masks).astype(np.int32))
    path = files[1].parents[1] / "found" / files[1].name
    if small or not path.exists():
        return clip
    found = open_image(path, ids=True).data
    if found.shape != labels.shape:
        raise ValueError(f"{path} has shape {found.shape}. Save it in the shape of the masks, {labels.shape}.")
    return clip._replace(found=like_movie(np.asarray(found[window])[::stride] > 0))


def cell_clip(rng: np.random.Generator, diameter: float) -> Clip:
    """Draw a movie of cells or nuclei that drift and change their shape."""
    cells, side = rng.random() < 0.5, int(2.2 * diameter) + 30
    labels = random_layout(rng, side, diameter, cells=cells)
    kind = rng.choice(["unseen", "plain", "stained"], p=[0.12, 0.13, 0.75] if diameter < 64 else [0.45, 0.1, 0.45])
    if kind == "unseen":  # The movie shows nothing, or only other things.
        things = random_layout(rng, side, diameter * rng.uniform(0.3, 1), cells=cells) % 3 == 1
        channels = [1 + things * np.float32(rng.uniform(-1, 2)) for _ in range(rng.choice([1, 3, 3]))]
    elif kind == "plain":
        channels = [rng.uniform(0.1, 1) + ((labels > 0) ^ (rng.random() < 0.3)).astype(np.float32)]
    else:
        channels = (draw_cells if cells else draw_nuclei)(rng, _as_it_looks(rng, labels, diameter), diameter)
    shape = (LENGTH, side, side)
    speed, change = rng.choice([0, 1, 1]) * rng.uniform(0, 1.5), rng.choice([0, 1, 1, 1]) * rng.uniform(0, 0.035)
    rows, columns = (
        at + (rng.normal(0, speed) + change * diameter * noise(rng, shape, 1.2 * diameter)).cumsum(0, np.float32)
        for at in np.indices(labels.shape, np.float32)
    )

    def moved(image: np.ndarray, interpolation: int) -> np.ndarray:
        places = columns.reshape(-1, side), rows.reshape(-1, side)
        return cv2.remap(image.astype(np.float32), *places, interpolation, borderMode=cv2.BORDER_REFLECT)

    if kind != "stained" and rng.random() < 0.6:  # As sharp as a drawing.
        spread = log_uniform(rng, 0.01, 0.3)
        sheets = [rng.normal(moved(channel, cv2.INTER_NEAREST), spread) for channel in channels]
    else:
        sheets = [photograph(rng, moved(blur(channel, 0.3), cv2.INTER_LINEAR)) for channel in channels]
    movie = np.stack(sheets, -1).reshape(*shape, -1).astype(np.float32)
    return Clip(movie, moved(labels, cv2.INTER_NEAREST).reshape(shape).astype(np.int32))


def _as_it_looks(rng: np.random.Generator, labels: np.ndarray, diameter: float) -> np.ndarray:
    """Bend and swell ``labels`` a little, because a right outline of a real cell is not just where its stain ends."""
    reach = rng.uniform(0, 0.5 + 0.04 * diameter)
    rows, columns = (
        at + reach * smooth_noise(rng, at.shape, diameter / 2) for at in np.indices(labels.shape, np.float32)
    )
    bent = cv2.remap(labels.astype(np.float32), columns, rows, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    change = rng.choice([0, 0, 1, -1 if diameter > 12 else 0])
    if change:
        bent = (cv2.dilate if change > 0 else cv2.erode)(bent, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    return bent.astype(np.int32)
