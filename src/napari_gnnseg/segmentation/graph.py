"""An image's scored graph, which can be cut at any level of detail, corrected and inspected."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit, logit

from napari_gnnseg.core.id_matching import keep_ids
from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.memory import check_memory
from napari_gnnseg.core.options import check_detail
from napari_gnnseg.core.progress import Report, reporting, ticking
from napari_gnnseg.segmentation.corrections.constraints import enforce
from napari_gnnseg.segmentation.corrections.relinking import relink
from napari_gnnseg.segmentation.corrections.strokes import Strokes, read_strokes
from napari_gnnseg.segmentation.custom_maps.inputs import read_ids
from napari_gnnseg.segmentation.inspection import affinity_map, doubtful_contacts, edge_lines
from napari_gnnseg.segmentation.problem import MulticutProblem, are_seen, number_kept
from napari_gnnseg.tracking.linking import link
from napari_gnnseg.tracking.steps import steps_of

# The change in the cut prior's logit from detail 0 to detail 1.
_DETAIL_SPAN = 8.0
# Boundaries that would come with this much more detail count among the doubtful.
_NEARLY = 0.2
MAX_EDGES = 1 << 20
FrameTick = Callable[[int], None] | None
"""Called with the number of frames that are done. It is None if the work cannot be cancelled."""


def prior_at(detail: float, default: float) -> float:
    """Return the cut prior for ``detail``, which is ``default`` at 0.5."""
    return float(expit(logit(default) + _DETAIL_SPAN * (detail - 0.5)))


def check_result(layout: Layout) -> None:
    """Refuse a result that would not fit in memory."""
    check_memory(layout, "labels", "Take the labels one frame at a time from .frames()")


def with_distinct_ids(clips: Iterable[Sequence[np.ndarray]]) -> Iterator[np.ndarray]:
    """Yield the ids of each frame of each clip, shifted so that no two clips share one. The background stays 0."""
    used = 0
    for clip in clips:
        yield from (np.where(ids > 0, ids + used, 0) for ids in clip)
        used += max(int(ids.max(initial=0)) for ids in clip)


class SegmentationGraph(ABC):
    """The scored graph of an image, a volume or a movie, ready to be cut. Get one from `build_graph`.

    Attributes
    ----------
    shape : tuple of int
        The shape of the labels.
    model : str
        The name of the model that scored the graph.
    """

    def __init__(self, layout: Layout, prior: float, model: str) -> None:
        self._layout, self._prior = layout, prior
        self.shape = layout.shape
        self.model = model

    def cut(
        self,
        *,
        detail: float = 0.5,
        join: Sequence[Any] = (),
        split: Sequence[Any] = (),
        previous: Any = None,
        progress: bool | Report = False,
    ) -> np.ndarray:
        """Solve the multicut of each image or volume, and link the objects through time.

        Parameters
        ----------
        detail : float
            From 0 (few objects) to 1 (many).
        join : list of lists of strokes
            The objects under each list's strokes become one, whether or not they touch. A stroke is one point, or
            an array of points, in the labels' coordinates. Its points on the background are ignored, unless all are.
        split : list of lists of strokes
            Each list's strokes end in different objects. Strokes in different frames join or split tracks.
        previous : array or napari layer, optional
            Earlier labels. An object that has not changed keeps its id, and one that has takes the id of that
            which it is most like, if it is free.
        progress : bool or callable
            As for `segment`.

        Returns
        -------
        uint32 array
            With only ``detail``, the labels that `segment` gives.

        Examples
        --------
        >>> import napari_gnnseg as gs, skimage.data
        >>> graph = gs.build_graph(skimage.data.coffee())
        >>> labels = graph.cut(join=[[(5, 5), (390, 590)]], split=[[(150, 280), (150, 300)]])
        >>> bool(labels[5, 5] == labels[390, 590]), bool(labels[150, 280] == labels[150, 300])
        (True, False)
        """
        prior = prior_at(check_detail(detail), self._prior)
        strokes = read_strokes(join, split, self._layout)
        strokes = replace(strokes, places=self._layout.upright_places(strokes.places))
        check_result(self._layout)
        if previous is not None and (previous := read_ids(previous, "previous", self.shape)).max() >= 1 << 32:
            raise ValueError(f"previous has the id {previous.max()}. Pass ids that fit in 32 bits.")
        labels = np.zeros(self.shape, np.uint32)
        with reporting(progress) as report:
            tick = (lambda done: report("cut", done, self._layout.count)) if callable(progress) else None
            self._fill(self._layout.frames_of(labels), prior, strokes, tick)
        return labels if previous is None else keep_ids(labels, previous)

    def frames(self, *, detail: float = 0.5) -> Iterator[np.ndarray]:
        """Return the labels of `cut`, one image or volume at a time.

        Parameters
        ----------
        detail : float
            From 0 (few objects) to 1 (many).

        Returns
        -------
        iterator of uint32 arrays
            The labels of each image or volume.
        """
        stored = replace(self._layout, orientation=1)
        return iter(stored.frames_of(self.cut(detail=detail)))

    def doubts(self, *, detail: float = 0.5, count: int = 100) -> np.ndarray:
        """Find the least certain boundaries, whether they were drawn or nearly drawn.

        Parameters
        ----------
        detail : float
            From 0 (few objects) to 1 (many).
        count : int
            The most boundaries to return.

        Returns
        -------
        array of shape (N, ndim)
            A point on each boundary, in the labels' coordinates, with the least certain first.
        """
        priors = [prior_at(check_detail(detail) + more, self._prior) for more in (0, _NEARLY)]
        found = [doubtful_contacts(problem, *priors) for problem in self._scored()]
        points = np.vstack([self._layout.points(index, places) for index, (_, places) in enumerate(found)])
        return points[np.argsort(np.concatenate([sure for sure, _ in found]), kind="stable")[:count]]

    def affinities(self) -> np.ndarray:
        """Draw the affinities of the graph's edges as an image.

        Returns
        -------
        float32 array
            In the labels' shape. A pixel on the contact of two superpixels has the affinity of their edge, and a pixel
            within a superpixel has 1.
        """
        check_result(self._layout)
        found = np.empty(self.shape, np.float32)
        for out, problem in zip(self._layout.frames_of(found), self._scored(), strict=True):
            out[...] = affinity_map(problem)
        return found

    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the edges within each frame, in the form that ``viewer.add_vectors`` takes.

        Returns
        -------
        vectors : array of shape (E, 2, ndim)
            The start and the direction of each edge.
        affinities : array of shape (E,)
            The probability that the two ends of each edge are in one object.

        Raises
        ------
        ValueError
            If the graph has too many edges to show.
        """
        if (count := sum(problem.base.graph.num_edges() for problem in self._scored())) > MAX_EDGES:
            raise ValueError(f"The graph has {count:,} edges, and the limit to show is {MAX_EDGES:,}. Segment a part.")
        found = [edge_lines(problem) for problem in self._scored()]
        lines = np.concatenate([self._layout.points(index, ends) for index, (ends, _) in enumerate(found)])
        lines[:, 1] -= lines[:, 0]
        return lines, np.concatenate([affinity for _, affinity in found])

    def __repr__(self) -> str:
        return f"SegmentationGraph(shape={self._layout.shape}, axes={self._layout.axes!r}, model={self.model!r})"

    @abstractmethod
    def _scored(self) -> Iterator[MulticutProblem]:
        """Yield the multicut problem of each frame by itself, for inspection."""

    @abstractmethod
    def _fill(self, outs: Sequence[np.ndarray], prior: float, strokes: Strokes, tick: FrameTick) -> None:
        """Write the labels of each frame into ``outs``, with ids that hold through time."""


