"""One thread's time per 480x854 frame for a spectral iteration, beside one dense convolution of its three fields."""

import timeit

import torch
from torch.nn import functional as F

from graph_ops import spectral_filter


def compare(frames):
    clip, fields, kernel = torch.rand(frames, 480, 854), torch.rand(1, 3, frames, 480, 854), torch.rand(3, 1, 5, 5, 5)
    dense, one, five = (
        1000 * min(timeit.repeat(call, number=1, repeat=3)) / frames
        for call in (
            lambda: F.conv3d(fields, kernel, padding=2, groups=3),
            lambda: spectral_filter(clip, iterations=1),
            lambda: spectral_filter(clip, iterations=5),
        )
    )
    print(
        f"{frames} frames: conv3d {dense:.1f} ms; a call of one iteration {one:.1f} ms ({dense / one:.1f}x); "
        f"each of five {five / 5:.1f} ms ({5 * dense / five:.1f}x)"
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    for count in (16, 64):
        compare(count)
