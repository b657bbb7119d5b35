"""Carry out one correction after another on a canvas, and take them back."""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from napari_gnnseg.core.progress import Report, silent
from napari_gnnseg.core.tracked import Parents
from napari_gnnseg.segmentation.corrections import adding, parting
from napari_gnnseg.segmentation.corrections.history import History, Step
from napari_gnnseg.segmentation.corrections.joining import join
from napari_gnnseg.segmentation.corrections.relinking import forget_false_parents
from napari_gnnseg.segmentation.corrections.runs import FRAME, NO_RUNS, OLD, ROW, draw, inverse
from napari_gnnseg.segmentation.corrections.strokes import Correction, NoEffect, locate
from napari_gnnseg.segmentation.corrections.workbench import Workbench


class Editor:
    """Draws a ``history`` on the empty canvas of ``bench``, and adds steps to it."""

    def __init__(self, bench: Workbench, history: History) -> None:
        self.bench, self.canvas, self._start = bench, bench.canvas, history
        self.steps: list[Step] = []
        self.canvas.write(history.runs)
        self.canvas.take_changes()
        self.canvas.parents = dict(history.parents or {})
        self._painted: dict[int, int] = {}
        """The id that stands for each painted id that had no object."""
        for step in history.steps:
            self.redo(step)

    @property
    def history(self) -> History:
        return History(self._start.detail, self._start.runs, self._start.parents, tuple(self.steps))

    def taken_back(self) -> list[int]:
        """Return the indices of the steps that the labels obeyed until the last one."""
        *earlier, last = self.steps
        is_changed = np.zeros(self.canvas.layout.space_shape[-2], bool)
        is_changed[last.runs[:, ROW]] = True
        # Only the steps near the change are checked, or a long session would slow down.
        before = [0, *np.cumsum(is_changed | bool(last.lost or last.gained)).tolist()]
        near = (n for n, step in enumerate(earlier) if step.marks and before[step.rows[1] + 1] > before[step.rows[0]])
        if broken := [n for n in near if not earlier[n].holds(self.canvas)]:
            self._change_parents(last.gained, last.lost)
            draw(self.canvas.frames, inverse(last.runs))
            broken = [n for n in broken if earlier[n].holds(self.canvas)]
            draw(self.canvas.frames, last.runs)
            self._change_parents(last.lost, last.gained)
        return broken

    def do(self, correction: Correction, report: Report = silent, *, keeps_ids: bool = False) -> Step:
        """Carry out a correction. If that raises, nothing has changed.

        With ``keeps_ids``, painting has exactly its ids, and else those that its objects have now.
        """
        canvas, before = self.canvas, dict(self.canvas.parents)
        self.bench.report = report
        try:
            marks = self._act(correction, keeps_ids)
        except BaseException:
            self._write(inverse(canvas.take_changes()), {}, {})
            canvas.parents = before
            raise
        runs = canvas.take_changes()
        if canvas.parents:
            changed = set(np.unique(runs[:, OLD:]).tolist())
            forget_false_parents(canvas, changed, np.unique(runs[:, FRAME]).tolist())
        self.steps.append(Step(correction, tuple(marks), runs, *_differences(before, canvas.parents)))
        return self.steps[-1]

    def replay(self, correction: Correction, report: Report) -> None:
        """Carry out a correction that was made on other labels. If it has no effect on these, it is still kept."""
        try:
            self.do(correction, report)
        except NoEffect:
            self.steps.append(Step(correction, (), NO_RUNS, {}, {}))

    def undo(self) -> Step:
        step = self.steps.pop()
        self._write(inverse(step.runs), step.gained, step.lost)
        return step

    def redo(self, step: Step) -> None:
        self._write(step.runs, step.lost, step.gained)
        self.steps.append(step)

    def _write(self, runs: np.ndarray, lost: Parents, gained: Parents) -> None:
        self.canvas.write(runs)
        self.canvas.take_changes()
        self._change_parents(lost, gained)

    def _change_parents(self, lost: Parents, gained: Parents) -> None:
        for child in lost:
            self.canvas.parents.pop(child, None)
        self.canvas.parents |= gained

    def _act(self, correction: Correction, keeps_ids: bool) -> Sequence[np.ndarray]:
        """Change the canvas, and return the `Step.marks`."""
        bench, kind = self.bench, correction.kind
        strokes = [locate(stroke, self.canvas.layout) for stroke in correction.strokes]
        if kind in ("split", "divide"):
            joins = (step for step in self.steps if step.correction.kind == "join" and step.marks)
            bench.joins = [np.vstack(step.marks) for step in joins if step.holds(self.canvas)]
        if kind == "add":
            return adding.add(bench, strokes)
        if kind == "split" and len(strokes) == 1:
            return parting.split_along(bench, strokes[0])
        if kind == "paint":
            ids = correction.ids if keeps_ids else self._present_ids(correction)
            for stroke, label in zip(strokes, ids, strict=True):
                adding.paint(self.canvas, stroke, label)
            return ()
        if kind == "keep":
            self._keep(strokes)
            return [stroke for stroke in strokes if self.canvas.under(stroke).any()]
        {"join": join, "split": parting.split, "drop": adding.drop, "divide": parting.divide}[kind](bench, strokes)
        return strokes

    def _keep(self, strokes: Sequence[np.ndarray]) -> None:
        """Remove all other objects, or bring these back if they were removed by the keeps just before."""
        keeps = list(takewhile(lambda step: step.correction.kind == "keep", reversed(self.steps)))
        if not (keeps := [step for step in keeps if step.marks]):
            adding.keep(self.bench, strokes)
            return
        adding.keep_too(self.canvas, strokes, keeps[-1].runs)
        present = set[int]().union(*self.canvas.sizes)
        self.canvas.parents |= {child: its for child, its in keeps[-1].lost.items() if present >= {child, *its}}

    def _present_ids(self, painting: Correction) -> list[int]:
        found = []
        for label, anchor in zip(painting.ids, painting.anchors, strict=True):
            if anchor is not None and self.canvas.labels[anchor]:
                self._painted[label] = int(self.canvas.labels[anchor])
            elif label and (anchor is None or label not in self._painted):
                self._painted[label] = self.canvas.new_id()
            found.append(label and self._painted[label])
        return found


def _differences(before: Parents, after: Parents) -> tuple[Parents, Parents]:
    """Return the entries that only ``before`` has, and those that only ``after`` has."""
    if before == after:
        return {}, {}
    lost = {child: its for child, its in before.items() if after.get(child) != its}
    return lost, {child: its for child, its in after.items() if before.get(child) != its}
