"""Dense optical flow, by OpenCV's DIS."""

from itertools import pairwise

import cv2
import numpy as np
import torch

from graph_ops import Flow

# DIS crashes the process on some thinner frames.
_LEAST_SIDE = 64


def optical_flow(frames: np.ndarray, *, fine: bool = False) -> Flow:
    """Both ways between the grey uint8 ``frames`` (T, Y, X). Unless ``fine``, it is found at half their size."""
    height, width = frames.shape[1:]
    padded = np.pad(frames, [(0, 0), *((0, max(_LEAST_SIDE - side, 0)) for side in (height, width))], mode="edge")
    solver = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    solver.setFinestScale(0 if fine else 1)
    flow = np.empty((2, len(frames) - 1, 2, height, width), np.float32)
    for t, pair in enumerate(pairwise(np.ascontiguousarray(padded))):
        for way, (source, target) in enumerate((pair, pair[::-1])):
            # OpenCV has x first.
            flow[way, t] = solver.calc(source, target, None)[:height, :width].transpose(2, 0, 1)[::-1]
    return Flow(*torch.from_numpy(flow))
