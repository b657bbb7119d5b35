"""The options ``join``, ``split``, ``add``, ``drop``, ``keep`` and ``divide`` of `cut`, which must all hold at once."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.progress import Report
from napari_gnnseg.segmentation.corrections.editor import Editor
from napari_gnnseg.segmentation.corrections.history import Step
from napari_gnnseg.segmentation.corrections.lines import surrounded
from napari_gnnseg.segmentation.corrections.runs import NO_RUNS
from napari_gnnseg.segmentation.corrections.strokes import (
    ContradictoryStrokes,
    Correction,
    CrossingStrokes,
    NoEffect,
    listed,
    locate,
    read_correction,
)

# Objects are made before they are joined and split, and their parts are dropped after. Tracks need the final objects.
_ORDER = ("add", "join", "split", "drop", "add in place", "join tracks", "split tracks", "divide", "keep")


def read_constraints(options: Mapping[str, Any], layout: Layout) -> list[Correction]:
    """Check the options, which are given by their names."""
    found = []
    for kind, given in options.items():
        items = listed(given, kind)
        if kind == "keep":
            items = [items] if items else []
        elif kind in ("add", "drop"):
            items = [[stroke] for stroke in items]
        found += [read_correction(kind, strokes, layout) for strokes in items]
    return found


def enforce(editor: Editor, constraints: Sequence[Correction], report: Report) -> None:
    """Carry out the ``constraints``, and raise `ContradictoryStrokes` if one undoes another."""
    first, editor.bench.strict = len(editor.steps), True
    dropped = {label for one in constraints if one.kind == "drop" for label in _under(one, editor).tolist()} - {0}
    for done, one in enumerate(sorted(constraints, key=lambda one: _ORDER.index(_stage(one, editor, dropped)))):
        report("correct", done, len(constraints))
        if one.kind == "keep":
            added = [mark for step in editor.steps[first:] if step.correction.kind == "add" for mark in step.marks]
            points = [editor.canvas.layout.points(mark[0, 0], mark[:, 1:]) for mark in added]
            one = Correction("keep", (*one.strokes, *points))
        try:
            editor.do(one, report)
        except CrossingStrokes as reason:
            raise ContradictoryStrokes(f"The strokes contradict each other. {reason}") from None
        except NoEffect as reason:
            if one.kind not in ("add", "drop"):
                raise ValueError(f"{one.kind} cannot be done at {one.strokes[0][0].tolist()}. {reason}") from None
            editor.steps.append(Step(one, (), NO_RUNS, {}, {}))
    editor.bench.strict = False
    for step in editor.steps[first:]:
        if not step.holds(editor.canvas):
            place = step.correction.strokes[0][0].tolist()
            raise ContradictoryStrokes(
                f"The strokes contradict each other: others undo the {step.correction.kind} at {place}. Remove one."
            )


def _under(correction: Correction, editor: Editor) -> np.ndarray:
    return editor.canvas.under(locate(np.vstack(correction.strokes), editor.canvas.layout))


def _stage(correction: Correction, editor: Editor, dropped: Collection[int]) -> str:
    layout = editor.canvas.layout
    points = locate(np.vstack(correction.strokes), layout)
    if correction.kind == "add" and (under := _under(correction, editor)).all():
        is_replacing = np.isin(under, list(dropped)).any() and surrounded(points[:, 1:], layout.space_shape) is None
        return "add in place" if is_replacing else "add"
    is_across_time = correction.kind in ("join", "split") and np.ptp(points[:, 0]) > 0
    return f"{correction.kind} tracks" if is_across_time else correction.kind
