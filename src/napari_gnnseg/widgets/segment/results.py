"""The results that a Segment widget shows, and which of them the tools act on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import napari
from qtpy.QtCore import QTimer

from napari_gnnseg.widgets.segment.correction_panel import Bench
from napari_gnnseg.widgets.segment.request import Request
from napari_gnnseg.widgets.segment.result import Listener, Result, result_of


class OpenResults:
    """Holds a `Bench` for each result, oldest first. ``switched`` is called when `current` is another one."""

    def __init__(
        self,
        viewer: "napari.viewer.Viewer",
        listener: Listener,
        switched: Callable[[], None],
        tool_changed: Callable[[], None],
    ) -> None:
        self._viewer, self._listener, self._switched, self._tool_changed = viewer, listener, switched, tool_changed
        self.benches: list[Bench] = []
        self.current: Bench | None = None
        self.is_arranging = False
        """True while layers come and go by the widget's doing, when napari's selection is not the user's."""
        self._names: dict[Result, str] = {}
        """The results of runs, with the names that they were given."""

    def adopt(self, result: Result, *, is_replaceable: bool = False) -> None:
        """Make the tools act on ``result``. If it ``is_replaceable``, a later run may take its place."""
        result.listener = self._listener
        self.benches.append(bench := Bench(self._viewer, result, self._tool_changed))
        if is_replaceable:
            self._names[result] = result.layer.name
        self.switch_to(bench)

    def adopt_others(self) -> None:
        """Take up the results in the viewer that have no bench, such as those left by a widget that was closed."""
        for result in filter(None, map(result_of, self._viewer.layers)):
            if self.of_layer(result.layer) is None:
                self.adopt(result)

    def of_layer(self, layer: Any) -> Bench | None:
        return next((one for one in self.benches if one.result.layer is layer), None)

    def of_image(self, image: Any) -> Bench | None:
        """Return the current result if it belongs to ``image``, and else the newest that does."""
        benches = filter(None, [self.current, *reversed(self.benches)])
        return next((one for one in benches if one.result.request and image in one.result.request.layers), None)

    def switch_to(self, bench: Bench | None) -> None:
        if bench is not self.current:
            before, self.current = self.current, bench
            if before is not None:
                before.rest()
                self.remove_soon(before.marks.close)
            self._switched()

    def make_way(self, request: Request, proofread: str | None) -> None:
        """Remove the results that a new one replaces. Those that the user corrected, saved or renamed always stay."""
        for bench in list(self.benches):
            result = bench.result
            is_untouched = self._names.get(result) == result.layer.name and result.path is None
            if is_untouched and _replaces(request, proofread, result) and not result.is_corrected():
                bench.marks.close()
                for layer in (*bench.extras.layers(), result.layer):
                    self._viewer.layers.remove(layer)

    def forget(self, layer: Any) -> None:
        """Let go of the result whose ``layer`` was removed, if it is one."""
        if (bench := self.of_layer(layer)) is not None:
            self.benches.remove(bench)
            self._names.pop(bench.result, None)
            bench.close()
            if bench.result.given in self._viewer.layers:
                bench.result.given.visible = True
            if bench is self.current:
                self.switch_to(None)

    def close(self) -> None:
        """Let go of all results, which stay in the viewer for the next widget."""
        for bench in self.benches:
            bench.result.cancel()
            bench.result.listener = Listener()
            bench.close()
            self.remove_soon(bench.marks.close)
        self.benches, self.current = [], None

    @contextmanager
    def arranging(self) -> Iterator[None]:
        before, self.is_arranging = self.is_arranging, True
        try:
            yield
        finally:
            self.is_arranging = before

    def remove_soon(self, remove: Callable[[], None]) -> None:
        """Remove a helper layer a moment later, because napari may be in the middle of removing another."""
        QTimer.singleShot(0, partial(self._keeping_selection, remove))

    def _keeping_selection(self, remove: Callable[[], None]) -> None:
        with self.arranging():
            active = self._viewer.layers.selection.active
            remove()
            if active in self._viewer.layers:
                self._viewer.layers.selection.active = active


def _replaces(new: Request, proofread: str | None, result: Result) -> bool:
    """Return whether a run of ``new`` is another try at what ``result`` shows."""
    if (old := result.request) is None or proofread != result.notes.proofread:
        return False
    if proofread is not None or old.view is not None:
        return True
    if new.view is not None or set(new.layers).isdisjoint(old.layers):
        return False
    # Other channels with another model find other things, such as the nuclei after the cells.
    same_channels = list(new.layers) == list(old.layers) and new.options["channels"] == old.options["channels"]
    return same_channels or new.options["model"] == old.options["model"]
