"""Working through a stream of frames in overlapping windows."""

from collections.abc import Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def windows(frames: Iterator[T], core: int, before: int, after: int) -> Iterator[tuple[list[T], slice]]:
    """Each window, and its part that is not just context. Those parts hold every frame once."""
    held: list[T] = []
    first = 0
    while True:
        size = first + core + after
        held += islice(frames, size + 1 - len(held))
        if len(held) <= size:
            if held:
                yield held, slice(first, len(held))
            return
        yield held[:size], slice(first, first + core)
        dropped = max(first + core - before, 0)
        held, first = held[dropped:], first + core - dropped
