"""The record of a session: the uncorrected labels, and what each correction changed and promised."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from napari_gnnseg.core.tracked import Parents
from napari_gnnseg.segmentation.corrections.canvas import Canvas
from napari_gnnseg.segmentation.corrections.runs import NEW, OLD
from napari_gnnseg.segmentation.corrections.strokes import Correction


@dataclass(frozen=True, eq=False)
class Step:
    """A correction and its effect, which is all that undoing and redoing it needs."""

    correction: Correction
    marks: tuple[np.ndarray, ...]
    """The located strokes at which `holds` checks that it is still obeyed."""
    runs: np.ndarray
    lost: Parents
    gained: Parents

    @cached_property
    def rows(self) -> tuple[int, int]:
        """The first and the last row, which is the place along Y, that the marks are in."""
        rows = np.concatenate([mark[:, -2] for mark in self.marks])
        return int(rows.min()), int(rows.max())

    def holds(self, canvas: Canvas) -> bool:
        """Return whether the labels obey this correction."""
        kind = self.correction.kind
        under = [set(canvas.under(mark).tolist()) - {0} for mark in self.marks]
        if kind == "join":
            return len(set[int]().union(*under)) <= 1
        if kind == "split":
            clips = [canvas.clip(mark[0, 0]) for mark in self.marks]
            pairs = combinations(zip(under, clips, strict=True), 2)
            return all(one != other or _are_unrelated(a, b, canvas.parents) for (a, one), (b, other) in pairs)
        if kind == "divide" and under:
            return all(_mothers(daughter, canvas.parents) & under[0] for daughter in under[1:])
        return not any(under) if kind == "drop" else all(under)


def _mothers(labels: set[int], parents: Parents) -> set[int]:
    return {mother for label in labels for mother in parents.get(label, ())}


def _are_unrelated(first: set[int], second: set[int], parents: Parents) -> bool:
    return first.isdisjoint(second | _mothers(second, parents)) and second.isdisjoint(_mothers(first, parents))


@dataclass(frozen=True, eq=False)
class History:
    """Labels at one ``detail``, as the ``runs`` that draw them on an empty canvas, and the ``steps`` since."""

    detail: float
    runs: np.ndarray
    parents: Parents | None
    """None if nothing is known of the parents."""
    steps: Sequence[Step] = ()

    def ids(self) -> np.ndarray:
        """Return every id that has ever been in the labels, and 0."""
        return np.unique(np.concatenate([[0], self.runs[:, NEW], *(step.runs[:, NEW] for step in self.steps)]))

    def renamed(self, new_id: Callable[[np.ndarray], np.ndarray]) -> "History":
        """Return the same history with other ids."""

        def in_runs(runs: np.ndarray) -> np.ndarray:
            return np.hstack([runs[:, :OLD], new_id(runs[:, OLD:]).astype(np.uint32)])

        def in_parents(parents: Parents) -> Parents:
            return {int(new_id(np.array(child))): new_id(np.array(its)).tolist() for child, its in parents.items()}

        steps = [
            replace(step, runs=in_runs(step.runs), lost=in_parents(step.lost), gained=in_parents(step.gained))
            for step in self.steps
        ]
        return History(self.detail, in_runs(self.runs), self.parents and in_parents(self.parents), steps)
