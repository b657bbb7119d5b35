"""Turn clicks and drags on the canvas into corrections of a result."""

import logging
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from skimage.draw import line_nd

from napari_gnnseg.widgets.compat import focus_canvas
from napari_gnnseg.widgets.segment.gestures import TOOLS, read_gesture
from napari_gnnseg.widgets.segment.marks import Marks
from napari_gnnseg.widgets.segment.result import Result

log = logging.getLogger(__name__)
# A press that moves fewer pixels of the screen than this is a click.
_CLICK_SLACK = 4


class Pointer:
    """Holds the active tool of one result, if there is one, and calls ``changed`` when that changes."""

    def __init__(self, viewer: Any, result: Result, marks: Marks, changed: Callable[[], None]) -> None:
        self._viewer, self._result, self._marks, self._changed = viewer, result, marks, changed
        self.tool: str | None = None
        self._waiting: list[np.ndarray] = []
        self._is_panning = False

    def toggle(self, tool: str) -> None:
        """Take up a tool, or put it down if it is the active one."""
        was, layer, viewer = self.tool, self._result.layer, self._viewer
        self.put_down()
        if tool == was or (tool == "divide" and "T" not in self._result.graph.axes):
            return
        self._marks.prepare()
        viewer.layers.selection.active = layer
        layer.visible, layer.mode = True, "pan_zoom"
        if tool == "add":  # In the 3D view, a click on nothing has no depth.
            viewer.dims.ndisplay = 2
        self.tool, self._is_panning = tool, False
        layer.mouse_drag_callbacks.append(self._on_press)
        layer.bind_key("Escape", lambda _: self._on_escape(), overwrite=True)
        layer.bind_key("Space", self._pan, overwrite=True)
        layer.events.mode.connect(self.put_down)
        viewer.dims.events.ndisplay.connect(self._set_mouse)
        layer.help = f"{tool.capitalize()}: hold <space> to move the image, and press <esc> to stop"
        self._set_mouse()
        focus_canvas(viewer)
        self._result.say(TOOLS[tool].hint)
        self._changed()

    def put_down(self) -> None:
        """Give the mouse back to napari."""
        if self.tool is None:
            return
        layer, self.tool = self._result.layer, None
        self.forget_strokes()
        layer.mouse_drag_callbacks.remove(self._on_press)
        for key in ("Escape", "Space"):
            layer.bind_key(key, None, overwrite=True)
        layer.events.mode.disconnect(self.put_down)
        self._viewer.dims.events.ndisplay.disconnect(self._set_mouse)
        if layer.mode == "pan_zoom":
            layer.help = ""
            self._set_mouse()
        self._result.say("")
        self._changed()

    def forget_strokes(self) -> bool:
        """Forget the strokes of a correction that is not complete, and return whether there were any."""
        waiting, self._waiting = self._waiting, []
        if waiting:
            self._marks.strokes([])
            self._result.say(TOOLS[self.tool].hint if self.tool else "")
        return bool(waiting)

    def draw(self, points: Any) -> None:
        """Use the tool at one point of the layer, or along a line through several."""
        if (stroke := self._stroke(points)) is None or self.tool is None:
            self._marks.strokes(self._waiting)
            self._result.say("That is outside the labels.")
            return
        try:
            self._result.say(self._use(self.tool, stroke))
        except Exception as error:  # The session takes back whatever a failed correction has done.
            if not isinstance(error, ValueError):
                log.error("The correction failed", exc_info=error)
            self._result.say(f"Failed: {error}")
        self._marks.strokes(self._waiting)

    def _use(self, tool: str, stroke: np.ndarray) -> str:
        """Make the correction if ``stroke`` completes it, and return what to tell the user."""
        result = self._result
        strokes, question = read_gesture(tool, self._waiting, stroke, result.session.labels, result.graph.axes)
        if not strokes:
            return question or "That stroke is on no object."
        self._waiting = strokes if question else []
        if question:
            return question
        if tool == "add" and result.graph.KIND == "movie" and result.fits():
            result.slow_adds.add(strokes)
            return "Following the object through the movie…"
        change = result.apply(tool, strokes)
        return change.message or TOOLS[tool].done

    def _stroke(self, points: Any) -> np.ndarray | None:
        """Return the labels' pixels along a line through ``points``, or None if none of it is on the labels."""
        corners, shape = np.round(self._result.in_labels(np.atleast_2d(points))).astype(int), self._result.graph.shape
        stretches = (line_nd(a, b, endpoint=True) for a, b in pairwise(corners))
        line = np.vstack([corners[:1], *(np.transpose(one)[1:] for one in stretches)])
        if not ((line >= 0) & (line < shape)).all(1).any():
            return None
        # A line that leaves the image runs along its edge, so that it can still surround an object there.
        line = np.clip(line, 0, np.subtract(shape, 1))
        return line[np.append(True, np.diff(line, axis=0).any(1))]

    def _on_press(self, layer: Any, event: Any) -> Iterator[None]:
        if event.button != 1 or self._is_panning or "Alt" in event.modifiers:
            return
        is_flat, start, is_drag = len(event.dims_displayed) == 2 or layer.ndim == 2, np.array(event.pos), False
        points = [layer.world_to_data(event.position) if is_flat else self._first_hit(event)]
        yield
        while True:
            is_drag |= bool(np.linalg.norm(event.pos - start) >= _CLICK_SLACK)
            if is_drag and is_flat:
                points.append(layer.world_to_data(event.position))
            if event.type != "mouse_move":
                break
            if is_drag and is_flat and (stroke := self._stroke(points)) is not None:
                self._marks.strokes([*self._waiting, stroke])
            yield
        if is_flat or (not is_drag and points[0] is not None):
            self.draw(points)
        elif not is_drag:
            self._result.say("That click is on no object. To draw or to add, switch to the 2D view.")

    def _first_hit(self, event: Any) -> np.ndarray | None:
        """Return the nearest point of an object under the mouse in the 3D view."""
        layer = self._result.layer
        near, far = layer.get_ray_intersections(event.position, event.view_direction, event.dims_displayed)
        if near is None or far is None:
            return None
        ray = np.linspace(near, far, 2 * int(np.linalg.norm(far - near)) + 2)
        ray = np.clip(np.round(ray).astype(int), 0, np.subtract(layer.data.shape, 1))
        ids = layer.data[*ray.T]
        return ray[ids.astype(bool).argmax()] if ids.any() else None

    def _set_mouse(self) -> None:
        """Let a drag draw in the 2D view. In the 3D view it turns the volume, as ever."""
        layer, is_pointing = self._result.layer, self.tool is not None and not self._is_panning
        layer.mouse_pan = not is_pointing or self._viewer.dims.ndisplay == 3
        layer.cursor = "cross" if is_pointing else "standard"

    def _pan(self, _: object) -> Iterator[None]:
        """Move the image with the mouse while a key is held."""
        self._is_panning = True
        self._set_mouse()
        yield
        self._is_panning = False
        self._set_mouse()

    def _on_escape(self) -> None:
        if not self.forget_strokes():
            self.put_down()
