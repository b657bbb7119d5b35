"""Move the view from one uncertain place to the next, and say what may be wrong there."""

from typing import Any

import napari

from napari_gnnseg.widgets.geometry import go_to, pixel_on_screen
from napari_gnnseg.widgets.job import BackgroundJob
from napari_gnnseg.widgets.segment.marks import Marks
from napari_gnnseg.widgets.segment.result import Result

# The least width, in pixels of the screen, at which a pixel of the image is shown.
_ZOOM = 2.0
ADVICE = {
    "boundary": "These two may be one object. If so, Join (J) them.",
    "clump": "This may be two objects. If so, Split (S) it.",
    "object": "This may be no object, or badly outlined. If so, Drop (D) it, or draw around it with Add (A).",
    "missed": "An object may be missing here. If so, Add (A) it.",
    "link": "This object's link to the frame before (←) is uncertain. Join (J) makes a link, Split (S) cuts one, and "
    "Divide (Y) makes a division.",
}


class Doubts:
    """Steps through a result's doubts, and marks the current one with a ring."""

    def __init__(self, viewer: "napari.viewer.Viewer", result: Result, marks: Marks) -> None:
        self._viewer, self._result, self._marks = viewer, result, marks
        self._session: Any = None
        self._revision = -1
        self._listed: list[tuple[Any, int]] = []
        """Each doubt, with the id that was at its point when it was found."""
        self._seen: set[tuple[int, ...]] = set()
        self.job = BackgroundJob(self._failed)

    def next(self) -> None:
        """Go to the most doubtful place that was not visited yet. The list is made again only when it is used up."""
        result = self._result
        is_current = self._session is result.session
        if is_current and (doubt := self._unseen()) is not None:
            self._show(doubt)
        elif is_current and self._revision == result.revision:
            self._seen.clear()
            result.say("No more uncertain places." + " Press U to start again." * bool(self._listed))
        elif not self.job.running:
            self._session, self._revision, session = None, result.revision, result.session
            result.say("Looking for uncertain places…")
            self.job.start(lambda _: session.doubts(count=None), self._returned)

    def _returned(self, doubts: list[Any]) -> None:
        if self._revision == self._result.revision:
            self._session = session = self._result.session
            self._listed = [(doubt, session.labels[doubt.point]) for doubt in doubts]
        self.next()

    def _failed(self, error: Exception) -> None:
        if self._revision == self._result.revision:
            self._result.say(f"Failed: {error}")
        else:  # The labels were corrected while they were being read.
            self.next()

    def _unseen(self) -> Any:
        """Return the first doubt that was not visited, and whose place no correction has changed since."""
        labels = self._result.session.labels
        untouched = (doubt for doubt, label in self._listed if labels[doubt.point] == label)
        return next((doubt for doubt in untouched if doubt.point not in self._seen), None)

    def _show(self, doubt: Any) -> None:
        viewer, result = self._viewer, self._result
        self._seen.add(doubt.point)
        viewer.dims.ndisplay = 2  # In the 3D view, other objects would hide the place.
        self._marks.prepare()
        go_to(viewer, result.layer, result.in_layer(doubt.point))
        viewer.scene.camera.zoom *= max(1, _ZOOM / pixel_on_screen(viewer, result.layer))
        self._marks.ring(doubt.point)
        if label := int(result.session.labels[doubt.point]):
            result.layer.selected_label = label
        result.say(f"Place {len(self._seen)}: {ADVICE[doubt.kind]} Press U for the next.")
