"""Working through a stream of frames in overlapping windows."""

from collections.abc import Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def windows(frames: Iterator[T], core: int, before: int, after: int, extra: int = 0) -> Iterator[tuple[list[T], slice]]:
    """Yield each window, and the slice of it that is its core. Every frame is in exactly one core.

    A window has ``core`` frames, with up to ``before`` and ``after`` frames of context around them. The first core
    has ``extra`` frames more, and the last one reaches to the end of the stream.
    """
    held: list[T] = []
    start, stop = 0, core + extra
    while True:
        held += islice(frames, stop + after + 1 - len(held))
        if len(held) <= stop + after:
            break
        yield held[: stop + after], slice(start, stop)
        start = min(before, stop)
        held, stop = held[stop - start :], start + core
    if held:
        yield held, slice(start, len(held))
