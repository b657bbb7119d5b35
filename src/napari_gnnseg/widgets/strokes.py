"""The layer in which joins and splits are drawn.

It is a Labels layer, so napari's own brush, eraser and undo work on it, in 2D, in 3D and over time. Each stroke has a
label of its own, whose remainder by 3 says what it is.
"""

from collections.abc import Callable
from typing import Any

import napari
import numpy as np
from napari.utils import CyclicLabelColormap
from qtpy.QtCore import QTimer

from napari_gnnseg.widgets.painting import painted_pixels

JOIN, FIRST_SIDE, SECOND_SIDE = 1, 2, 0
# napari gives label 1 the second colour, and so on round.
_COLOURS = ["#00000000", "#00ff55", "#ff2fd0", "#ffe600"]
# In pixels of the screen. A thin stroke does not graze the neighbours.
_BRUSH = 4
_ON_NOTHING = "That stroke is on no object. To add one, paint it in the layer of objects."


class StrokeLayer:
    """Calls ``changed`` when its `corrections` do, and ``say`` with what to draw next."""

    def __init__(
        self,
        viewer: "napari.viewer.Viewer",
        result: Any,
        geometry: dict[str, Any],
        changed: Callable[[], None],
        say: Callable[[str], None],
    ) -> None:
        self._viewer, self._result, self._changed, self._say = viewer, result, changed, say
        self._drawn: dict[int, list[np.ndarray]] = {}
        """Per label, the flat indices of each drag that drew it. They are kept, for later strokes may cover a part."""
        self._live: dict[int, np.ndarray] = {}
        self._reached: dict[int, list[set[int]]] = {}
        """The objects that were under each of those drags."""
        self._lone: set[int] = set()
        """Joins that have yet to reach a second object."""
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
        """Hand the user the brush."""
        self._kind = JOIN if join else FIRST_SIDE
        self._viewer.layers.selection.active = self.layer
        self.layer.visible, self.layer.mode = True, "paint"
        self.layer.brush_size = max(round(_BRUSH / self._viewer.scene.camera.zoom / abs(self.layer.scale[-1])), 1)
        self._next()

    def corrections(self, shape: tuple[int, ...]) -> dict[str, list[list[np.ndarray]]]:
        """The options ``join`` and ``split`` of `cut`, for labels of ``shape``."""
        points = {name: np.transpose(np.unravel_index(at, shape)) for name, at in self._live.items()}
        return {
            "join": [[at] for name, at in points.items() if name % 3 == JOIN and name not in self._lone],
            "split": [
                [points[name - 1], at] for name, at in points.items() if name % 3 == SECOND_SIDE and name - 1 in points
            ],
        }

    def refuse(self, reason: str) -> None:
        """Take the last stroke back."""
        self.layer.undo()
        self._read()
        self._say(reason)

    def _on_paint(self, event: Any) -> None:
        pixels, name = painted_pixels(event, self.layer.data.shape), int(np.max(event.value[-1][-1]))
        under = set(np.unique(self._result.data.flat[pixels]).tolist()) - {0}
        if name and under:
            self._drawn.setdefault(name, []).append(pixels)
            self._reached.setdefault(name, []).append(under)
        self._painted = True
        # Later, for the event may come before the pixels change.
        QTimer.singleShot(0, self._read if under or not name else lambda: self.refuse(_ON_NOTHING))

    def _on_refresh(self, _: object) -> None:
        QTimer.singleShot(0, self._read)

    def _read(self) -> None:
        """Find the strokes that are still there."""
        was, undoing, self._painted = self._live, not self._painted, False
        self._live, self._lone = {}, set()
        for name, drags in self._drawn.items():
            if kept := [i for i, pixels in enumerate(drags) if (self.layer.data.flat[pixels] == name).any()]:
                pixels = np.concatenate([drags[i] for i in kept])
                self._live[name] = pixels[self.layer.data.flat[pixels] > 0]
                if name % 3 == JOIN and len(set().union(*(self._reached[name][i] for i in kept))) < 2:
                    self._lone.add(name)
        last = max(self._live, default=0)
        if undoing and last % 3 == FIRST_SIDE and last + 1 in was:
            # A split is one correction, so its undoing takes both sides.
            self.layer.undo()
            del self._live[last]
        if [(name, len(at)) for name, at in was.items()] != [(name, len(at)) for name, at in self._live.items()]:
            self._next()
            self._changed()

    def _next(self) -> None:
        """Choose the label of the next stroke."""
        last = max(self._live, default=0)
        if self._kind == JOIN and last in self._lone:
            name, hint = last, "Now draw on the other object, in this or another frame."
        elif self._kind == FIRST_SIDE and last % 3 == FIRST_SIDE:
            name, hint = last + 1, "Now draw on the other side."
        else:
            name = (max(self._drawn, default=0) + 2) // 3 * 3 + self._kind
            hint = (
                "Draw across the objects to join." if self._kind == JOIN else "Draw on one side of the missed boundary."
            )
        self.layer.selected_label = name
        self._say(hint)
