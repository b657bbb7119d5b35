"""The checked settings of a call, and the choice between the pipelines for still images and for movies."""

import logging
import math
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from napari_gnnseg.core.devices import CpuFallback, lacks_memory, resolve_device
from napari_gnnseg.core.intensity.normalisation import normalise
from napari_gnnseg.core.options import METHODS, Channels, check_positive
from napari_gnnseg.core.progress import Preview, Report
from napari_gnnseg.core.threads import Tick, in_order, thread_count
from napari_gnnseg.io.source import MaskedImage, Source, warn_of_unknown_depth
from napari_gnnseg.models.model import Model, ready_model
from napari_gnnseg.segmentation.batches import Encoded, encode_in_batches
from napari_gnnseg.segmentation.custom_maps.inputs import CustomMaps
from napari_gnnseg.segmentation.custom_maps.scoring import score_custom_maps
from napari_gnnseg.segmentation.graph import FramewiseGraph, SegmentationGraph
from napari_gnnseg.segmentation.guessing import VOTERS, Guesser, elect, evenly_spaced
from napari_gnnseg.segmentation.inference import BlockProgress, FrameInference, check_flat, check_grid
from napari_gnnseg.segmentation.problem import MulticutProblem, picture_of

log = logging.getLogger("napari_gnnseg.api")
# The largest frame that is scored side by side with others, and the memory that it needs.
_MAX_THREADED_PIXELS, _BYTES_EACH = 1 << 22, 500_000_000
FrameProblem = tuple[MulticutProblem, np.ndarray | None]
"""A frame's multicut problem, and its missing pixels if there are any."""


class GivenMaps(NamedTuple):
    """The maps of a call as the caller passed them, before `CustomMaps` checks them."""

    boundaries: Any = None
    affinities: Any = None
    superpixels: Any = None
    offsets: Any = None


@dataclass(frozen=True)
class Plan:
    """What a call has asked for: the image, the model, the method and any maps of the caller's."""

    source: Source
    given: CustomMaps
    network: Model | None
    name: str
    method: str
    diameter: float | None
    guesser: Guesser
    editable: bool = False
    """Whether the graph keeps the image and the maps that corrections need."""

    @property
    def needs_time(self) -> bool:
        """Whether the model finds moving objects."""
        return self.network is not None and self.network.config.needs_time

    @property
    def can_split_frames(self) -> bool:
        """Whether a frame can be segmented block by block, without being held in memory."""
        return self.network is not None and self.method == "regions" and not (self.given.has_any or self.needs_time)

    @property
    def prior(self) -> float:
        """The cut prior at ``detail=0.5``."""
        if self.network is None or self.given.has_any:
            return 0.5
        return self.network.config.prior(self.method, len(self.source.layout.space))

    def check_grid(self) -> None:
        """Refuse an image that the model cannot take, or that is too large for the method."""
        check_grid(self.network, self.source.layout.space_shape, self.source.spacing, self.diameter, self.method)

    def diameter_of(self, index: int, rgb8: np.ndarray | None = None) -> float | None:
        """Return the caller's diameter, or else the guess for a frame, which may be given as the model will see it."""
        network = self.network
        if self.diameter is not None or network is None or network.config.scale != "objects":
            return self.diameter
        stains = rgb8 if network.config.channels == "stains" else None
        return self.guesser.diameter(index, network.config, network.device, stains)

    @property
    def _channels(self) -> Channels:
        return "photo" if self.network is None else self.network.config.channels

    def picture(self, index: int) -> np.ndarray:
        """Read a frame again, and return it normalised as `score` saw it. The linker takes brightness from it."""
        return picture_of(normalise(*self.source.read(index), self._channels)[0])

    def score(
        self, index: int, frame: MaskedImage, step: BlockProgress, encoded: Encoded | None = None
    ) -> FrameProblem:
        """Normalise one frame and score its graph. ``encoded`` has its features, if it was part of a batch."""
        network, given, spacing = self.network, self.given, self.source.spacing
        mode = self._channels
        if encoded is not None:
            rgb8, missing = encoded.rgb8, frame[1]
        elif mode == "stains" and self.guesser.only_frame is not None:
            rgb8, missing = self.guesser.only_frame.normalised
        else:
            rgb8, missing = normalise(*frame, mode)
        inference = None
        if network is not None:
            diameter = self.diameter_of(index, rgb8)
            levels, keeps = encoded and encoded.levels, self.editable
            inference = FrameInference(network, rgb8, spacing, diameter, step, levels, missing, keeps_depth=keeps)
        if inference is not None and not given.has_any:
            problem = inference.score(self.method)
        else:
            maps = given.cut(index), given.long_range(index), given.superpixels(index)
            problem = score_custom_maps(*maps, inference, rgb8, spacing, self.method, step)
        return replace(problem, picture=picture_of(rgb8)) if self.editable else problem, missing

    def graph(self, report: Report, preview: Preview | None = None) -> SegmentationGraph:
        """Score the graphs of all frames in memory."""
        self.check_grid()
        if self.network is not None and self.needs_time:
            from napari_gnnseg.video.graph import movie_graph

            settings = self.source, self.network, self.name, self.diameter
            return movie_graph(*settings, report, preview=preview, editable=self.editable)
        layout, blocks = self.source.layout, 1
        frames: list[FrameProblem] = []

        def step(done: int, total: int) -> None:
            nonlocal blocks
            blocks = total
            report("segment", len(frames) * total + done, layout.count * total)

        with closing(self._scored(step)) as found:
            for index, (problem, missing) in enumerate(found):
                frames.append((problem, missing))
                if preview is not None and layout.count > 1:
                    preview(*layout.place(index, problem.solve(self.prior, lambda: step(0, blocks))))
        report("segment", layout.count * blocks, layout.count * blocks)
        read_picture = None if self.editable else self.picture
        return FramewiseGraph(layout, self.source.spacing, frames, self.prior, self.name, read_picture)

    def _scored(self, step: BlockProgress) -> Generator[FrameProblem, None, None]:
        """Yield each frame's problem. Frames of moderate size run in threads, so that a GPU and the CPU both work."""
        layout, only_frame = self.source.layout, self.guesser.only_frame
        frames = self.source.frames() if only_frame is None else iter([only_frame.stored])
        small = math.prod(layout.space_shape) <= _MAX_THREADED_PIXELS
        threads = thread_count(layout.count, _BYTES_EACH) if small and self.method == "regions" else 1
        batches = encode_in_batches(self.network, frames, self.source.spacing, self.diameter)
        if threads == 1:
            yield from (self.score(n, frame, step, own) for n, (frame, own) in enumerate(batches))
            return

        def work(item: tuple[int, tuple[MaskedImage, Encoded | None]], tick: Tick) -> FrameProblem:
            index, (frame, encoded) = item
            return self.score(index, frame, lambda *_: tick(), encoded)

        with closing(in_order(work, enumerate(batches), threads, partial(step, 0, 1))) as found:
            for _ in range(layout.count):
                step(0, 1)
                yield next(found)