class FramewiseGraph(SegmentationGraph):
    """A graph whose frames are cut one by one, after which their objects are linked through time.

    ``frames`` has each frame's multicut problem, and its missing pixels if there are any.
    """

    def __init__(
        self,
        layout: Layout,
        spacing: Sequence[float],
        frames: Sequence[tuple[MulticutProblem, np.ndarray | None]],
        prior: float,
        model: str,
    ) -> None:
        super().__init__(layout, prior, model)
        self._spacing, self._frames = spacing, frames

    def _scored(self) -> Iterator[MulticutProblem]:
        return (problem for problem, _ in self._frames)

    def _fill(self, outs: Sequence[np.ndarray], prior: float, strokes: Strokes, tick: FrameTick) -> None:
        for index, ((problem, missing), out) in enumerate(zip(self._frames, outs, strict=True)):
            own, waiting = strokes.part(strokes.frames == index), tick and partial(tick, index)
            if waiting:
                waiting()
            if len(own.frames):
                solved = problem.solved(prior, index, waiting)
                enforce(solved, own, waiting)
                out[...] = solved.paint(index)
            else:
                out[...] = problem.solve(prior, waiting)
            if missing is not None:
                sizes = np.bincount(out.ravel())
                out[missing] = 0
                known = np.bincount(out.ravel(), minlength=len(sizes))
                kept = are_seen(known, sizes, background=problem.sizes is not None)
                kept[out[*own.places.T]], kept[0] = True, False
                out[...] = number_kept(kept)[out]
        if len(outs) > 1:
            clips = (self._link(outs, first, strokes, tick) for first in range(0, len(outs), self._layout.length))
            for out, ids in zip(outs, with_distinct_ids(clips), strict=True):
                out[...] = ids.astype(np.uint32)[out]

    def _link(self, outs: Sequence[np.ndarray], first: int, strokes: Strokes, tick: FrameTick) -> list[np.ndarray]:
        """Return, for each frame of the clip that starts at ``first``, a table from its labels to ids through time."""
        clip = outs[first : first + self._layout.length]
        if len(clip) == 1:
            return [np.arange(clip[0].max() + 1)]
        steps = steps_of(ticking(clip, tick and partial(tick, len(outs))))
        tables = link(steps, self._layout.space_shape, self._spacing).tables
        own = strokes.part((first <= strokes.frames) & (strokes.frames < first + len(clip)))
        if len(np.unique(own.frames)) > 1:
            labels = np.array([outs[t][*at] for t, at in zip(own.frames, own.places, strict=True)])
            relink(tables, own, labels, first)
        return tables
