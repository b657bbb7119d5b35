"""Run a call of the public API off the GUI thread."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from qtpy.QtCore import QObject, Signal

from napari_gnnseg.core.progress import Report, silent


class _Cancelled(Exception):
    """Raised in a cancelled job's thread when it next reports its progress."""


class BackgroundJob(QObject):
    """Runs one function at a time in a thread, and calls back on the GUI thread.

    No callback comes after `cancel`. A solver that cannot be interrupted runs on to its end, but nobody waits for it.
    """

    _happened = Signal(object, object, object)

    def __init__(self, failed: Callable[[Exception], None], progressed: Report = silent) -> None:
        super().__init__()
        self._failed, self._progressed = failed, progressed
        self._ended = threading.Event()
        self._ended.set()
        self._happened.connect(self._deliver)

    @property
    def running(self) -> bool:
        return not self._ended.is_set()

    def start(self, work: Callable[[Report], Any], returned: Callable[[Any], None]) -> None:
        """Cancel any earlier work, run ``work(report)``, and pass its result to ``returned``."""
        self.cancel()
        self._ended = ended = threading.Event()

        def report(stage: str, done: int, total: int) -> None:
            if ended.is_set():
                raise _Cancelled
            self._happened.emit(ended, partial(self._progressed, stage, done, total), False)

        def run() -> None:
            try:
                callback = partial(returned, work(report))
            except Exception as error:
                callback = partial(self._failed, error)
            if not ended.is_set():
                self._happened.emit(ended, callback, True)

        threading.Thread(target=run, name="gnnseg").start()

    def cancel(self) -> None:
        self._ended.set()

    def _deliver(self, ended: threading.Event, callback: Callable[[], None], is_last: bool) -> None:
        if not ended.is_set():
            if is_last:
                ended.set()
            callback()
