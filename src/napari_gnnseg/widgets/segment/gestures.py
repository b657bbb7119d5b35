"""The tools, and which correction the user means by the strokes that they have drawn with one."""

from typing import NamedTuple

import numpy as np


class Tool(NamedTuple):
    """One kind of correction. Its ``key`` has no other meaning on a Labels layer."""

    key: str
    hint: str
    done: str


TOOLS = {
    "join": Tool("J", "Draw across the objects to join, or click on each.", "Joined."),
    "split": Tool("S", "Draw one line right across the clump, or click on each of two parts.", "Split."),
    "add": Tool("A", "Click on a missed object. To mend an outline, draw the right one all around.", "Added."),
    "drop": Tool("D", "Click on a false object, or draw across several.", "Dropped."),
    "keep": Tool("K", "Click on each object to keep. All others are removed.", "Kept. Click where others were, too."),
    "divide": Tool("Y", "Draw from one daughter to the other, or click the mother and then each daughter.", "Divided."),
}
# A line counts as drawn right across an object if it would leave it with this share of its length more at each end.
_SHORTFALL = 0.25


class Reading(NamedTuple):
    """The ``strokes`` so far. With a ``question`` they wait for more, and without one they are a whole correction."""

    strokes: list[np.ndarray]
    question: str = ""


def read_gesture(kind: str, earlier: list[np.ndarray], stroke: np.ndarray, labels: np.ndarray, axes: str) -> Reading:
    """Add a ``stroke`` to the ``earlier`` ones that were waiting. All are points (n, ndim) of ``labels``."""
    under = labels[*stroke.T]
    elsewhere = ", in this or another frame" * ("T" in axes)
    if kind == "join" and len(set(under.tolist()) - {0}) > 1:
        return Reading([stroke])
    if kind == "join" and not earlier and under[0] and under[-1]:
        return Reading([stroke], f"Now click on the other object{elsewhere}.")
    if kind == "split" and not earlier and not _crosses(stroke, labels):
        return Reading([stroke], f"Now click on the other side{elsewhere}.") if under.any() else Reading([])
    if kind == "divide":
        return _read_division(earlier, stroke, labels, axes.index("T"))
    return Reading([*earlier, stroke])


def _crosses(stroke: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether a stroke is a line to cut along, and not a mark on one side of the cut."""
    under = labels[*stroke.T]
    if len(stroke) == 1 or not under.any():
        return False
    more = np.ceil(_SHORTFALL * np.abs(stroke[-1] - stroke[0])).astype(int) * np.sign(stroke[-1] - stroke[0])
    ends = np.array([stroke[0] - more, stroke[-1] + more])
    is_in_image = ((ends >= 0) & (ends < labels.shape)).all(1)
    return len(set(under.tolist())) > 1 or under[0] not in labels[*ends[is_in_image].T]


def _read_division(earlier: list[np.ndarray], stroke: np.ndarray, labels: np.ndarray, time: int) -> Reading:
    if not len(on_objects := stroke[labels[*stroke.T] > 0]):
        return Reading([])
    first, last = on_objects[:1], on_objects[-1:]
    are_two = labels[*first[0]] != labels[*last[0]]
    if are_two and not earlier and stroke[0, time] > 0:
        # The mother is whatever lay nearest the middle of the line one frame before.
        before = stroke - np.eye(stroke.shape[1], dtype=int)[time]
        if len(candidates := before[labels[*before.T] > 0]):
            distances = np.linalg.norm(candidates - (first + last) / 2, axis=1)
            return Reading([candidates[[distances.argmin()]], first, last])
    if are_two and not earlier:
        return Reading(earlier, "No mother lies under that line one frame before. Click on her first.")
    strokes = [*earlier, first, last] if are_two and len(earlier) == 1 else [*earlier, stroke]
    questions = {1: "Now go to the next frame (→), and click on one daughter.", 2: "Now click on the other daughter."}
    return Reading(strokes, questions.get(len(strokes), ""))
