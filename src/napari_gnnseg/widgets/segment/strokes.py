"""The layer in which joins and splits are drawn.

It is a Labels layer, so napari's own brush, eraser and undo work on it, in 2D, in 3D and over time. Each stroke has a
label of its own, whose remainder by 3 says what it is.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import napari
import numpy as np
from napari.utils import CyclicLabelColormap
from qtpy.QtCore import QTimer

from napari_gnnseg.widgets.compat import painted_pixels
from napari_gnnseg.widgets.segment.manual_edits import Join, Painting

JOIN, FIRST_SIDE, SECOND_SIDE = 1, 2, 0
# napari gives label 1 the second colour, and so on round.
_COLOURS = ["#00000000", "#00ff55", "#ff2fd0", "#ffe600"]
# In pixels of the screen. A thin stroke does not graze the neighbours.
_BRUSH = 4
_ON_NOTHING = "That stroke is on no object. To add one, paint it in the layer of objects."
_ON_PAINT = "That stroke is on your own painting, which no cut changes. Part it with the brush."


class _Drag(NamedTuple):
    """One drag of the brush in the layer of strokes."""

    pixels: np.ndarray
    """Flat indices. They are kept, for later strokes may cover a part."""
    free: np.ndarray
    """Which of them were not painted over in the result."""
    anchors: np.ndarray
    """Pixels of the computed objects whose painted extensions it crosses."""
    reached: set[int]
    """The objects that were under it."""
    time: float


class StrokeLayer:
    """Owns the layer. It calls ``changed`` when the `corrections` change, and ``say`` with what to draw next."""

    def __init__(
        self,
        viewer: "napari.viewer.Viewer",
        result: Any,
        painting: Painting,
        geometry: dict[str, Any],
        changed: Callable[[], None],
        say: Callable[[str], None],
    ) -> None:
        self._viewer, self._result, self._changed, self._say = viewer, result, changed, say
        self._painting = painting
        self._drawn: dict[int, list[_Drag]] = {}
        self._live: dict[int, _Drag] = {}
        """For each label, its drags that were not erased or undone, merged into one."""
        self._given_up = 0
        """Joins up to this label no longer wait for a second object."""
        self._kind, self._painted = JOIN, False
        self.layer = viewer.add_labels(
            np.zeros(result.data.shape, np.uint16),
            name=f"{result.name} strokes",
            opacity=1,
            colormap=CyclicLabelColormap(colors=_COLOURS),
            metadata={"gnnseg_tool": "strokes"},
            **geometry,
        )
        self.layer.events.paint.connect(self._on_paint)
        # Undo and redo have no events of their own.
        self.layer.events.set_data.connect(self._on_refresh)

    def draw(self, *, join: bool) -> None:
        """Activate the layer's brush for a join or a split."""
        self._kind = JOIN if join else FIRST_SIDE
        self._given_up = max(self._drawn, default=0)
        self._viewer.dims.ndisplay = 2  # In 3D napari's brush paints only on what is painted already.
        self._viewer.layers.selection.active = self.layer
        self.layer.visible, self.layer.mode = True, "paint"
        self.layer.brush_size = max(round(_BRUSH / self._viewer.scene.camera.zoom / abs(self.layer.scale[-1])), 1)
        self._choose_next_label()

    def corrections(self, shape: tuple[int, ...]) -> dict[str, list[list[np.ndarray]]]:
        """Return the options ``join`` and ``split`` of `cut`, for labels of ``shape``."""
        points = {label: np.transpose(np.unravel_index(_places(one), shape)) for label, one in self._live.items()}
        points = {label: at for label, at in points.items() if len(at)}
        second_sides = [label for label in points if label % 3 == SECOND_SIDE and label - 1 in points]
        return {
            "join": [[at] for label, at in points.items() if self._joins(label)],
            "split": [[points[label - 1], points[label]] for label in second_sides],
        }

    def joins(self) -> list[Join]:
        """Return the complete joins, so that they can be applied to painted objects too."""
        return [(one.reached, _places(one)) for label, one in self._live.items() if self._joins(label)]

    def last_time(self) -> float:
        return max((one.time for one in self._live.values()), default=0.0)

    def undo(self) -> None:
        self.layer.undo()
        self._read()

    def refuse(self, reason: str) -> None:
        """Take the last stroke back."""
        self.undo()
        self._say(reason)

    def _joins(self, label: int) -> bool:
        """Return whether this label's stroke is a join that has reached two objects or more."""
        return label % 3 == JOIN and len(self._live[label].reached) > 1

    def _on_paint(self, event: Any) -> None:
        if (change := painted_pixels(event, self.layer.data.shape)) is None:
            self._say("Strokes cannot be read in this version of napari. Correct the objects with the brush.")
            return
        pixels, label = np.unique(change.pixels), int(change.new[-1])
        ids, free, refusal = self._result.data.flat[pixels], ~self._painting.covers(pixels), ""
        if label and not ids.any():
            refusal = _ON_NOTHING
        elif label and label % 3 != JOIN and not ids[free].any():
            refusal = _ON_PAINT
        elif label:
            anchors = self._painting.anchors(pixels[~free & (label % 3 == JOIN)])
            # With no object of its own, the cut would make one of the background under it.
            free &= ids[free].any()
            drag = _Drag(pixels, free, anchors, set(ids.tolist()) - {0}, time.monotonic())
            self._drawn.setdefault(label, []).append(drag)
        self._painted = True
        # This is deferred, because the event may come before the pixels change.
        QTimer.singleShot(0, (lambda: self.refuse(refusal)) if refusal else self._read)

    def _on_refresh(self, _: object) -> None:
        QTimer.singleShot(0, self._read)

    def _read(self) -> None:
        """Find the strokes that are still there."""
        was, undoing, self._painted = self._live, not self._painted, False
        self._live, data = {}, self.layer.data
        for label, drags in self._drawn.items():
            if kept := [one for one in drags if (data.flat[one.pixels] == label).any()]:
                # A stroke across two objects is a whole join, and not the second half of an earlier one.
                kept = [one for one in kept if label % 3 == JOIN and len(one.reached) > 1] or kept
                pixels, free, anchors = (np.concatenate([one[i] for one in kept]) for i in range(3))
                there, reached = data.flat[pixels] > 0, set[int]().union(*(one.reached for one in kept))
                self._live[label] = _Drag(pixels[there], free[there], anchors, reached, kept[-1].time)
        last = max(self._live, default=0)
        if undoing and last % 3 == FIRST_SIDE and last + 1 in was:
            # A split is one correction, so its undoing takes both sides.
            self.layer.undo()
            del self._live[last]
        before, now = ([(label, len(x.pixels), x.time) for label, x in one.items()] for one in (was, self._live))
        if before != now:
            self._choose_next_label()
            self._changed()

    def _choose_next_label(self) -> None:
        """Choose the label of the next stroke."""
        last = max(self._live, default=0)
        if self._kind == JOIN == last % 3 and last > self._given_up and not self._joins(last):
            label, hint = last, "Now draw on the other object, in this or another frame."
        elif self._kind == FIRST_SIDE and last % 3 == FIRST_SIDE:
            label, hint = last + 1, "Now draw on the other side."
        else:
            label = (max(self._drawn, default=0) + 2) // 3 * 3 + self._kind
            hint = (
                "Draw across the objects to join." if self._kind == JOIN else "Draw on one side of the missed boundary."
            )
        self.layer.selected_label = label
        self._say(hint)


def _places(drag: _Drag) -> np.ndarray:
    """Return the flat indices at which a drag acts on computed objects."""
    return np.concatenate([drag.pixels[drag.free], drag.anchors])
