"""Dense optical flow by OpenCV's DIS, and warping a numpy image along it."""

from functools import lru_cache
from itertools import product

import cv2
import numpy as np
import torch

from graph_ops import Flow
from napari_gnnseg.core.sharing import spread

# DIS crashes the process on some thinner frames.
_LEAST_SIDE = 64


def optical_flow(frames: np.ndarray, *, fine: bool = False) -> Flow:
    """Compute the flow both ways between grey uint8 ``frames`` (T, Y, X), at half their size unless ``fine``."""
    height, width = frames.shape[1:]
    padded = np.pad(frames, [(0, 0), *((0, max(_LEAST_SIDE - side, 0)) for side in (height, width))], mode="edge")
    padded, flow = np.ascontiguousarray(padded), np.empty((2, len(frames) - 1, 2, height, width), np.float32)

    def solve(step: tuple[int, int]) -> None:
        (way, t), solver = step, cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        solver.setFinestScale(0 if fine else 1)
        # OpenCV has x first.
        flow[way, t] = solver.calc(padded[t + way], padded[t + 1 - way], None)[:height, :width].transpose(2, 0, 1)[::-1]

    spread(solve, product(range(2), range(len(frames) - 1)))
    return Flow(*torch.from_numpy(flow))


def warp_by_flow(image: np.ndarray, flow: np.ndarray, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
    """Sample the other frame's ``image`` (Y, X, ...) at the places to which ``flow`` (2, Y, X) leads."""
    y, x = _coordinates(*flow.shape[1:]) + flow
    return cv2.remap(image, x, y, interpolation, borderMode=cv2.BORDER_REPLICATE)


@lru_cache(2)
def _coordinates(height: int, width: int) -> np.ndarray:
    return np.indices((height, width), np.float32)
