"""Whole annotated sequences, from which the model for movies learns."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from napari_gnnseg.core.intensity.normalisation import to_rgb8
from napari_gnnseg.io.movies import frame_paths, read_mask
from napari_gnnseg.io.registry import read_image
from napari_gnnseg.training.recipes.pasting import Sprite, cut_out

# An object is cut out for so many frames, at so many moments of its sequence.
_SPRITE_FRAMES, _SPRITE_MOMENTS = 10, 4


@dataclass(frozen=True)
class Footage:
    """A sequence, which is read when it is first needed. Each of its two paths is a file or a folder of frames."""

    movie: Path
    masks: Path

    @property
    def name(self) -> str:
        return self.movie.stem

    @cached_property
    def pictures(self) -> np.ndarray:
        """(T, Y, X, 3) uint8"""
        if self.movie.is_dir():
            return to_rgb8(np.stack([np.atleast_3d(read_image(path).data) for path in frame_paths(self.movie)]))
        return to_rgb8(np.stack([np.atleast_3d(frame) for frame in read_image(self.movie).data]))

    @cached_property
    def labels(self) -> np.ndarray:
        """(T, Y, X) uint8, with the objects numbered from 1."""
        if self.masks.is_dir():
            masks = np.stack([read_mask(self.masks / f"{path.stem}.png") for path in frame_paths(self.movie)])
        else:
            masks = read_mask(self.masks)
        if masks.shape != self.pictures.shape[:3] or len(masks) < 2:
            raise ValueError(
                f"{self.masks} has shape {masks.shape}, and its movie {self.pictures.shape[:3]}. "
                "Training needs two frames or more, each with a mask of its size."
            )
        ids = np.union1d(masks[:, ::2, ::2], 0)
        return np.stack([np.searchsorted(ids, mask).astype(np.uint8) for mask in masks])

    @cached_property
    def sprites(self) -> list[Sprite]:
        last = max(len(self.labels) - _SPRITE_FRAMES, 0)
        starts = np.unique(np.linspace(0, last, _SPRITE_MOMENTS).astype(int))
        spans = [slice(start, start + _SPRITE_FRAMES) for start in starts]
        objects = range(1, int(self.labels.max()) + 1)
        found = (cut_out(self.pictures[span], self.labels[span] == one) for span in spans for one in objects)
        return [sprite for sprite in found if sprite is not None]


def find_footage(data: Path) -> list[Footage]:
    """List the sequences in ``data``, which has the layout of DAVIS, or ``videos/NAME.mp4`` and ``masks/NAME.tif``."""
    folders = sorted(path for path in data.glob("JPEGImages/480p/*") if path.is_dir())
    found = [Footage(folder, data / "Annotations" / "480p" / folder.name) for folder in folders]
    found += [Footage(path, data / "masks" / f"{path.stem}.tif") for path in sorted(data.glob("videos/*.mp4"))]
    if not found:
        raise ValueError(f"{data} has no sequence in JPEGImages/480p, and no MP4 file in videos.")
    return found
