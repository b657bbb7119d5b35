"""Letting torch's own threads sleep while they wait for each other.

They spin by default. If other programs have the cores, the spinning takes the turn of the very thread that is awaited,
and a call with many small steps becomes dozens of times slower. GNU's OpenMP, which torch uses on Linux, reads that
setting only when it is loaded. But it also stops spinning while it has more threads than there are cores, as its manual
says under GOMP_SPINCOUNT. So a team of idle threads is kept for the time of a call. No result changes by it.
"""

import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

from napari_gnnseg.core.threads import set_torch_threads, torch_threads

# torch starts its whole team for a step on more values than 32,768.
_PARALLEL = 1 << 16
_own = threading.local()


@contextmanager
def sleeping_threads() -> Iterator[None]:
    """Within this context, torch's threads give up their cores when they wait."""
    if sys.platform != "linux" or torch_threads() == 1 or getattr(_own, "has_team", False):
        yield
        return
    # The team ends with the thread that has started it.
    with ThreadPoolExecutor(1, "gnnseg-team") as leader:
        leader.submit(_start_team, len(os.sched_getaffinity(0)) + 1).result()
        _own.has_team = True
        try:
            yield
        finally:
            _own.has_team = False


def _start_team(size: int) -> None:
    set_torch_threads(size)
    torch.ones(_PARALLEL, device="cpu")
