"""An editing session, in which corrections take effect one at a time and can be undone."""

from collections.abc import Callable
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from napari_gnnseg.core.boxes import Box
from napari_gnnseg.core.id_matching import matched_ids, unused_ids
from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.options import check_detail
from napari_gnnseg.core.progress import Report, reporting, silent
from napari_gnnseg.core.tracked import Parents, carrying
from napari_gnnseg.segmentation.corrections.canvas import ID_LIMIT
from napari_gnnseg.segmentation.corrections.doubts import Doubt, find_doubts, touched
from napari_gnnseg.segmentation.corrections.editor import Editor
from napari_gnnseg.segmentation.corrections.history import History, Step
from napari_gnnseg.segmentation.corrections.runs import LENGTH, NO_RUNS, OLD, draw, in_frames, inverse, places_of
from napari_gnnseg.segmentation.corrections.strokes import Correction, NoEffect, locate, read_correction
from napari_gnnseg.segmentation.corrections.workbench import Workbench


@dataclass(frozen=True)
class Change:
    """What one action has done to the labels.

    Attributes
    ----------
    applied : bool
        False if the action had no effect, and so was not recorded.
    message : str
        Why it had none, or which earlier corrections it has taken back. It is empty if there is nothing to say.
    """

    applied: bool
    message: str
    _layout: Layout = field(repr=False)
    _runs: np.ndarray = field(repr=False)

    @property
    def box(self) -> Box | None:
        """The slices around all the pixels that have changed, or None if there are none."""
        ndim, corners = len(self._layout.space), []
        for t, runs in in_frames(self._runs):
            starts = runs[:, LENGTH - ndim : LENGTH].astype(int)
            last = np.append(starts.max(0)[:-1], (starts[:, -1] + runs[:, LENGTH]).max() - 1)
            corners.append(self._layout.points(t, np.array([starts.min(0), last])))
        if not corners:
            return None
        return tuple(map(slice, np.vstack(corners).min(0).tolist(), (np.vstack(corners).max(0) + 1).tolist()))

    def pixels(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the flat indices of the pixels that have changed, and their new ids."""
        layout = self._layout
        points = [layout.points(t, places_of(runs, len(layout.space))) for t, runs in in_frames(self._runs)]
        indices = np.ravel_multi_index(
            tuple(np.vstack([np.zeros((0, len(layout.shape)), int), *points]).T), layout.shape
        )
        old, new = self._runs[:, OLD:].repeat(self._runs[:, LENGTH], axis=0).T
        # An action may write a pixel several times.
        (pixels, first), last = np.unique(indices, return_index=True), np.unique(indices[::-1], return_index=True)[1]
        differs = old[first] != new[::-1][last]
        return pixels[differs], new[::-1][last][differs]

    def write_to(self, labels: np.ndarray) -> None:
        """Make the same change in a copy of the session's labels."""
        if labels.shape != self._layout.shape or labels.dtype != np.uint32:
            raise ValueError(f"labels is {labels.dtype} of shape {labels.shape}. Pass uint32 of {self._layout.shape}.")
        draw(self._layout.frames_of(np.asarray(labels)), self._runs)


class GraphAccess(NamedTuple):
    """What a session needs of its graph."""

    graph: Any
    uncorrected: Callable[[float, bool | Report], History]
    workbench: Callable[[float], Workbench]
    save: Callable[[str | PathLike[str], History], None]


class Session:
    """Labels that are corrected step by step. Get one from `SegmentationGraph.edit`.

    Each action reads and writes only the objects that it touches, and all others keep their ids.

    Attributes
    ----------
    graph : SegmentationGraph
        The graph that is being corrected. It is never changed.
    labels : uint32 array
        The present labels. They change in place, and must not be written to.
    detail : float
        The level of detail under the corrections.

    Examples
    --------
    >>> import napari_gnnseg as gs, skimage.data
    >>> session = gs.build_graph(skimage.data.coins()[:128, :128], model="nuclei").edit()
    >>> before, point = session.count, divmod(session.labels.argmax(), 128)
    >>> session.apply("keep", [point]).applied, session.count
    (True, 1)
    >>> session.undo().applied, session.count == before
    (True, True)
    """

    def __init__(self, access: GraphAccess, history: History) -> None:
        self._access, self.graph, self.detail = access, access.graph, history.detail
        self._editor = Editor(access.workbench(history.detail), history)
        self._canvas, self._undone = self._editor.canvas, list[Step]()
        self.labels = self._canvas.labels

    @property
    def parents(self) -> Parents:
        """For each daughter's id, a list with her mother's."""
        return {child: list(its) for child, its in self._canvas.parents.items()}

    @property
    def corrections(self) -> tuple[Correction, ...]:
        """The corrections and painting so far, in order, as ``cut(corrections=...)`` takes them."""
        return tuple(step.correction for step in self._editor.steps)

    @property
    def count(self) -> int:
        """The number of objects, or of tracks in a movie."""
        sizes, length = self._canvas.sizes, self._canvas.layout.length
        return sum(len(set[int]().union(*sizes[first : first + length])) for first in range(0, len(sizes), length))

    @property
    def can_undo(self) -> bool:
        return bool(self._editor.steps)

    @property
    def can_redo(self) -> bool:
        return bool(self._undone)

    def result(self) -> np.ndarray:
        """Return a copy of the labels, which carries the parents of a movie's tracks."""
        is_known = self._editor.history.parents is not None or self._canvas.parents
        return carrying(self.labels.copy(), self.parents if is_known else None)

    def apply(self, kind: str, strokes: Any, *, progress: bool | Report = False) -> Change:
        """Make one correction. If it undoes an earlier one, the change says so.

        Parameters
        ----------
        kind : {"join", "split", "add", "drop", "keep", "divide"}
            As the options of `SegmentationGraph.cut`. Keeps that follow one another add up.
        strokes : list of strokes
            Each is a point or an array of points, in the labels' coordinates.
        progress : bool or callable
            As for `segment`. Only ``"add"`` with the model ``"video"`` reports any. If it raises, nothing has changed.
        """
        with reporting(progress) as report:
            return self._do(read_correction(kind, strokes, self._canvas.layout), report)

    def copy(self) -> "Session":
        """Return a new session with the same labels and steps."""
        return Session(self._access, self._editor.history)

    def paint(self, pixels: Any, values: Any) -> Change:
        """Record painting as a step.

        Parameters
        ----------
        pixels : array of int
            Flat indices into the labels.
        values : int or array of int
            Their new ids, with 0 for the background.
        """
        pixels = np.ravel(pixels)
        values = np.broadcast_to(np.ravel(values), pixels.shape)
        for name, given, limit in (("pixels", pixels, self.labels.size), ("values", values, ID_LIMIT)):
            if len(given) and (given.dtype.kind not in "iu" or not 0 <= int(given.min()) <= int(given.max()) < limit):
                raise ValueError(
                    f"{name} goes from {given.min()} to {given.max()}. Pass integers from 0 to {limit - 1}."
                )
        pixels, last = np.unique(pixels[::-1].astype(int), return_index=True)
        order = np.argsort(values[::-1][last], kind="stable")
        ids, firsts = np.unique(values[::-1][last][order], return_index=True)
        strokes = np.split(np.transpose(np.unravel_index(pixels[order], self.labels.shape)), firsts)[1:]
        anchors = map(self._anchor, strokes, ids.tolist())
        return self._do(Correction("paint", tuple(strokes), tuple(ids.tolist()), tuple(anchors)))

    def undo(self) -> Change:
        """Take back the last step."""
        if not self.can_undo:
            return self._refusal("There is nothing to undo.")
        self._undone.append(self._editor.undo())
        return Change(True, "", self._canvas.layout, inverse(self._undone[-1].runs))

    def redo(self) -> Change:
        """Make the step again that was last taken back."""
        if not self.can_redo:
            return self._refusal("There is nothing to redo.")
        self._editor.redo(step := self._undone.pop())
        return Change(True, "", self._canvas.layout, step.runs)

    def at_detail(self, detail: float, *, progress: bool | Report = False) -> "Session":
        """Return a new session with the same corrections at another ``detail``. Like objects keep their ids."""
        corrections, previous = self.corrections, self.labels.copy()
        other = Session(self._access, self._access.uncorrected(check_detail(detail), progress))
        other._replay(corrections, progress)
        history = other._editor.history
        painted = [stroke for one in corrections if one.kind == "paint" for stroke in one.strokes]
        pinned = np.vstack([np.zeros((0, previous.ndim), int), *painted])
        ids, (present, new_ids) = history.ids(), matched_ids(other.labels, previous, pinned)
        table, is_gone = np.zeros(len(ids), np.int64), ~np.isin(ids, [0, *present])
        table[np.searchsorted(ids, present)] = new_ids
        table[is_gone] = unused_ids(np.append(new_ids, self._editor.history.ids()), np.count_nonzero(is_gone))
        if np.array_equal(table, ids):
            return other
        return Session(self._access, history.renamed(lambda old: table[np.searchsorted(ids, old)]))

    def doubts(self, *, count: int | None = 100) -> list[Doubt]:
        """Return the places where a look would gain most, best first, without those that are corrected already.

        Each has a ``point``, a ``gain``, and a ``kind``: "boundary", "clump", "object", "missed" or "link".
        """
        return find_doubts(self._editor.bench, tuple(self._editor.steps))[:count]

    def corrected(self) -> np.ndarray:
        """Return the labels of only those objects that a correction or painting has touched."""
        found = np.zeros_like(self.labels)
        frames = self._canvas.layout.frames_of(found)
        for t, labels in enumerate(touched(self._canvas, self._editor.steps)):
            for label in labels & self._canvas.sizes[t].keys():
                piece = self._canvas.piece(t, label)
                frames[t][piece.box][piece.mask] = label
        return found

    def save(self, path: str | PathLike[str]) -> None:
        """Write the graph with these corrections, for `load_graph`. Saving again compresses only what is new."""
        self._access.save(path, self._editor.history)

    def _replay(self, corrections: Any, progress: bool | Report) -> None:
        with reporting(progress) as report:
            for done, correction in enumerate(corrections):
                report("correct", done, len(corrections))
                self._editor.replay(correction, report)

    def _do(self, correction: Correction, report: Report = silent) -> Change:
        editor = self._editor
        try:
            step = editor.do(correction, report, keeps_ids=True)
        except NoEffect as reason:
            return self._refusal(str(reason))
        if not (len(step.runs) or step.lost or step.gained):
            editor.undo()
            return self._refusal(_SO_ALREADY.get(correction.kind, "That changes nothing."))
        self._undone.clear()
        names = [f"{index + 1} ({editor.steps[index].correction.kind})" for index in editor.taken_back()]
        names[3:] = [f"{len(names) - 3} more"] if len(names) > 3 else []
        message = f"This takes back correction {' and '.join(names)}. Undo to keep it." if names else ""
        return Change(True, message, self._canvas.layout, step.runs)

    def _refusal(self, message: str) -> Change:
        return Change(False, message, self._canvas.layout, NO_RUNS)

    def _anchor(self, stroke: np.ndarray, label: int) -> tuple[int, ...] | None:
        """Return a pixel of the object that a stroke of this id extends, in the nearest frame that has it."""
        canvas = self._canvas
        t = int(locate(stroke[:1], canvas.layout)[0, 0])
        if not (frames := canvas.track(label, t)):
            return None
        nearest = min(frames, key=lambda frame: abs(frame - t))
        return tuple(canvas.layout.points(nearest, canvas.piece(nearest, label).middle).tolist())


_SO_ALREADY = {
    "add": "There is that object already. To redraw it, draw all around it.",
    "join": "That is one object already. Draw across two, or from one into the background.",
    "split": "Those are apart already.",
    "keep": "There is no other object.",
}
