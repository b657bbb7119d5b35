"""Running the pixel stage on every frame of a shot, and the encoder on its key frames only."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from graph_ops import Grid
from napari_gnnseg.core.devices import fast_precision
from napari_gnnseg.models.heads.pixel_net import cut_planes
from napari_gnnseg.models.layers import inference
from napari_gnnseg.models.model import Model
from napari_gnnseg.video.feature_warping import FeatureWarper
from napari_gnnseg.video.motion import FrameMotion, motion_maps

KEY_GAP = 4
"""The number of frames from one key frame to the next."""
# A pool encodes this many key frames in advance.
_AHEAD = 4


class FramePredictions(NamedTuple):
    """What the pixel stage predicts for one frame."""

    motion: FrameMotion
    moving: np.ndarray
    """(Y, X): each grid pixel's logit of being on an object that moves."""
    cut: np.ndarray
    descriptors: np.ndarray
    """This and ``cut`` are as in `PixelPredictions`."""


def predict_frames(
    model: Model, shot: Iterator[FrameMotion], pool: Executor | None = None
) -> Iterator[FramePredictions]:
    """Yield the predictions for each frame of a shot.

    The key frames are the first, the last and every `KEY_GAP`-th between. A ``pool`` encodes them in advance.
    """
    held = [next(shot)]
    kept = {0: encode_key_frame(model, held[0].image)}
    yield predict_frame(model, held, 0, kept)
    coming: deque[tuple[list[FrameMotion], Callable[[], list[Tensor]]]] = deque()
    while True:
        while len(coming) < (1 if pool is None else _AHEAD) and (frames := list(islice(shot, KEY_GAP))):
            encode = partial(encode_key_frame, model, frames[-1].image)
            coming.append((frames, encode if pool is None else pool.submit(encode).result))
        if not coming:
            return
        frames, encoded = coming.popleft()
        held, kept = [held[-1], *frames], {0: kept[max(kept)], len(frames): encoded()}
        for frame in range(1, len(held)):
            yield predict_frame(model, held, frame, kept)


@torch.inference_mode()
def encode_key_frame(model: Model, image: np.ndarray, levels: Sequence[Tensor] | None = None) -> list[Tensor]:
    """Return the features that other frames take from a key frame: its appearance levels, then its PCA features."""
    levels = model.encoder(model.prepare(image)) if levels is None else levels
    with fast_precision(model.device):
        return [*model.pixels.keep(levels), model.pixels.key_frame_features(levels)]


@torch.inference_mode()
def predict_frame(
    model: Model, shot: Sequence[FrameMotion], frame: int, kept: Mapping[int, Sequence[Tensor]]
) -> FramePredictions:
    """Run the pixel stage on one frame of ``shot``, given the features that were ``kept`` of the key frames."""
    motion, warper = shot[frame], FeatureWarper(shot, frame, list(kept))
    *appearance, pca_features = warper(kept)
    maps = torch.cat([torch.from_numpy(motion_maps(motion))[None], warper.doubt], dim=1)
    with inference(model.device):
        maps = maps.to(model.device, memory_format=torch.channels_last)
        found = model.pixels.watch(model.prepare(motion.image), appearance, maps)
    moving = found.moving[0, 0].float().cpu().numpy()
    parts = F.normalize(found.embedding.float()), F.interpolate(pca_features.float(), scale_factor=2, mode="bilinear")
    descriptors = torch.cat(parts, dim=1)[0].permute(1, 2, 0).cpu().numpy()
    cut = cut_planes(model, Grid(moving.shape), found.node_features, moving.shape)
    return FramePredictions(motion, moving, cut, descriptors)
