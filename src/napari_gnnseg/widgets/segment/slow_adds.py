"""Add objects to a movie in the background, because each is followed through all its frames."""

from collections import deque
from typing import Any, NamedTuple

from napari_gnnseg.core.progress import Report
from napari_gnnseg.widgets.job import BackgroundJob
from napari_gnnseg.widgets.segment.gestures import TOOLS


class _Add(NamedTuple):
    strokes: Any
    corrections: int
    """How many corrections other than adds had been made when it was asked for."""


class SlowAdds:
    """Makes one add after another, each on a copy of the session of ``result``, which the user may go on correcting."""

    def __init__(self, result: Any) -> None:
        self._result, self._waiting = result, deque[_Add]()
        self._job = BackgroundJob(self._failed, lambda *progress: result.listener.progressed(*progress))

    @property
    def running(self) -> bool:
        return self._job.running

    def add(self, strokes: Any) -> None:
        self._waiting.append(_Add(strokes, self._other_corrections()))
        if not self.running:
            self._start()

    def cancel(self) -> None:
        if self._waiting:
            self._result.say("Nothing was added.")
        self._job.cancel()
        self._waiting.clear()

    def take_back(self) -> bool:
        """Give up the newest add that waits, if no correction was made after it. Return whether there was one."""
        if not self._waiting or self._waiting[-1].corrections < self._other_corrections():
            return False
        self._waiting.pop()
        if not self._waiting:
            self._job.cancel()
            self._result.listener.changed(self._result)
        self._result.say("Took back the add.")
        return True

    def _other_corrections(self) -> int:
        return sum(one.kind != "add" for one in self._result.session.corrections)

    def _start(self) -> None:
        """Start the first add that waits. If the labels change meanwhile, it is made again."""
        result, strokes = self._result, self._waiting[0].strokes
        session, revision = result.session, result.revision

        def work(report: Report) -> tuple[Any, Any]:
            report("add", 0, 0)
            other = session.copy()
            return other, other.apply("add", strokes, progress=report)

        def returned(outcome: tuple[Any, Any]) -> None:
            if result.is_unchanged_since(revision):
                other, change = outcome
                self._waiting.popleft()
                result.session = other if change.applied else session
                result.show(change)
                result.listener.changed(result)
                result.say(change.message or TOOLS["add"].done)
            if self._waiting and result.fits():
                self._start()
            else:
                self.cancel()

        self._job.start(work, returned)

    def _failed(self, error: Exception) -> None:
        self._waiting.popleft()
        if self._waiting:
            self._start()
        self._result.listener.changed(self._result)
        self._result.say(f"Failed: {error}")
