"""One call of the public API, off the GUI thread."""

import threading
from collections.abc import Callable
from typing import Any

from qtpy.QtCore import QObject, Signal

from napari_gnnseg.core.progress import Report


class _Cancelled(Exception):
    pass


class BackgroundJob(QObject):
    """Runs ``work(report)`` in a thread. Its signals arrive on the GUI thread, and none after `cancel`.

    A solver that cannot be interrupted runs on to its end, but nobody waits for it.
    """

    _happened = Signal(object, object)

    def __init__(
        self,
        work: Callable[[Report], Any],
        *,
        progressed: Report,
        returned: Callable[[Any], None],
        failed: Callable[[Exception], None],
    ) -> None:
        super().__init__()
        self._cancelled = threading.Event()
        self._happened.connect(self._deliver)

        def report(stage: str, done: int, total: int) -> None:
            if self._cancelled.is_set():
                raise _Cancelled
            self._happened.emit(progressed, (stage, done, total))

        def run() -> None:
            try:
                outcome = returned, (work(report),)
            except Exception as error:
                outcome = failed, (error,)
            if not self._cancelled.is_set():
                self._happened.emit(*outcome)

        threading.Thread(target=run, name="gnnseg").start()

    def cancel(self) -> None:
        self._cancelled.set()

    def _deliver(self, handler: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        if not self._cancelled.is_set():
            handler(*arguments)
