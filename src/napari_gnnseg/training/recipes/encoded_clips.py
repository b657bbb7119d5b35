"""Training clips with their motion and the encoder's features, which are computed once and kept on disk."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from napari_gnnseg.models.model import Model
from napari_gnnseg.training.recipes.clips import Clip, draw_clip, whole_clip
from napari_gnnseg.training.recipes.feature_cache import FeatureCache
from napari_gnnseg.training.recipes.footage import Footage
from napari_gnnseg.video.foreground import input_shape
from napari_gnnseg.video.keyframes import KEY_GAP
from napari_gnnseg.video.motion import FlowStep, FrameMotion, shot_of, still_frame

# A short clip has two key frames, and shows the pixel stage a new scene at the least cost. In a long one, objects have
# the time to cross, to stop and to hide.
_SHORT, _LONG = KEY_GAP + 1, 25


@dataclass(frozen=True)
class EncodedClip:
    """One clip, whose arrays are mapped from its file."""

    pictures: np.ndarray
    labels: np.ndarray
    steps: np.ndarray
    """(T - 1, 2, 3, 2, Y, X): the fields of each `FlowStep`, ahead and back."""
    keys: list[int]
    levels: Callable[[int], list[Tensor]]
    """Returns the encoder's levels for one of the key frames."""

    def motion(self, t: int) -> FrameMotion:
        back = FlowStep(*self.steps[t - 1, 1].astype(np.float32)) if t else None
        ahead = FlowStep(*self.steps[t, 0].astype(np.float32)) if t < len(self.steps) else None
        return still_frame(self.pictures[t])._replace(back=back, ahead=ahead)


class EncodedClips(FeatureCache):
    """The clips that are made of some sequences: each of them whole, ``short`` clips of each, and a few long ones."""

    def __init__(self, footage: Sequence[Footage], model: Model, folder: Path, seed: int, short: int) -> None:
        super().__init__(model, folder)
        self.footage, self._seed, self._size = footage, seed, input_shape((9000, 16000), model.config)
        ends = np.cumsum([1, (short + 4) // 5, short]) * len(footage)
        self.whole, self.long, self.short = map(range, [0, *ends], ends)

    def __getitem__(self, index: int) -> EncodedClip:
        stored = self._load(index, lambda: self._compute(index))

        def levels(t: int) -> list[Tensor]:
            return [level.float() for level in self._unpack(stored, f"{t}.")]

        pictures, labels, steps = (stored[name].numpy() for name in ("pictures", "labels", "steps"))
        return EncodedClip(pictures, labels, steps, stored["keys"].tolist(), levels)

    def _draw(self, index: int) -> Clip:
        if index in self.whole:
            return whole_clip(self.footage[index], self._size)
        length = _LONG if index in self.long else _SHORT
        return draw_clip(self.footage, index, self._size, self._seed, length, crowded=index in self.long)

    def _compute(self, index: int) -> dict[str, Tensor]:
        clip = self._draw(index)
        shot = shot_of(clip.pictures)
        steps = np.array([(now.ahead, then.back) for now, then in pairwise(shot)], np.float16)
        keys = np.union1d(np.arange(0, len(shot), KEY_GAP), len(shot) - 1)
        arrays = {"pictures": clip.pictures, "labels": clip.labels, "steps": steps, "keys": keys}
        found = {name: torch.from_numpy(array) for name, array in arrays.items()}
        for t in keys:
            levels = self.model.encoder(self.model.prepare(clip.pictures[t]))
            found |= self._pack([level.half().cpu() for level in levels], f"{t}.")
        return found
