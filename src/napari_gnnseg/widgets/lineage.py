"""The panel that shows the lineage trees of a Labels layer beside the image."""

from copy import deepcopy
from typing import Any

import napari
import numpy as np
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QSizePolicy, QVBoxLayout, QWidget

from napari_gnnseg.core.progress import Report
from napari_gnnseg.core.tracked import parents_of
from napari_gnnseg.io.layers import layer_axes, layer_data, snapshot
from napari_gnnseg.tracking.api import tracks_of
from napari_gnnseg.tracking.label_stack import LabelStack
from napari_gnnseg.tracking.tree_layout import TreeLayout
from napari_gnnseg.widgets.compat import unwrapped
from napari_gnnseg.widgets.controls import text
from napari_gnnseg.widgets.geometry import go_to
from napari_gnnseg.widgets.job import BackgroundJob
from napari_gnnseg.widgets.tree_view import TreeView

_CHECK_MILLISECONDS = 250
_HINT = "Select a Labels layer that has parents. Segment and Link give those for a movie."


def show_lineage(viewer: "napari.viewer.Viewer", layer: Any) -> "LineageWidget":
    """Show the lineage trees of a Labels ``layer``, and return the panel. A viewer has only one, which is reused."""
    window = unwrapped(viewer).window
    # napari names the dock differently when it is opened from the menu, so the panel is found by its class.
    panel: Any = next((one for one in window.dock_widgets.values() if isinstance(one, LineageWidget)), None)
    if panel is None:
        panel = window.add_plugin_dock_widget("napari-gnnseg", "Lineage tree")[1]
    panel.parent().show()
    panel.follow(unwrapped(layer))
    return panel


