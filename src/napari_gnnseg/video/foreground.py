"""The stages that turn a movie's pictures into sightings, chained so that only a window of frames is in memory."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import chain

from numpy import ndarray

from napari_gnnseg.core.threads import helpers
from napari_gnnseg.core.windows import windows
from napari_gnnseg.models.config import Config
from napari_gnnseg.models.model import ALIGNMENT, Model
from napari_gnnseg.segmentation.scale import grid_shape
from napari_gnnseg.video.keyframes import FramePredictions, watch
from napari_gnnseg.video.motion import FrameMotion, frame_motions
from napari_gnnseg.video.smoothing import REACH, smooth, vote_by_appearance
from napari_gnnseg.video.spacetime_graph import FrameGraph, ScoredFrame, frame_graph, relate
from napari_gnnseg.video.still_objects import hold

MAX_NODES = 1 << 18
"""A frame is seen whole, and attention grows with the square of its size."""
_LEAST_SIDE = 64
LOOK_BACK = 48
"""An object is marked for at least this many frames before it first moves."""


@dataclass(frozen=True)
class Stages:
    """What runs. The product always uses the defaults; benchmarks measure what each part adds."""

    key_gap: int = 2
    messages: bool = True
    edges_in_time: bool = True
    adaptation: bool = True
    holding: bool = True
    spectral: bool = True


DEFAULT = Stages()


def input_shape(
    shape: Sequence[int], config: Config, spacing: Sequence[float] | None = None, diameter: float | None = None
) -> list[int]:
    """The size at which the model sees frames of ``shape``."""
    cells = grid_shape(shape, config, spacing=spacing, diameter=diameter)
    size = [max(round(config.stride * side / ALIGNMENT) * ALIGNMENT, _LEAST_SIDE) for side in cells]
    if (count := math.prod(size) // config.stride**2) > MAX_NODES:
        raise ValueError(
            f"image and diameter {diameter} give a grid of {count:,} cells, and the limit for a movie is "
            f"{MAX_NODES:,}. Pass a diameter about {math.sqrt(count / MAX_NODES) + 0.05:.1f} times as large, "
            "or a part of the image."
        )
    return size


def shots(pictures: Iterable[ndarray]) -> Iterator[Iterator[FrameMotion]]:
    """Each must be used up before the next."""
    stream = frame_motions(pictures)

    def rest(moment: FrameMotion) -> Iterator[FrameMotion]:
        while moment.ahead is not None:
            yield (moment := next(stream))

    return (chain([first], rest(first)) for first in stream)


def encoding_pool(model: Model) -> AbstractContextManager[Executor | None]:
    """For `foreground`. On a CPU the encoder runs beside the other steps, which would leave cores idle."""
    return helpers() if model.device.type == "cpu" else nullcontext()


def foreground(
    model: Model,
    shot: Iterator[FrameMotion],
    stages: Stages,
    pool: Executor | None,
    tick: Callable[[], None],
    glimpse: Callable[[ndarray], None] | None = None,
) -> Iterator[ScoredFrame]:
    """The frames of one shot, with their final logits of being on a moving object.

    Calls ``tick`` often, and ``glimpse`` with each frame's first logits, long before the final ones are known.
    """

    def framed(seen: FramePredictions) -> FrameGraph:
        if glimpse is not None:
            glimpse(seen.moving)
        return frame_graph(seen)

    def staged(frames: Iterator, work: Callable[[list, slice], list], *sizes: int) -> Iterator[ScoredFrame]:
        for window, core in windows(frames, *sizes):
            tick()
            yield from work(window, core)

    def scored(window: list, core: slice) -> list[ScoredFrame]:
        return relate(model, window, rounds=stages.messages, in_time=stages.edges_in_time)[core]

    def held_back(window: list[ScoredFrame], core: slice) -> list[ScoredFrame]:
        return list(hold(reversed(window), backward=True))[::-1][core]

    rounds = model.config.region_rounds
    frames = staged(map(framed, watch(model, shot, stages.key_gap, pool)), scored, 24, rounds, rounds)
    if stages.adaptation:
        frames = staged(frames, vote_by_appearance, 16, REACH, REACH)
    if stages.holding:
        frames = hold(staged(frames, held_back, LOOK_BACK, 0, LOOK_BACK))
    return staged(frames, smooth, 16, 2, 2) if stages.spectral else frames