def choose_model(source: Source, device: str | torch.device) -> str:
    """Return the name of the shipped model that suits what the image shows. It is one choice for a whole stack."""
    guesser = Guesser(source.upright())
    return CpuFallback(str(device)).run(lambda device: _choose(source, guesser, resolve_device(device)))


def choose_batch_model(paths: Sequence[Path], open_source: Callable[[Path], Source], device: str) -> str:
    """Return the one model for a batch, from a few of its inputs. Blank and unreadable ones have no say."""
    return CpuFallback(device).run(lambda device: _choose_for_batch(paths, open_source, resolve_device(device)))


def _choose_for_batch(paths: Sequence[Path], open_source: Callable[[Path], Source], device: torch.device) -> str:
    votes, has_volume = list[np.ndarray](), False
    for path in evenly_spaced(paths):
        try:
            source = open_source(path).upright()
            own_votes = Guesser(source).votes(device)
        except Exception as error:
            if lacks_memory(error):
                raise
            continue  # The batch reports the error when it comes to this input.
        has_volume |= "Z" in source.layout.space
        if own_votes is not None:
            votes.append(own_votes)
        if len(votes) == VOTERS:
            break
    return elect(votes, has_volume=has_volume)


def _choose(source: Source, guesser: Guesser, device: torch.device) -> str:
    return elect([guesser.votes(device)], has_volume="Z" in source.layout.space)


def make_plan(
    source: Source, model: Any, method: str | None, diameter: float | None, maps: GivenMaps, device: str
) -> Plan:
    """Check the arguments of a call and load its model."""
    place = resolve_device(device)
    network = None if model is None else ready_model(model, place)
    if method not in (None, *METHODS):
        raise ValueError(f"method is {method!r}. Pass one of {', '.join(METHODS)}.")
    if diameter is not None:
        diameter = check_positive("diameter", diameter)
    given, by_pixels = CustomMaps(source.layout, **maps._asdict()), method not in (None, "regions")
    needs_regions = given.has_superpixels or given.has_long_range
    if needs_regions and by_pixels:
        raise ValueError(f'method is {method!r}, which has no use for superpixels or long-range maps. Pass "regions".')
    if network is not None and network.config.needs_time and (given.has_any or by_pixels):
        raise ValueError("model finds moving objects by its own regions. Pass no method, map or superpixels with it.")
    # The networks know upright scenes. A caller's maps already follow the stored order.
    if not given.has_any and (network is None or not network.config.needs_time):
        source = source.upright()
    warn_of_unknown_depth(source.metadata, source.layout)
    guesser = Guesser(source)
    if model is None and not given.has_map:
        model = _choose(source, guesser, place)
        log.info("Chose the model %s from what the image shows. Pass model= (or --model) to override it.", model)
        network = ready_model(model, place)
    if given.has_map and network is not None and not network.config.background:
        model = network = None  # All that a model adds to a map is its foreground.
    method = method or ("regions" if network is None or needs_regions else network.config.method)
    check_flat(network, source.layout.space_shape)
    name = "your map" if model is None else "your model" if isinstance(model, Model) else str(model)
    log.info("Model %s, method %s, on %s", name, method, place)
    plan = Plan(source, given, network, name, method, diameter, guesser)
    if source.layout.length > 1:
        # Each time-lapse gets its scale here, so that the threads and workers do not all guess it.
        for first in range(0, source.layout.count, source.layout.length):
            plan.diameter_of(first)
    return plan
