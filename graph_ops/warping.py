"""Following optical flow from a frame to the frames around it."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

# The round trip may miss by this many pixels, plus this share of the distance travelled.
_SLACK, _RELATIVE_SLACK = 1.0, 0.1


class Flow(NamedTuple):
    """The displacements in pixels between consecutive frames, in the order of the axes.

    Attributes
    ----------
    forward : Tensor, shape (T - 1, D, *space)
        Entry t is where each pixel of frame t goes in frame t + 1.
    backward : Tensor, shape (T - 1, D, *space)
        Entry t is where each pixel of frame t + 1 was in frame t.
    """

    forward: Tensor
    backward: Tensor


class Warp(NamedTuple):
    """Where each pixel of one frame is in another frame.

    Attributes
    ----------
    positions : Tensor, shape (D, *space)
        The coordinates in the other frame.
    trusted : Tensor of bool, shape (*space)
        False where the pixel is hidden there, has left the image, or the flow is wrong.
    """

    positions: Tensor
    trusted: Tensor

    def pull(self, fields: Tensor) -> Tensor:
        """Resample maps of the other frame on this frame's pixels.

        Parameters
        ----------
        fields : Tensor, shape (C, *space)
            The maps of the other frame.

        Returns
        -------
        Tensor, shape (C, *space)
            The resampled maps, with 0 where the warp is not trusted.
        """
        return _sample(fields, self.positions) * self.trusted


def warps_around(flow: Flow, frame: int, radius: int) -> dict[int, Warp]:
    """Follow the flow from one frame to each of the frames around it.

    A pixel is trusted while every step on its way stays in the image and passes the forward-backward check.

    Parameters
    ----------
    flow : Flow
        The optical flow of the clip.
    frame : int
        The frame to start from.
    radius : int
        The number of frames to go forward and backward, as far as the clip has them.

    Returns
    -------
    dict of int to Warp
        For each other frame, where the pixels of ``frame`` are in it.
    """
    space = flow.forward.shape[2:]
    pixels = torch.stack(torch.meshgrid([torch.arange(n, device=flow.forward.device) for n in space], indexing="ij"))
    last = flow.forward.new_tensor(space).view(-1, *[1] * len(space)) - 1
    warps = {}
    for sign, there, back in ((1, flow.forward, flow.backward), (-1, flow.backward, flow.forward)):
        positions, trusted = pixels.to(there.dtype), torch.ones_like(pixels[0], dtype=torch.bool)
        for other in range(frame + sign, frame + sign * (radius + 1), sign):
            if not 0 <= other <= len(there):
                break
            pair = min(other, other - sign)
            step = _sample(there[pair], positions)
            positions = positions + step
            miss = (step + _sample(back[pair], positions)).square().sum(0)
            inside = ((positions > -0.5) & (positions < last + 0.5)).all(0)
            trusted = trusted & inside & (miss <= _SLACK**2 + _RELATIVE_SLACK**2 * step.square().sum(0))
            warps[other] = Warp(positions, trusted)
    return warps


def _sample(fields: Tensor, positions: Tensor) -> Tensor:
    # grid_sample wants x first, and -1 and 1 at the outer edges.
    grid = (2 * positions.movedim(0, -1) + 1) / positions.new_tensor(fields.shape[1:]) - 1
    padding = "border"
    if fields.is_mps:
        # MPS has no border padding before torch 2.13. Up to the outer edges, a reflection gives the same values.
        grid, padding = grid.clamp(-1, 1), "reflection"
    return F.grid_sample(fields[None], grid.flip(-1)[None].to(fields), padding_mode=padding, align_corners=False)[0]
