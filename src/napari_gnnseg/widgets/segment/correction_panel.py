"""The buttons and keys that correct a result."""

from collections.abc import Callable
from functools import partial
from typing import Any

import napari
from magicgui import widgets
from qtpy.QtCore import Qt

from napari_gnnseg.widgets.controls import button, group, text
from napari_gnnseg.widgets.segment.doubts import Doubts
from napari_gnnseg.widgets.segment.gestures import TOOLS
from napari_gnnseg.widgets.segment.marks import Marks
from napari_gnnseg.widgets.segment.outputs import ExtraOutputs
from napari_gnnseg.widgets.segment.pointer import Pointer
from napari_gnnseg.widgets.segment.result import Result

_ACTIVE = "QPushButton:checked { background: #ffe600; color: black; }"


class Bench:
    """A result with all that acts on it while its widget is open. ``changed`` is called when the tool changes."""

    def __init__(self, viewer: "napari.viewer.Viewer", result: Result, changed: Callable[[], None]) -> None:
        self.result, self.marks = result, Marks(viewer, result)
        self.pointer = Pointer(viewer, result, self.marks, changed)
        self.doubts, self.extras = Doubts(viewer, result, self.marks), ExtraOutputs(viewer, result)
        self._keys: dict[str, Any] = {tool.key: partial(self.pointer.toggle, kind) for kind, tool in TOOLS.items()}
        self._keys |= {"U": self.next_doubt, "Control-Z": self.undo}
        for key, action in self._keys.items():
            result.layer.bind_key(key, lambda _, action=action: action(), overwrite=True)

    def undo(self) -> None:
        """Take back the clicks of an unfinished correction, or else the last step."""
        if not self.pointer.forget_strokes():
            self.result.undo()

    def next_doubt(self) -> None:
        self.pointer.forget_strokes()
        self.doubts.next()

    def rest(self) -> None:
        """Stop all that needs the user's attention, because they turn to something else."""
        self.pointer.put_down()
        self.doubts.job.cancel()
        self.extras.close()

    def close(self) -> None:
        self.rest()
        for key in self._keys:
            self.result.layer.bind_key(key, None, overwrite=True)


class CorrectionPanel:
    """Shows the tools of the `Bench` that ``current`` returns."""

    def __init__(self, viewer: "napari.viewer.Viewer", current: Callable[[], Any]) -> None:
        self._viewer, self._current = viewer, current
        self.tools = {kind: self._tool_button(kind) for kind in TOOLS}
        self.undo = button("Undo", "Take back the last correction or painting (Ctrl+Z).", lambda: current().undo())
        self.redo = button("Redo", "Make it again (Ctrl+Shift+Z).", lambda: current().result.redo())
        self.doubt = button("Next uncertain (U)", "Go to where an error is most likely.", self._next_doubt)
        self.hint = text()
        rows = [list(self.tools.values())[:3], list(self.tools.values())[3:], [self.undo, self.redo, self.doubt]]
        for one in (one for row in rows for one in row):
            # A button with the focus would take the space bar, which moves the image.
            one.native.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.box = group(*(group(*row, row=True) for row in rows), self.hint)

    def refresh(self) -> None:
        """Show which tool is active, and which buttons apply."""
        if (bench := self._current()) is None:
            return
        for kind, one in self.tools.items():
            one.native.setChecked(kind == bench.pointer.tool)
        self.tools["divide"].visible = "T" in bench.result.graph.axes
        self.redo.enabled = bench.result.session.can_redo

    def _tool_button(self, kind: str) -> widgets.PushButton:
        tool = TOOLS[kind]
        made = button(f"{kind.capitalize()} ({tool.key})", tool.hint, lambda: self._current().pointer.toggle(kind))
        made.native.setCheckable(True)
        made.native.setStyleSheet(_ACTIVE)
        return made

    def _next_doubt(self) -> None:
        # The keys work only while the result's layer is selected.
        self._viewer.layers.selection.active = self._current().result.layer
        self._current().next_doubt()
