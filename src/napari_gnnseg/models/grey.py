"""The standardisation of the encoders' input, and a stem that needs only one channel of a grey image."""

import numba
import numpy as np
import torch
from torch import Tensor, nn

from napari_gnnseg.models.layers import convolve

IMAGENET_MEAN = np.array([123.675, 116.28, 103.53], np.float32)
IMAGENET_SPREAD = np.array([58.395, 57.12, 57.375], np.float32)
# In a standardised grey image, each channel is the first one times its gain, plus its offset.
_GAINS, _OFFSETS = IMAGENET_SPREAD[0] / IMAGENET_SPREAD, (IMAGENET_MEAN[0] - IMAGENET_MEAN) / IMAGENET_SPREAD
# In a smaller image, the rim takes most of the time that is saved.
_LEAST_SIDE = 200
# The outputs at each side that see the zeros around the image, and the inputs that they need.
_RIM, _UNDER_RIM = 2, 8


def run_stem(stem: nn.Conv2d, image: Tensor) -> Tensor:
    """Return ``relu(stem(image))`` for a 7x7 stem with a stride of 2, on the kernels."""
    is_suitable = all(side >= _LEAST_SIDE and side % 2 == 0 for side in image.shape[2:])
    if not (is_suitable and _is_grey(image.permute(0, 2, 3, 1).reshape(-1, 3).numpy())):
        return convolve(stem, image, relu_after=True)
    assert stem.bias is not None
    gains, offsets = (torch.from_numpy(one)[:, None, None] for one in (_GAINS, _OFFSETS))
    grey_stem = nn.Conv2d(1, stem.out_channels, 7, 2, 3, device="meta")
    grey_stem.weight = nn.Parameter((stem.weight * gains).sum(1, keepdim=True))
    grey_stem.bias = nn.Parameter(stem.bias + (stem.weight * offsets).sum((1, 2, 3)))
    result = convolve(grey_stem, image[:, :1], relu_after=True)
    # The zeros around the image have no offsets, so the rim needs all the channels.
    for axis in (2, 3):
        for end in (0, -1):
            rim = convolve(stem, image.narrow(axis, end * _UNDER_RIM, _UNDER_RIM), relu_after=True)
            result.narrow(axis, end * _RIM, _RIM).copy_(rim.narrow(axis, end * _RIM, _RIM))
    return result


@numba.njit(cache=True, nogil=True)
def _is_grey(pixels: np.ndarray) -> bool:
    """Return whether standardised ``pixels`` (N, 3) are all grey, to within far less than one level."""
    for at in range(len(pixels)):
        for channel in (1, 2):
            if abs(pixels[at, 0] * _GAINS[channel] + _OFFSETS[channel] - pixels[at, channel]) > 1e-5:
                return False
    return True