class LineageWidget(QWidget):
    """The trees of the Labels layer with parents that was selected last, linked to its selected label and to time."""

    def __init__(self, viewer: "napari.viewer.Viewer") -> None:
        super().__init__()
        self._viewer = viewer = unwrapped(viewer)
        self.layer: Any = None
        self.view, self.status = TreeView(), text()
        self._job = BackgroundJob(self._fail)
        self._is_stale, self._parents, self._slice = False, None, None
        column = QVBoxLayout(self)
        column.addWidget(self.status.native)
        column.addWidget(self.view, stretch=1)
        self.setMinimumWidth(260)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        self.view.picked.connect(self._on_picked)
        viewer.dims.events.point.connect(self._on_time)
        viewer.layers.selection.events.active.connect(self._on_active)
        viewer.layers.events.removed.connect(self._on_removed)
        # No event tells of a change within a layer's metadata. The timer also gathers the many events of a stroke.
        self._timer = QTimer(self)
        self._timer.setInterval(_CHECK_MILLISECONDS)
        self._timer.timeout.connect(self._update)
        self.follow(next(filter(_has_parents, [viewer.layers.selection.active, *reversed(viewer.layers)]), None))

    def follow(self, layer: Any) -> None:
        """Show the trees of ``layer`` from now on, or none."""
        if layer is self.layer and layer is not None:
            return
        for emitter, callback in self._connections():
            emitter.disconnect(callback)
        self._job.cancel()
        self.layer, self._is_stale, self._slice = layer, True, self._slice_now()
        for emitter, callback in self._connections():
            emitter.connect(callback)
        self.view.show_tree(TreeLayout.of(np.zeros((0, 4)), {}), 1)
        self.status.value = _HINT if layer is None else f"Reading {layer.name}…"
        self._update()

    def showEvent(self, _: Any) -> None:
        self._timer.start()

    def hideEvent(self, _: Any) -> None:
        self._timer.stop()
        self._is_stale |= self._job.running
        self._job.cancel()

    def _connections(self) -> list[tuple[Any, Any]]:
        if self.layer is None:
            return []
        events = self.layer.events
        changes = [(emitter, self._on_changed) for emitter in (events.data, events.paint)]
        styles = [(emitter, self._on_selected) for emitter in (events.selected_label, events.colormap, events.name)]
        return [*changes, *styles, (events.set_data, self._on_refreshed)]

    def _axes(self) -> str:
        """Return a letter for each axis of the layer: as Segment or Link read it, as it is named, or as a movie."""
        layer, used = self.layer, self.layer.metadata.get("gnnseg", {}).get("axes") or ""
        candidates = (used, used.replace("C", ""), layer_axes(layer) or "", "TYX", "TZYX")
        return next((axes for axes in candidates if len(axes) == layer.ndim), "YX")

    def _update(self) -> None:
        """Lay the trees out anew in the background, if the labels or their parents have changed."""
        if self.layer is None or self._job.running:
            return
        parents: Any = self.layer.metadata.get("parents", getattr(self.layer.data, "parents", None))
        if not self._is_stale and parents == self._parents:
            return
        self._is_stale, self._parents = False, deepcopy(parents)
        try:
            labels, axes = snapshot(self.layer), self._axes()
        except TypeError as error:  # The parents are malformed.
            self._fail(error)
            return

        def work(report: Report) -> TreeLayout:
            return TreeLayout.of(*tracks_of(LabelStack.of(labels, axes, None).movie(), report))

        self._job.start(work, self._show)

    def _show(self, tree: TreeLayout) -> None:
        is_first = not len(self.view.tree.ids)
        self.view.show_tree(tree, layer_data(self.layer).shape[self._axes().index("T")])
        self._on_time()
        self._on_selected(scroll=is_first)

    def _fail(self, error: Exception) -> None:
        self.view.show_tree(TreeLayout.of(np.zeros((0, 4)), {}), 1)
        self.status.value = str(error)

    def _on_changed(self) -> None:
        self._is_stale = True

    def _on_refreshed(self) -> None:
        """Notice an undo or a ``refresh()``, which draw the layer anew although the same slice is shown."""
        before, self._slice = self._slice, self._slice_now()
        self._is_stale |= before == self._slice and not self.layer.multiscale

    def _slice_now(self) -> Any:
        dims = self._viewer.dims
        return dims.point, dims.order, dims.ndisplay

    def _on_active(self, event: Any) -> None:
        if _has_parents(event.value):
            self.follow(event.value)

    def _on_removed(self, event: Any) -> None:
        if event.value is self.layer:
            self.follow(next(filter(_has_parents, reversed(self._viewer.layers)), None))

    def _on_time(self) -> None:
        if self.layer is not None and "T" in self._axes() and self._viewer.dims.ndim >= self.layer.ndim:
            self.view.frame = round(self.layer.world_to_data(self._viewer.dims.point)[self._axes().index("T")])
            self.view.redraw()

    def _on_selected(self, _: Any = None, *, scroll: bool = True) -> None:
        """Highlight the selected label, and describe its track."""
        layer, tree = self.layer, self.view.tree
        self.view.colours, self.view.selected = layer.colormap.map, int(layer.selected_label)
        self.view.select(self.view.selected) if scroll else self.view.redraw()
        divisions = len(np.unique(tree.mothers[tree.mothers >= 0]))
        about = "Click a track to go to it."
        if (track := tree.index_of(self.view.selected)) is not None:
            about = f"Track {tree.ids[track]}: frames {tree.first[track]} to {tree.last[track]}"
            about += f", from {tree.ids[tree.mothers[track]]}." if tree.mothers[track] >= 0 else "."
        self.status.value = f"{layer.name}: {len(tree.ids):,} tracks, {divisions:,} divisions.\n{about}"

    def _on_picked(self, track: int, frame: int) -> None:
        """Select a track's object and go to it. Without a track, go only to the frame."""
        layer, viewer, axes = self.layer, self._viewer, self._axes() if self.layer is not None else ""
        if "T" not in axes:
            return
        if track < 0:
            time = axes.index("T")
            world = layer.data_to_world(np.eye(layer.ndim)[time] * frame)[time]
            viewer.dims.set_point(time - layer.ndim + viewer.dims.ndim, world)
            return
        letters = [letter for letter in "TZYX" if letter in axes]
        place = dict(zip(letters, self.view.tree.place_near(track, frame), strict=True))
        layer.selected_label = int(self.view.tree.ids[track])
        go_to(viewer, layer, [round(place.get(letter, 0)) for letter in axes])


def _has_parents(layer: Any) -> bool:
    return isinstance(layer, napari.layers.Labels) and ("parents" in layer.metadata or parents_of(layer) is not None)
