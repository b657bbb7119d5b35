"""A movie's scored graph, which can be cut at any level of detail."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from itertools import accumulate, count, pairwise, starmap
from typing import Any, Self

import numpy as np

from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.progress import Preview, Report
from napari_gnnseg.core.tracked import Parents
from napari_gnnseg.io.lazy import Frames
from napari_gnnseg.io.source import Source
from napari_gnnseg.models.model import Model
from napari_gnnseg.segmentation.corrections.workbench import Workbench
from napari_gnnseg.segmentation.graph import FrameTick, SegmentationGraph, prior_at, with_distinct_ids
from napari_gnnseg.segmentation.problem import MulticutProblem
from napari_gnnseg.segmentation.saving.archive import Expect
from napari_gnnseg.segmentation.saving.jpeg import Jpeg, jpegs_of
from napari_gnnseg.segmentation.scale import resize
from napari_gnnseg.video.adding import MovieFinder
from napari_gnnseg.video.foreground import encoding_pool, foreground, input_shape
from napari_gnnseg.video.frame_record import FrameRecord, Packed, frame_records
from napari_gnnseg.video.motion import shots
from napari_gnnseg.video.repeats import DistinctFrames
from napari_gnnseg.video.saved_records import record_of, record_tree
from napari_gnnseg.video.splits import follow_split_by_flow
from napari_gnnseg.video.tracks import follow_objects


class MovieGraph(SegmentationGraph):
    """The graph of a movie, which is cut over space and time into tracks, of which the selector makes objects."""

    KIND = "movie"

    def __init__(
        self,
        layout: Layout,
        spacing: Sequence[float],
        shots: Sequence[list[FrameRecord]],
        missing: Sequence[Packed | None],
        pictures: Sequence[Jpeg],
        prior: float,
        model: str,
    ) -> None:
        super().__init__(layout, spacing, prior, model)
        self._shots, self._missing, self._pictures = shots, missing, pictures
        self._records = [frame for shot in shots for frame in shot]
        spans = list(starmap(range, pairwise(accumulate(map(len, shots), initial=0))))
        self._finder = MovieFinder(pictures, spans, layout.space_shape)

    def frames(self, *, detail: float | None = None) -> Iterator[np.ndarray]:
        if self._history is not None:
            return super().frames(detail=detail)
        return iter(self.lazy_cut(self._detail(detail))[0])

    def lazy_cut(self, detail: float) -> tuple[Frames, int]:
        """Return the labels as an array whose frames are drawn on demand, and the largest id."""
        ids, shape = self._ids(prior_at(self._detail(detail), self._prior), None), self._layout.space_shape

        def read(start: int) -> Iterator[np.ndarray]:
            return (self._without_missing(t, self._records[t].paint(ids[t], shape)) for t in range(start, len(ids)))

        return Frames((len(ids), *shape), np.uint32, read), max(int(own.max(initial=0)) for own in ids)

    def _frame(self, index: int) -> tuple[MulticutProblem, np.ndarray | None]:
        missing = self._missing[index]
        return self._records[index].scored(self._layout.space_shape), missing() if missing else None

    def _fill(self, outs: Sequence[np.ndarray], prior: float, tick: FrameTick) -> Parents:
        ids = self._ids(prior, tick)
        for t, (frame, out) in enumerate(zip(self._records, outs, strict=True)):
            if tick is not None:
                tick(t)
            out[...] = self._without_missing(t, frame.paint(ids[t], self._layout.space_shape))
        return {}

    def _workbench(self, detail: float) -> Workbench:
        follow = partial(follow_split_by_flow, self._records)
        return replace(super()._workbench(detail), follow_split=follow, cuts_tracks=True, finder=self._finder)

    def _frame_tree(self, index: int) -> dict[str, Any]:
        record, missing, picture = self._records[index], self._missing[index], self._pictures[index]
        return {
            **record_tree(record),
            "begins_shot": any(record is shot[0] for shot in self._shots),
            "missing": missing and missing(),
            "picture": picture.data,
        }

    @classmethod
    def _of_frames(cls, layout: Layout, spacing: Sequence[float], trees: Any, prior: float, model: str) -> Self:
        shots: list[list[FrameRecord]] = []
        for tree in trees:
            shots += [[]] if tree["begins_shot"] else []
            shots[-1].append(record_of(tree, shots[-1][-1] if shots[-1] else None))
        height, width = layout.space_shape
        missing = [_packed(Expect("b", (height, width)).or_none(tree["missing"])) for tree in trees]
        pictures = jpegs_of([tree["picture"] for tree in trees], (height, width))
        return cls(layout, spacing, shots, missing, pictures, prior, model)

    def _ids(self, prior: float, tick: FrameTick) -> list[np.ndarray]:
        """Return the object of each node of each frame. Every shot has ids of its own."""
        firsts = accumulate(map(len, self._shots), initial=0)
        ticks = [tick and partial(tick, first) for first in firsts]
        return list(with_distinct_ids(follow_objects(shot, prior, ticks[n]) for n, shot in enumerate(self._shots)))

    def _without_missing(self, frame: int, labels: np.ndarray) -> np.ndarray:
        return labels if (missing_pixels := self._missing[frame]) is None else labels * ~missing_pixels()


def _packed(array: np.ndarray | None) -> Packed | None:
    return None if array is None else Packed(array)


def movie_graph(
    source: Source,
    model: Model,
    name: str,
    diameter: float | None,
    report: Report,
    preview: Preview | None = None,
    *,
    editable: bool = False,
) -> MovieGraph:
    """Run a model for movies over every shot of ``source``. An ``editable`` graph keeps a JPEG of each frame."""
    layout = source.layout
    if "T" not in layout.axes or "Z" in layout.space:
        raise ValueError(
            f"model finds what moves in a flat movie, and image has the axes {layout.axes}. "
            'Pass one with a T and no Z, such as axes="TYXC", or another model.'
        )
    size = input_shape(layout.space_shape, model.config, source.spacing, diameter)
    missing: list[Packed | None] = []
    pictures: list[Jpeg] = []
    small = np.minimum(size, layout.space_shape).tolist()

    def tick() -> None:
        report("segment", max(len(missing) - 1, 0), layout.count)

    def images(frames: range) -> Iterator[np.ndarray]:
        for image, missing_pixels in source.rgb8_frames(frames):
            missing.append(_packed(missing_pixels))
            if editable:
                pictures.append(Jpeg.of(resize(image, small)))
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
    return MovieGraph(layout, source.spacing, found, missing, pictures, model.config.prior("regions", 2), name)
