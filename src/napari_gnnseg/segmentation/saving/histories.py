"""The history of a session as a tree of arrays, and back.

Each step is stored with the pixels that it changed. So a file gives the same labels in every later release, however
the models and the actions change.
"""

from typing import Any

import numpy as np

from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.options import check_detail
from napari_gnnseg.core.tracked import Parents
from napari_gnnseg.segmentation.corrections.history import History, Step
from napari_gnnseg.segmentation.corrections.runs import LENGTH, START, follow_on
from napari_gnnseg.segmentation.corrections.strokes import Correction, read_corrections
from napari_gnnseg.segmentation.saving.archive import Expect


def history_tree(history: History) -> dict[str, Any]:
    steps = [
        {
            "kind": step.correction.kind,
            "strokes": step.correction.strokes,
            "ids": step.correction.ids,
            "anchors": step.correction.anchors,
            "marks": step.marks,
            "runs": step.runs,
            "lost": list(step.lost.items()),
            "gained": list(step.gained.items()),
        }
        for step in history.steps
    ]
    parents = None if history.parents is None else list(history.parents.items())
    return {"detail": history.detail, "runs": history.runs, "parents": parents, "steps": steps}


def history_of(tree: dict[str, Any], layout: Layout) -> History:
    """Check a `history_tree`, and return the history."""
    parents = None if tree["parents"] is None else _parents_of(tree["parents"])
    steps = [_step_of(step, layout) for step in tree["steps"]]
    history = History(check_detail(tree["detail"]), _runs_of(tree["runs"], layout), parents, steps)
    frames = layout.frames_of(np.zeros(layout.shape, np.uint32))
    if not all(follow_on(frames, runs) for runs in (history.runs, *(step.runs for step in steps))):
        raise ValueError("its steps do not follow one another")
    return history


def _step_of(tree: dict[str, Any], layout: Layout) -> Step:
    strokes = tuple(Expect("i", [None, len(layout.shape)], 0).of(stroke) for stroke in tree["strokes"])
    anchors = tuple(None if one is None else Expect.numbers(one) for one in tree["anchors"])
    correction = Correction(tree["kind"], strokes, Expect.numbers(tree["ids"]), anchors)
    (correction,) = read_corrections([correction], layout)
    if correction.kind == "paint" and not (len(strokes) == len(correction.ids) == len(anchors) and () not in anchors):
        raise ValueError("its painting is incomplete")
    marks = tuple(Expect("i", [None, 1 + len(layout.space)], 0).of(mark) for mark in tree["marks"])
    if not all(len(mark) and (mark < (layout.count, *layout.space_shape)).all() for mark in marks):
        raise ValueError("a stroke lies outside the image")
    return Step(
        correction, marks, _runs_of(tree["runs"], layout), _parents_of(tree["lost"]), _parents_of(tree["gained"])
    )


def _runs_of(array: Any, layout: Layout) -> np.ndarray:
    runs = Expect("u", [None, 7]).of(array).astype(np.uint32, copy=False)
    limits = (layout.count, *(1, *layout.space_shape)[-3:])
    ends = runs[:, START].astype(int) + runs[:, LENGTH]
    if not ((runs[:, :LENGTH] < limits).all() and (ends <= limits[-1]).all() and runs[:, LENGTH].all()):
        raise ValueError("its labels lie outside the image")
    return runs


def _parents_of(pairs: Any) -> Parents:
    return {Expect.numbers([child], 1)[0]: list(Expect.numbers(mothers, 1)) for child, mothers in pairs}
