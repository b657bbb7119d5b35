"""An image's scored graph, which can be cut at any level of detail, corrected and inspected."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit, logit

from napari_gnnseg.core.id_matching import keep_ids, without_gaps
from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.memory import check_memory
from napari_gnnseg.core.options import check_detail
from napari_gnnseg.core.progress import Report, reporting, silent, ticking
from napari_gnnseg.core.sharing import spread
from napari_gnnseg.core.tracked import Parents, carrying, parents_of
from napari_gnnseg.segmentation.corrections.canvas import Canvas, runs_of
from napari_gnnseg.segmentation.corrections.constraints import enforce, read_constraints
from napari_gnnseg.segmentation.corrections.evidence import Evidence
from napari_gnnseg.segmentation.corrections.following import follow_split
from napari_gnnseg.segmentation.corrections.history import History
from napari_gnnseg.segmentation.corrections.session import GraphAccess, Session
from napari_gnnseg.segmentation.corrections.strokes import Correction, read_corrections
from napari_gnnseg.segmentation.corrections.warming import warm_up
from napari_gnnseg.segmentation.corrections.workbench import Workbench
from napari_gnnseg.segmentation.custom_maps.inputs import read_labels
from napari_gnnseg.segmentation.inspection import affinity_map, edge_lines
from napari_gnnseg.segmentation.problem import MulticutProblem, are_seen, number_kept
from napari_gnnseg.segmentation.saving.archive import Expect, Packer, write_archive
from napari_gnnseg.segmentation.saving.histories import history_tree
from napari_gnnseg.segmentation.saving.origin import Origin
from napari_gnnseg.segmentation.saving.problems import problem_of, problem_tree
from napari_gnnseg.tracking.linking import find_parents, link
from napari_gnnseg.tracking.steps import steps_of

# The change in the cut prior's logit from detail 0 to detail 1.
_DETAIL_SPAN = 8.0
# Frames of up to this size take so little memory that each core can cut one.
_FEW_PIXELS, _FEW_NODES = 1 << 22, 1 << 16
MAX_EDGES = 1 << 20
FrameTick = Callable[[int], None] | None
"""Called with the number of frames that are done. It is None if the work cannot be cancelled."""


def prior_at(detail: float, default: float) -> float:
    """Return the cut prior for ``detail``, which is ``default`` at 0.5."""
    return float(expit(logit(default) + _DETAIL_SPAN * (detail - 0.5)))


def check_result(layout: Layout) -> None:
    """Refuse a result that would not fit in memory."""
    check_memory(layout, "labels", "Take the labels one frame at a time from .frames()")


def with_distinct_ids(clips: Iterable[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """Return the ids of each frame of each clip, shifted so that no two clips share one. The background stays 0."""
    return joined_clips((clip, {}) for clip in clips)[0]


def joined_clips(clips: Iterable[tuple[Sequence[np.ndarray], Parents]]) -> tuple[list[np.ndarray], Parents]:
    """Do as `with_distinct_ids` for clips that come with their parents, and shift those too."""
    frames, parents, used = list[np.ndarray](), Parents(), 0
    for clip, own in clips:
        frames += [np.where(ids > 0, ids + used, 0) for ids in clip]
        parents |= {child + used: [mother + used for mother in its] for child, its in own.items()}
        used += max(int(ids.max(initial=0)) for ids in clip)
    return frames, parents


class SegmentationGraph(ABC):
    """The scored graph of an image, a volume or a movie, ready to be cut. Get one from `build_graph`.

    Attributes
    ----------
    shape : tuple of int
        The shape of the labels.
    axes : str
        Their axes, which are the image's without C.
    model : str
        The name of the model that scored the graph.
    origin : Origin
        The image's ``path``, layer ``name``, ``axes``, ``spacing`` and ``digest``.
    """

    KIND: ClassVar[str]
    """The name of this kind of graph in a saved file."""

    def __init__(self, layout: Layout, spacing: Sequence[float], prior: float, model: str) -> None:
        self._layout, self._spacing, self._prior = layout, spacing, prior
        self.shape, self.axes = layout.shape, layout.axes
        self.model = model
        self.origin: Origin | None = None
        self._history: History | None = None
        self._is_given, self._pack_history = False, Packer()

    def cut(
        self,
        *,
        detail: float | None = None,
        join: Sequence[Any] = (),
        split: Sequence[Any] = (),
        add: Sequence[Any] = (),
        drop: Sequence[Any] = (),
        keep: Sequence[Any] = (),
        divide: Sequence[Any] = (),
        corrections: Sequence[Any] = (),
        previous: Any = None,
        progress: bool | Report = False,
    ) -> np.ndarray:
        """Solve the multicut of each image or volume, link the objects through time, and apply any corrections.

        A stroke is one point, or an array of points, in the labels' coordinates. A loaded graph brings the corrections
        that it was saved with, and these options come on top.

        Parameters
        ----------
        detail : float, optional
            From 0 (few objects) to 1 (many). The default is 0.5, or that of a loaded graph. It has no effect on
            labels that you gave.
        join : list of lists of strokes
            The objects under each list's strokes become one, whether or not they touch. A stroke that leads from
            one object into the background extends that object. Strokes in different frames join tracks.
        split : list of lists of strokes
            Each list's strokes end in different objects. A list of just one line cuts along that line. Strokes in
            different frames split a track, or take a daughter from her mother.
        add : list of strokes
            The object under each is found, even where the model saw background, and is followed through time. A
            closed stroke is the outline itself, and replaces the object within it.
        drop : list of strokes
            The objects or tracks under them are removed.
        keep : list of strokes
            All objects or tracks but those under them, and those that are added, are removed.
        divide : list of lists of three strokes
            A mother and her two daughters, in later frames.
        corrections : list
            Corrections that are made one after another, before those above: `Session.corrections`, or pairs such as
            ``("drop", [point])``. Here a later one may take back an earlier one.
        previous : array or napari layer, optional
            Earlier labels. An object that has not changed keeps its id, and one that has takes the id of that
            which it is most like, if it is free.
        progress : bool or callable
            As for `segment`.

        Returns
        -------
        uint32 array
            With only ``detail``, the labels that `segment` gives. Those of a movie carry their parents, for `tracks`.

        Raises
        ------
        ValueError
            If the options contradict each other.

        Examples
        --------
        >>> import napari_gnnseg as gs, skimage.data
        >>> graph = gs.build_graph(skimage.data.coffee())
        >>> labels = graph.cut(join=[[(5, 5), (390, 590)]], split=[[(150, 280), (150, 300)]])
        >>> bool(labels[5, 5] == labels[390, 590]), bool(labels[150, 280] == labels[150, 300])
        (True, False)
        """
        options = {"join": join, "split": split, "add": add, "drop": drop, "keep": keep, "divide": divide}
        ordered, constraints = read_corrections(corrections, self._layout), read_constraints(options, self._layout)
        check_result(self._layout)
        previous = None if previous is None else read_labels(previous, "previous", self.shape)
        if self._history is None and not ordered and not constraints:
            labels = self._solve(self._detail(detail), progress)
        else:
            labels = self._session(detail, ordered, constraints, progress).result()
            labels = without_gaps(labels) if self._history is None and previous is None else labels
        return labels if previous is None else keep_ids(labels, previous)

    def edit(
        self,
        *,
        detail: float | None = None,
        corrections: Sequence[Any] = (),
        progress: bool | Report = False,
        **options: Sequence[Any],
    ) -> Session:
        """Begin a session, in which each correction takes milliseconds and can be undone.

        Parameters
        ----------
        detail, corrections, progress
            As for `cut`.
        **options
            Any of ``join``, ``split``, ``add``, ``drop``, ``keep`` and ``divide``, as for `cut`.

        Returns
        -------
        Session
            Its labels start as those of `cut`. That of a loaded graph goes on where the saved one stopped.
        """
        ordered, constraints = read_corrections(corrections, self._layout), read_constraints(options, self._layout)
        check_result(self._layout)
        session = self._session(detail, ordered, constraints, progress)
        warm_up(self._workbench(session.detail))
        return session

    def save(self, path: str | PathLike[str]) -> None:
        """Write the graph to one file, for `load_graph`. To save corrections too, call ``edit(...).save(path)``.

        Parameters
        ----------
        path : str or path
            Such as ``"work.gnnseg"``. A saved graph that is there is replaced, whole or not at all.
        """
        self._save(path, self._history)

    def frames(self, *, detail: float | None = None) -> Iterator[np.ndarray]:
        """Return the labels of `cut`, one image or volume at a time.

        Parameters
        ----------
        detail : float, optional
            As for `cut`.

        Returns
        -------
        iterator of uint32 arrays
            The labels of each image or volume.
        """
        stored = replace(self._layout, orientation=1)
        return iter(stored.frames_of(np.asarray(self.cut(detail=detail))))

    def doubts(self, *, detail: float | None = None, count: int = 100) -> np.ndarray:
        """Find the least certain boundaries, objects and links, and the objects that were probably missed.

        `Session.doubts` also gives the kind of each, and leaves out what has been corrected.

        Parameters
        ----------
        detail : float, optional
            As for `cut`.
        count : int
            The most places to return.

        Returns
        -------
        array of shape (N, ndim)
            A point for each, in the labels' coordinates. The first is where a correction is most likely to be needed.
        """
        check_result(self._layout)
        found = self._session(detail, (), (), False).doubts(count=count)
        return np.array([doubt.point for doubt in found], int).reshape(-1, len(self.shape))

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

    def _start_from(self, history: History, *, is_given: bool) -> None:
        """Make ``history`` the start of every cut. With ``is_given`` its uncorrected labels hold at every detail."""
        self._history, self._is_given = history, is_given

    def _take_labels(self, labels: np.ndarray, parents: Parents | None) -> None:
        """Put the caller's uint32 ``labels`` in place of the multicut's.

        A movie with no record of its parents gets those that `tracks` finds, so that they can be corrected.
        """
        layout = self._layout
        if parents is None and 1 < layout.length == layout.count:
            parents = find_parents(steps_of(layout.frames_of(labels)), layout.space_shape, self._spacing)
        self._start_from(History(0.5, runs_of(labels, layout), parents), is_given=True)

    def _detail(self, detail: float | None) -> float:
        default = 0.5 if self._history is None else self._history.detail
        return default if detail is None else check_detail(detail)

    def _solve(self, detail: float, progress: bool | Report) -> np.ndarray:
        """Return the multicut's labels, with the parents of a movie."""
        labels = np.zeros(self.shape, np.uint32)
        with reporting(progress) as report:
            tick = (lambda done: report("cut", done, self._layout.count)) if callable(progress) else None
            parents = self._fill(self._layout.frames_of(labels), prior_at(detail, self._prior), tick)
        return carrying(labels, parents if "T" in self.axes else None)

    def _uncorrected(self, detail: float, progress: bool | Report) -> History:
        if self._history is not None and (self._is_given or detail == self._history.detail):
            return replace(self._history, detail=detail, steps=())
        labels = self._solve(detail, progress)
        return History(detail, runs_of(labels, self._layout), parents_of(labels))

    def _session(
        self,
        detail: float | None,
        ordered: Sequence[Correction],
        constraints: Sequence[Correction],
        progress: bool | Report,
    ) -> Session:
        detail, access = self._detail(detail), GraphAccess(self, self._uncorrected, self._workbench, self._save)
        history = self._history or self._uncorrected(detail, progress)
        session = Session(access, replace(history, detail=detail) if self._is_given else history)
        if detail != session.detail:
            session = session.at_detail(detail, progress=progress)
        session._replay(ordered, progress if callable(progress) else False)
        enforce(session._editor, constraints, progress if callable(progress) else silent)
        return session

    def _workbench(self, detail: float) -> Workbench:
        """Return an empty canvas, with the means to correct it."""
        prior, layout = prior_at(detail, self._prior), self._layout

        def evidence_of(index: int) -> Evidence:
            return Evidence(*self._frame(index), prior, layout.space_shape, self._spacing)

        return Workbench(Canvas(layout), evidence_of, self._spacing, follow_split, cuts_tracks=False)

    def _save(self, path: str | PathLike[str], history: History | None) -> None:
        layout = self._layout
        tree = {
            "kind": self.KIND,
            "model": self.model,
            "origin": self.origin and asdict(self.origin),
            "shape": [int(size) for size in layout.shape],
            "axes": layout.axes,
            "orientation": int(layout.orientation),
            "spacing": list(map(float, self._spacing)),
            "prior": self._prior,
            "is_given": self._is_given,
            "history": history and self._pack_history(history_tree(history)),
            "frames": self._packed_frames,
        }
        write_archive(Path(path).expanduser(), tree)

    @cached_property
    def _packed_frames(self) -> list[Any]:
        return [Packer()(self._frame_tree(index)) for index in range(self._layout.count)]

    def _scored(self) -> Iterator[MulticutProblem]:
        return (self._frame(index)[0] for index in range(self._layout.count))

    @abstractmethod
    def _frame(self, index: int) -> tuple[MulticutProblem, np.ndarray | None]:
        """Return the multicut problem of one frame by itself, and its missing pixels if there are any."""

    @abstractmethod
    def _fill(self, outs: Sequence[np.ndarray], prior: float, tick: FrameTick) -> Parents:
        """Write the labels of each frame into ``outs``, with ids that hold through time, and return their parents."""

    @abstractmethod
    def _frame_tree(self, index: int) -> dict[str, Any]:
        """Return what is saved of one frame, as JSON values and arrays."""

    @classmethod
    @abstractmethod
    def _of_frames(cls, layout: Layout, spacing: Sequence[float], trees: Any, prior: float, model: str) -> Self:
        """Check the `_frame_tree` of each frame, and return the graph."""


