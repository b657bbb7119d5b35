"""A movie's scored graph, which can be cut at any level of detail."""

from collections.abc import Iterator, Sequence

import numpy as np

from napari_gnnseg.graph import SegmentationGraph, check_result, prior_at
from napari_gnnseg.inputs import Layout, Source
from napari_gnnseg.models.model import Model
from napari_gnnseg.options import check_detail
from napari_gnnseg.pipeline.scale import resize
from napari_gnnseg.progress import Report
from napari_gnnseg.video.following import follow_objects
from napari_gnnseg.video.sighting import Packed, Sighting, sightings
from napari_gnnseg.video.stages import DEFAULT, Stages, foreground, picture_shape, shots


class MovieGraph(SegmentationGraph):
    streams = True

    def __init__(
        self,
        layout: Layout,
        shots: Sequence[list[Sighting]],
        missing: Sequence[Packed | None],
        prior: float,
        model: str,
    ) -> None:
        super().__init__(layout, (), (), prior, model)
        self._shots, self._missing = shots, missing

    def cut(self, *, detail: float = 0.5) -> np.ndarray:
        check_result(self._layout)
        labels = np.zeros(self._layout.shape, np.uint32)
        for out, frame in zip(self._layout.frames_of(labels), self.frames(detail=detail), strict=True):
            out[...] = frame
        return labels

    def frames(self, *, detail: float = 0.5) -> Iterator[np.ndarray]:
        prior = prior_at(check_detail(detail), self._prior)
        used, missing = 0, iter(self._missing)
        for shot in self._shots:
            found = follow_objects(shot, prior)
            for frame, ids, holes in zip(shot, found, missing, strict=False):
                labels = frame.paint(np.where(ids > 0, ids + used, 0), self._layout.space_shape)
                yield labels if holes is None else labels * ~holes()
            used += max(int(ids.max(initial=0)) for ids in found)


def movie_graph(
    source: Source, model: Model, name: str, diameter: float | None, report: Report, stages: Stages = DEFAULT
) -> MovieGraph:
    layout = source.layout
    if "T" not in layout.axes or "Z" in layout.space:
        raise ValueError(
            f"model finds what moves in a flat movie, and image has the axes {layout.axes}. "
            'Pass one with a T and no Z, such as axes="TYXC", or another model.'
        )
    size = picture_shape(layout.space_shape, model.config, source.spacing, diameter)
    missing: list[Packed | None] = []

    def tick() -> None:
        report("segment", max(len(missing) - 1, 0), layout.count)

    def pictures(frames: range) -> Iterator[np.ndarray]:
        for picture, holes in source.pictures(frames):
            missing.append(None if holes is None else Packed(holes))
            tick()
            yield resize(picture, size)

    clips = (pictures(range(first, first + layout.length)) for first in range(0, layout.count, layout.length))
    found = [list(sightings(foreground(model, shot, stages, tick))) for clip in clips for shot in shots(clip)]
    report("segment", layout.count, layout.count)
    return MovieGraph(layout, found, missing, model.config.prior("regions", 2), name)
