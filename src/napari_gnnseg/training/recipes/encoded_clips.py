"""Training clips with their optical flow and their key frames' features, computed once and kept on disk."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from graph_ops import Flow
from napari_gnnseg.models.model import ALIGNMENT, Model
from napari_gnnseg.models.store import write_tensors
from napari_gnnseg.segmentation.scale import grid_shape
from napari_gnnseg.training.recipes.clips import Footage, draw_clip
from napari_gnnseg.video.motion import grid_flow


class EncodedClip(NamedTuple):
    pictures: np.ndarray
    labels: np.ndarray
    flow: Flow
    keys: dict[int, list[Tensor]]
    """The encoder's levels for two of the frames."""


class EncodedClips:
    def __init__(self, footage: Sequence[Footage], model: Model, folder: Path, seed: int, count: int) -> None:
        """The first ``count`` are for the pixel stage. Every other one of the rest is crowded."""
        self.count = count
        self._footage, self.model, self._folder, self._seed = footage, model, folder, seed
        cells = grid_shape((9000, 16000), model.config)
        self._size = [max(round(side * model.config.stride / ALIGNMENT), 2) * ALIGNMENT for side in cells]

    def __getitem__(self, index: int) -> EncodedClip:
        path = self._folder / f"{index}.safetensors"
        if not path.exists():
            write_tensors(path, self._compute(index))
        stored = load_file(path)
        count = len(self.model.encoder.channels)
        keys = {
            t: [stored[f"{t}.{level}"].to(self.model.device).permute(0, 3, 1, 2) for level in range(count)]
            for t in stored["keys"].tolist()
        }
        return EncodedClip(stored["pictures"].numpy(), stored["labels"].numpy(), Flow(*stored["flow"].float()), keys)

    def _compute(self, index: int) -> dict[str, Tensor]:
        clip, rng = (
            draw_clip(self._footage, index, self._size, self._seed, crowded=index >= self.count and index % 2 == 1),
            np.random.default_rng([self._seed, 6, index]),
        )
        gap = min(rng.choice([2, 3, 4], p=[0.4, 0.45, 0.15]), len(clip.labels) - 1)
        keys = rng.integers(len(clip.labels) - gap) + np.array([0, gap])
        found = {"pictures": torch.from_numpy(clip.pictures), "labels": torch.from_numpy(clip.labels)}
        found |= {"flow": torch.stack(grid_flow(clip.pictures)).half(), "keys": torch.from_numpy(keys)}
        for t in keys:
            levels = self.model.encoder(self.model.prepare(clip.pictures[t]))
            found |= {f"{t}.{level}": x.permute(0, 2, 3, 1) for level, x in enumerate(levels)}
        return found
