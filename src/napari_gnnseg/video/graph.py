"""A movie's scored graph, which can be cut at any level of detail."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import accumulate, count

import numpy as np

from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.options import check_detail
from napari_gnnseg.core.progress import Preview, Report
from napari_gnnseg.io.lazy import Frames
from napari_gnnseg.io.source import Source
from napari_gnnseg.models.model import Model
from napari_gnnseg.segmentation.corrections.constraints import enforce
from napari_gnnseg.segmentation.corrections.strokes import Strokes
from napari_gnnseg.segmentation.graph import FrameTick, SegmentationGraph, prior_at, with_distinct_ids
from napari_gnnseg.segmentation.problem import NO_EDGES, MulticutProblem, Solution
from napari_gnnseg.segmentation.scale import resize
from napari_gnnseg.video.foreground import encoding_pool, foreground, input_shape
from napari_gnnseg.video.frame_record import FrameRecord, Packed, frame_records
from napari_gnnseg.video.motion import shots
from napari_gnnseg.video.repeats import DistinctFrames
from napari_gnnseg.video.splits import propagate_splits
from napari_gnnseg.video.tracks import costs_of, follow_objects


class MovieGraph(SegmentationGraph):
    """The graph of a movie, in which one multicut over space and time gives the objects and their tracks."""

    def __init__(
        self,
        layout: Layout,
        shots: Sequence[list[FrameRecord]],
        missing: Sequence[Packed | None],
        prior: float,
        model: str,
    ) -> None:
        super().__init__(layout, prior, model)
        self._shots, self._missing = shots, missing
        self._records = [frame for shot in shots for frame in shot]

    def frames(self, *, detail: float = 0.5) -> Iterator[np.ndarray]:
        return iter(self.lazy_cut(detail)[0])

    def lazy_cut(self, detail: float) -> tuple[Frames, int]:
        """Return the labels as an array whose frames are drawn on demand, and the largest id."""
        ids, shape = self._ids(prior_at(check_detail(detail), self._prior), None), self._layout.space_shape

        def read(start: int) -> Iterator[np.ndarray]:
            return (self._without_missing(t, self._records[t].paint(ids[t], shape)) for t in range(start, len(ids)))

        return Frames((len(ids), *shape), np.uint32, read), max(int(own.max(initial=0)) for own in ids)

    def _scored(self) -> Iterator[MulticutProblem]:
        return (frame.scored(self._layout.space_shape) for frame in self._records)

    def _fill(self, outs: Sequence[np.ndarray], prior: float, strokes: Strokes, tick: FrameTick) -> None:
        ids, shape, solved = self._ids(prior, tick), self._layout.space_shape, None
        if len(strokes.frames):
            starts = np.cumsum([0, *map(len, ids)])
            nodes = {t: self._records[t].scored(shape).nodes() for t in np.unique(strokes.frames).tolist()}
            maps = {t: np.where(own < 0, -1, own + starts[t]) for t, own in nodes.items()}
            solved = Solution(costs_of(self._records, prior), NO_EDGES, np.concatenate(ids).astype(int), maps)
            propagate_splits(solved, self._records, starts, strokes, tick and partial(tick, 0))
            enforce(solved, strokes, tick and partial(tick, 0))
            ids = np.split(solved.ids, starts[1:])
        for t, (frame, out) in enumerate(zip(self._records, outs, strict=True)):
            if tick is not None:
                tick(t)
            labels = solved.paint(t) if solved and t in solved.maps else frame.paint(ids[t], shape)
            out[...] = self._without_missing(t, labels)

    def _ids(self, prior: float, tick: FrameTick) -> list[np.ndarray]:
        """Return the object of each node of each frame. Every shot has ids of its own."""
        firsts = accumulate(map(len, self._shots), initial=0)
        ticks = [tick and partial(tick, first) for first in firsts]
        return list(with_distinct_ids(follow_objects(shot, prior, ticks[n]) for n, shot in enumerate(self._shots)))

    def _without_missing(self, frame: int, labels: np.ndarray) -> np.ndarray:
        return labels if (missing_pixels := self._missing[frame]) is None else labels * ~missing_pixels()


def movie_graph(
    source: Source, model: Model, name: str, diameter: float | None, report: Report, preview: Preview | None = None
) -> MovieGraph:
    """Run a model for movies over every shot of ``source``."""
    layout = source.layout
    if "T" not in layout.axes or "Z" in layout.space:
        raise ValueError(
            f"model finds what moves in a flat movie, and image has the axes {layout.axes}. "
            'Pass one with a T and no Z, such as axes="TYXC", or another model.'
        )
    size = input_shape(layout.space_shape, model.config, source.spacing, diameter)
    missing: list[Packed | None] = []

    def tick() -> None:
        report("segment", max(len(missing) - 1, 0), layout.count)

    def images(frames: range) -> Iterator[np.ndarray]:
        for image, missing_pixels in source.rgb8_frames(frames):
            missing.append(None if missing_pixels is None else Packed(missing_pixels))
            tick()
            yield resize(image, size)

    def clip(first: int, pool: Executor | None) -> Iterator[list[FrameRecord]]:
        distinct, given = DistinctFrames(images(range(first, first + layout.length))), count()

        def show(logits: np.ndarray) -> None:
            if preview is not None:
                rough = (resize(logits, layout.space_shape) > 1).astype(np.uint32)
                preview(*layout.place(first + distinct.numbers[next(given)], rough))

        for shot in shots(distinct):
            records = []
            for record in frame_records(foreground(model, shot, pool, tick, show)):
                records += [record, *(record.repeated(blank=blank) for blank in distinct.skipped())]
            yield records

    with encoding_pool(model) as pool:
        found = [shot for first in range(0, layout.count, layout.length) for shot in clip(first, pool)]
    report("segment", layout.count, layout.count)
    return MovieGraph(layout, found, missing, model.config.prior("regions", 2), name)
