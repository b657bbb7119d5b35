"""The one hook that drives progress bars and cancels work."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
Report = Callable[[str, int, int], None]
"""Called with ``(stage, done, total)``. If it raises, the work stops and the exception propagates."""
OnLoss = Callable[[float], None]
"""Called with the loss of a training step."""
Preview = Callable[[tuple[int | slice, ...], Any], None]
"""Called with a frame's index in the labels and its provisional labels, so that a viewer can show them early."""


def silent(stage: str, done: int, total: int) -> None:
    """A `Report` that does nothing."""


@contextmanager
def reporting(progress: bool | Report) -> Iterator[Report]:
    """Turn ``progress`` into a callable. True gives a bar, which appears if the work lasts more than a second."""
    if callable(progress):
        yield progress
    elif progress is False:
        yield silent
    elif progress is True:
        with _bar_class()(delay=1, leave=False, miniters=1, disable=None) as bar:

            def show(stage: str, done: int, total: int) -> None:
                bar.set_description_str(stage, refresh=False)
                bar.total = total
                bar.update(done - bar.n)

            yield show
    else:
        raise TypeError(f"progress is {progress!r}. Pass True, False or a function of (stage, done, total).")


@cache
def _bar_class() -> Any:
    """Return a kind of tqdm bar that leaves the process as it was."""
    from tqdm import tqdm

    class Bar(tqdm):
        # tqdm's own lock would fix multiprocessing's start method, and its monitor is a thread that never ends.
        _lock = threading.RLock()
        monitor_interval = 0

    return Bar


def ticking(items: Iterable[T], tick: Callable[[], None] | None) -> Iterator[T]:
    """Yield ``items``, and call ``tick`` before each."""
    for item in items:
        if tick is not None:
            tick()
        yield item
