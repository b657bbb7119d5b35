"""Warping the features of key frames to the frames between them, along the optical flow."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from graph_ops import Flow, Warp, warps_around
from napari_gnnseg.video.motion import FrameMotion, flow_of

# The change of colour, in 8-bit steps of Lab, at which a key frame's weight has fallen to about a half.
_TOLERANCE = 12.0
_UNTRUSTED = 0.2


class FeatureWarper:
    """Blends the features of the key frames ``keys`` for one frame of ``shot``, by how well each matches it."""

    def __init__(self, shot: Sequence[FrameMotion], frame: int, keys: Sequence[int]) -> None:
        self._frame, self._warps = frame, {}
        self.doubt = torch.zeros(1, 6, *shot[frame].colours.shape[:2])
        """Six maps that tell the network how reliable the warp is, all 0 in a key frame: the best key frame's misfit,
        the change in each of three colours, 1, and the distance to the nearest key frame."""
        if frame in keys:
            return
        flow, own = Flow(*(F.avg_pool2d(way, 2) / 2 for way in flow_of(shot))), _colours(shot[frame])
        warps, fits, changes = warps_around(flow, frame, max(abs(key - frame) for key in keys)), {}, {}
        for key in keys:
            changes[key] = own - warps[key]._replace(trusted=torch.ones(())).pull(_colours(shot[key]))
            change = F.avg_pool2d(changes[key].square().sum(0, keepdim=True), 3, 1, 1)[0]
            fits[key] = torch.where(warps[key].trusted, 1, _UNTRUSTED) / (1 + change / _TOLERANCE**2)
        weights = {key: fit**2 / abs(key - frame) for key, fit in fits.items()}
        total = torch.stack(list(weights.values())).sum(0)
        self._warps = {key: torch.cat([warps[key].positions, (weights[key] / total)[None]]) for key in keys}
        unlike = torch.stack([changes[key] * weights[key] / total for key in keys]).sum(0)
        found = torch.cat([1 - torch.stack(list(fits.values())).amax(0, keepdim=True), (unlike / _TOLERANCE).asinh()])
        self.doubt[:, :4] = F.interpolate(found[None], scale_factor=2)
        self.doubt[:, 4], self.doubt[:, 5] = 1, min(abs(key - frame) for key in keys) / 2

    def __call__(self, features: Mapping[int, Sequence[Tensor]]) -> list[Tensor]:
        """Warp the key frames' ``features`` to this frame. They are (1, C, Y, X), at strides of 4 or more."""
        if not self._warps:
            return list(features[self._frame])
        pulled = [[_pull(level, warp) for level in features[key]] for key, warp in self._warps.items()]
        blended = (sum(rest, first) for first, *rest in zip(*pulled, strict=True))
        return [level.contiguous(memory_format=torch.channels_last) for level in blended]


def _pull(level: Tensor, warp: Tensor) -> Tensor:
    """Resample one level of features by ``warp``, which holds two maps of positions and one of weights."""
    step = warp.shape[1] // level.shape[2]
    coarse = F.avg_pool2d(warp.to(level.device), step)
    return Warp((coarse[:2] + 0.5) / step - 0.5, coarse[2]).pull(level[0].float())[None].to(level.dtype)


def _colours(motion: FrameMotion) -> Tensor:
    return F.avg_pool2d(torch.from_numpy(motion.colours.astype(np.float32)).permute(2, 0, 1), 2)