class FramewiseGraph(SegmentationGraph):
    """A graph whose frames are cut one by one, after which their objects are linked through time.

    ``frames`` has each frame's multicut problem, and its missing pixels if there are any. If the problems keep no
    picture, ``read_picture`` returns that of a frame for the linker, which needs only one at a time.
    """

    KIND = "frames"

    def __init__(
        self,
        layout: Layout,
        spacing: Sequence[float],
        frames: Sequence[tuple[MulticutProblem, np.ndarray | None]],
        prior: float,
        model: str,
        read_picture: Callable[[int], np.ndarray] | None = None,
    ) -> None:
        super().__init__(layout, spacing, prior, model)
        self._frames, self._read_picture = frames, read_picture

    def _frame(self, index: int) -> tuple[MulticutProblem, np.ndarray | None]:
        return self._frames[index]

    def _fill(self, outs: Sequence[np.ndarray], prior: float, tick: FrameTick) -> Parents:
        def cut_frame(index: int) -> None:
            (problem, missing), out = self._frames[index], outs[index]
            if waiting := tick and partial(tick, index):
                waiting()
            out[...] = problem.solve(prior, waiting)
            if missing is not None:
                sizes = np.bincount(out.ravel())
                out[missing] = 0
                known = np.bincount(out.ravel(), minlength=len(sizes))
                kept = are_seen(known, sizes, background=problem.sizes is not None)
                kept[0] = False
                out[...] = number_kept(kept)[out]

        # Only the caller's thread may tick.
        is_small = outs[0].size <= _FEW_PIXELS and self._frames[0][0].base.graph.num_nodes() <= _FEW_NODES
        if tick is None and is_small:
            spread(cut_frame, range(len(outs)))
        else:
            for index in range(len(outs)):
                cut_frame(index)
        if len(outs) == 1:
            return {}
        length, waiting = self._layout.length, tick and partial(tick, len(outs))
        clips = (range(first, first + length) for first in range(0, len(outs), length))
        tables, parents = joined_clips(self._link(outs, clip, waiting) for clip in clips)
        for out, table in zip(outs, tables, strict=True):
            out[...] = table.astype(np.uint32)[out]
        return parents

    def _link(
        self, outs: Sequence[np.ndarray], clip: range, tick: Callable[[], None] | None
    ) -> tuple[list[np.ndarray], Parents]:
        """Return for each frame of a time-lapse a table from its labels to ids through time, and their parents."""
        if len(clip) == 1:
            return [np.arange(outs[clip[0]].max() + 1)], {}
        steps = steps_of((outs[index] for index in ticking(clip, tick)), images=self._pictures(clip))
        lineage = link(steps, self._layout.space_shape, self._spacing, tick=tick)
        return lineage.tables, lineage.parents

    def _pictures(self, clip: range) -> Iterable[np.ndarray] | None:
        """Return the normalised frames of a time-lapse, or None if a saved graph does not have them at full size."""
        if self._read_picture is not None:
            return map(self._read_picture, clip)
        kept = (self._frames[index][0].picture for index in clip)
        whole = [one for one in kept if one is not None and one.shape[:-1] == self._layout.space_shape]
        return whole if len(whole) == len(clip) else None

    def _frame_tree(self, index: int) -> dict[str, Any]:
        problem, missing = self._frames[index]
        return {**problem_tree(problem), "missing": missing}

    @classmethod
    def _of_frames(cls, layout: Layout, spacing: Sequence[float], trees: Any, prior: float, model: str) -> Self:
        shape = layout.space_shape
        frames = [(problem_of(tree, shape), Expect("b", shape).or_none(tree["missing"])) for tree in trees]
        return cls(layout, spacing, frames, prior, model)
