"""Finding the moving foreground of a shot. The stages are generators, so only a window of frames is in memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext

from numpy import ndarray

from napari_gnnseg.core.threads import helpers
from napari_gnnseg.core.windows import windows
from napari_gnnseg.models.config import Config
from napari_gnnseg.models.model import ALIGNMENT, Model
from napari_gnnseg.segmentation.scale import grid_shape
from napari_gnnseg.video.keyframes import predict_frames
from napari_gnnseg.video.motion import FrameMotion
from napari_gnnseg.video.smoothing import smooth
from napari_gnnseg.video.spacetime_graph import FrameGraph, ScoredFrame, frame_graph, score_frames
from napari_gnnseg.video.still_objects import hold_still_objects

MAX_NODES = 1 << 18
"""A frame is not tiled, and the cost of attention grows with the square of its size."""
_LEAST_SIDE = 64
LOOK_BACK = 48
"""An object is marked for at least this many frames before it first moves."""


def input_shape(
    shape: Sequence[int], config: Config, spacing: Sequence[float] | None = None, diameter: float | None = None
) -> list[int]:
    """Return the size to which frames of ``shape`` are resized for the model."""
    grid = grid_shape(shape, config, spacing=spacing, diameter=diameter)
    size = [max(round(config.stride * side / ALIGNMENT) * ALIGNMENT, _LEAST_SIDE) for side in grid]
    if (count := math.prod(size) // config.stride**2) > MAX_NODES:
        raise ValueError(
            f"image and diameter {diameter} give a grid of {count:,} nodes, and the limit for a movie is "
            f"{MAX_NODES:,}. Pass a diameter about {math.sqrt(count / MAX_NODES) + 0.05:.1f} times as large, "
            "or a part of the image."
        )
    return size


def encoding_pool(model: Model) -> AbstractContextManager[Executor | None]:
    """Return threads for the encoder on a CPU, where the other stages would leave cores idle."""
    return helpers() if model.device.type == "cpu" else nullcontext()


def foreground(
    model: Model,
    shot: Iterator[FrameMotion],
    pool: Executor | None,
    tick: Callable[[], None],
    preview: Callable[[ndarray], None] | None = None,
) -> Iterator[ScoredFrame]:
    """Yield the frames of one shot, with each grid pixel's final logit of being on a moving object.

    ``tick`` is called often. ``preview`` is called with each frame's first logits, long before the final ones are
    known.
    """

    def graphs() -> Iterator[FrameGraph]:
        for predictions in predict_frames(model, shot, pool):
            if preview is not None:
                preview(predictions.moving)
            yield frame_graph(predictions)

    return settle(model, graphs(), tick)


def settle(model: Model, graphs: Iterator[FrameGraph], tick: Callable[[], None]) -> Iterator[ScoredFrame]:
    """Score the frames' ``graphs``, keep the objects that stand still, and smooth the foreground through time."""

    def staged(frames: Iterator, work: Callable[[list, slice], list], *sizes: int) -> Iterator[ScoredFrame]:
        for window, core in windows(frames, *sizes):
            tick()
            yield from work(window, core)

    rounds = model.config.region_rounds
    frames = staged(graphs, lambda window, core: score_frames(model, window)[core], 24, rounds, rounds)
    frames = hold_still_objects(staged(frames, _hold_backward, LOOK_BACK, 0, LOOK_BACK))
    return staged(frames, smooth, 16, 2, 2)


def _hold_backward(window: list[ScoredFrame], core: slice) -> list[ScoredFrame]:
    """Mark the objects in the frames before they first move."""
    return list(hold_still_objects(reversed(window), backward=True))[::-1][core]
