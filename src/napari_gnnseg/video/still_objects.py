"""Keeping an object in the foreground while it stands still, which the motion stream cannot see."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from napari_gnnseg.core.flow import warp_by_flow
from napari_gnnseg.video.motion import FlowStep
from napari_gnnseg.video.spacetime_graph import ScoredFrame

# In grid pixels per frame. An object counts once it has been faster than this for so many frames.
_STILL, _PROOF = 0.15, 2
_LEAST_NODES = 16
# In 8-bit steps of Lab, summed over the three.
_TOLERANCE = 20
# An object is given up once less than this share of it has looked unchanged for so many frames.
_UNCHANGED, _PATIENCE = 0.5, 12
# It needs no help while the network finds this share of it.
_FOUND = 0.85
_MOST = 32


@dataclass
class _Memory:
    """An object as it was in the last frame in which it moved."""

    logits: np.ndarray
    colours: np.ndarray
    origins: np.ndarray
    """(2, Y, X): the flow from the present frame to that one."""
    stood: bool = False
    unseen: int = 0


def hold_still_objects(frames: Iterable[ScoredFrame], *, backward: bool = False) -> Iterator[ScoredFrame]:
    """Mark objects that have moved in the later frames in which they stand still. The frames change in place."""
    memories: list[_Memory] = []
    history: np.ndarray = np.zeros(0, np.uint8)
    for frame in frames:
        step = frame.motion.ahead if backward else frame.motion.back
        own = np.where(frame.held, -1, frame.moving)
        if step is None or not history.size:
            history = np.zeros(own.shape, np.uint8)
        else:
            speed = cv2.magnitude(*(step.flow - step.camera))
            memories = [memory for memory in memories if _recall(memory, frame, step, own > 0)][-_MOST:]
            history = warp_by_flow(history, step.flow, cv2.INTER_NEAREST)
            memories += _remember(own, frame.motion.colours, speed, history)
        yield frame


def _remember(logits: np.ndarray, colours: np.ndarray, speed: np.ndarray, history: np.ndarray) -> list[_Memory]:
    """Return the components that have moved for long enough, and count this frame into ``history``."""
    count, pieces, table, _ = cv2.connectedComponentsWithStats((logits > 0).view(np.uint8))
    runs, found = np.zeros(count, np.uint8), []
    for piece in np.flatnonzero(table[1:, cv2.CC_STAT_AREA] >= _LEAST_NODES)[:_MOST] + 1:
        inside = pieces == piece
        if np.median(speed[inside]) > _STILL:
            runs[piece] = min(np.median(history[inside]) + 1, _PROOF)
            if runs[piece] == _PROOF:
                around = cv2.dilate(inside.view(np.uint8), np.ones((3, 3), np.uint8)) > 0
                found.append(_Memory(np.where(around, logits, -8), colours, np.zeros((2, *logits.shape), np.float32)))
    history[:] = runs[pieces]
    return found


def _recall(memory: _Memory, frame: ScoredFrame, step: FlowStep, found: np.ndarray) -> bool:
    """Draw the object into ``frame`` if it stands there. Return whether it is still worth remembering."""
    last = warp_by_flow(memory.logits, memory.origins) > 0
    if np.count_nonzero(last) < _LEAST_NODES:
        return False
    drift = np.median((step.flow - step.camera)[:, last], axis=1)
    # In an even or noisy object the flow jitters, but then explains the colours no better than the camera does.
    along_flow, along_camera = step.change[:, last].mean(1)
    drift *= along_camera > 1.2 * along_flow + 0.5
    still = bool(np.hypot(*drift) <= _STILL)
    way = step.camera + drift[:, None, None] * still
    memory.origins = np.stack([warp_by_flow(part, way) for part in memory.origins]) + way
    logits = warp_by_flow(memory.logits, memory.origins)
    change = cv2.blur(cv2.absdiff(warp_by_flow(memory.colours, memory.origins), frame.motion.colours), (3, 3))
    same, inside = cv2.transform(change, np.ones((1, 3))) < _TOLERANCE, logits > 0
    if not still or not inside.any() or same[inside].mean() < _UNCHANGED:
        # One that has stood before may only be hidden by something that passes. One that has not has moved on.
        memory.unseen += 1
        return memory.stood and memory.unseen <= _PATIENCE
    memory.unseen, memory.stood = 0, True
    if found[inside].mean() < _FOUND:
        same = cv2.morphologyEx(same.view(np.uint8), cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8)) > 0
        frame.held[same & inside & ~found] = True
        np.maximum(frame.moving, logits, out=frame.moving, where=same)
    return True
