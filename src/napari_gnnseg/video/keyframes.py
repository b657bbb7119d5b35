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
from napari_gnnseg.models.model import Model
from napari_gnnseg.segmentation.pixel_stage import cut_planes
from napari_gnnseg.video.feature_warping import Carrier
from napari_gnnseg.video.motion import FrameMotion, motion_maps

_AHEAD = 8


class FramePredictions(NamedTuple):
    moment: FrameMotion
    moving: np.ndarray
    """(Y, X): each cell's logit of being on an object that moves."""
    cut: np.ndarray
    descriptors: np.ndarray
    """As in `PixelPredictions`."""


def watch(
    model: Model, shot: Iterator[FrameMotion], gap: int, pool: Executor | None = None
) -> Iterator[FramePredictions]:
    """The first and last frames are key frames, and every ``gap``-th between. A ``pool`` encodes them ahead."""
    held = [next(shot)]
    kept = {0: keep(model, held[0].picture)}
    yield see(model, held, 0, kept)
    coming: deque[tuple[list[FrameMotion], Callable[[], list[Tensor]]]] = deque()
    while True:
        while len(coming) < (1 if pool is None else _AHEAD) and (frames := list(islice(shot, gap))):
            encode = partial(keep, model, frames[-1].picture)
            coming.append((frames, encode if pool is None else pool.submit(encode).result))
        if not coming:
            return
        frames, encoded = coming.popleft()
        held, kept = [held[-1], *frames], {0: kept[max(kept)], len(frames): encoded()}
        for frame in range(1, len(held)):
            yield see(model, held, frame, kept)


@torch.inference_mode()
def keep(model: Model, picture: np.ndarray, levels: Sequence[Tensor] | None = None) -> list[Tensor]:
    """What is carried from a key frame: its appearance stream, and last its sketches."""
    levels = model.encoder(model.prepare(picture)) if levels is None else levels
    with fast_precision(model.device):
        return [*model.pixels.keep(levels), model.pixels.key_frame_features(levels)]


@torch.inference_mode()
def see(
    model: Model, shot: Sequence[FrameMotion], frame: int, kept: Mapping[int, Sequence[Tensor]]
) -> FramePredictions:
    moment, carry = shot[frame], Carrier(shot, frame, list(kept))
    *appearance, pca_features = carry(kept)
    motion = torch.cat([torch.from_numpy(motion_maps(moment))[None], carry.doubt], dim=1)
    with fast_precision(model.device):
        motion = motion.to(model.device, memory_format=torch.channels_last)
        found = model.pixels.watch(model.prepare(moment.picture), appearance, motion)
    moving = found.moving[0, 0].float().cpu().numpy()
    parts = F.normalize(found.embedding.float()), F.interpolate(pca_features.float(), scale_factor=2, mode="bilinear")
    descriptors = torch.cat(parts, dim=1)[0].permute(1, 2, 0).cpu().numpy()
    return FramePredictions(
        moment, moving, cut_planes(model, Grid(moving.shape), found.node_features, moving.shape), descriptors
    )
