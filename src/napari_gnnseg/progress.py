"""The one hook that drives progress bars and cancels work."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")
Report = Callable[[str, int, int], None]
"""Called with ``(stage, done, total)``. If it raises, the work stops and the exception propagates."""
OnLoss = Callable[[float], None]
Preview = Callable[[tuple[int | slice, ...], Any], None]


def silent(stage: str, done: int, total: int) -> None:
    """A `Report` that does nothing."""


@contextmanager
def reporting(progress: bool | Report) -> Iterator[Report]:
    """``progress`` as a callable. True gives a bar, which appears if the work lasts more than a second."""
    if callable(progress):
        yield progress
    elif progress is False:
        yield silent
    elif progress is True:
        from tqdm import tqdm

        with tqdm(delay=1, leave=False, disable=None) as bar:

            def show(stage: str, done: int, total: int) -> None:
                bar.set_description_str(stage, refresh=False)
                bar.total = total
                bar.update(done - bar.n)

            yield show
    else:
        raise TypeError(f"progress is {progress!r}. Pass True, False or a function of (stage, done, total).")


def ticking(items: Iterable[T], tick: Callable[[], None] | None) -> Iterator[T]:
    """``items``, with a ``tick`` before each."""
    for item in items:
        if tick is not None:
            tick()
        yield item
