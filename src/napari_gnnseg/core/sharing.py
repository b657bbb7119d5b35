"""Sharing the cores among the parts of one image, and one GPU among several threads.

torch shares a step among its threads by OpenMP, where all of them spin until the last is done. If another program has
the last one's core, each of hundreds of steps waits for its turn. Here a thread takes the next part when it is free,
and sleeps when none is left, so a busy core only does less of the work.
"""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any, TypeVar

import torch

from napari_gnnseg.core.threads import MOST_THREADS, Tick, set_torch_threads, torch_threads, using_torch_cores

T = TypeVar("T")
# Several ranges for each core even out their speeds.
_RANGES_PER_CORE = 8
# Two threads that use Apple's GPU at once can crash torch.
_GPU_LOCKS = {"mps": threading.RLock()}
_own = threading.local()


def cores() -> int:
    """Return how many cores this thread may use. torch's count says so, and users set that by ``OMP_NUM_THREADS``."""
    return getattr(_own, "cores", None) or min(torch_threads(), MOST_THREADS)


def without_openmp() -> AbstractContextManager[None]:
    """Return a context in which torch uses one core in this thread, while `spread` still uses all."""
    return _keeping(cores())


def spread(work: Callable[[Any], T], items: Iterable[Any], tick: Tick = lambda: None) -> list[T]:
    """Return ``work(item)`` for each item, using all of this thread's `cores`. Each of several items gets one.

    The caller's thread takes the first item. It alone calls ``tick``, before each item that it takes.
    """
    waiting = deque(enumerate(items))
    count, results = len(waiting), dict[int, T]()

    def take() -> tuple[int, Any] | None:
        with suppress(IndexError):
            return waiting.popleft()
        return None

    def work_off(task: tuple[int, Any] | None, before_each: Tick) -> None:
        try:
            while task is not None:
                before_each()
                results[task[0]] = work(task[1])
                task = take()
        finally:
            waiting.clear()  # After an error, the others stop too.

    first = take()
    helpers = [_pool().submit(lambda: work_off(take(), lambda: None)) for _ in range(min(count, cores()) - 1)]
    try:
        with _keeping(1) if helpers else nullcontext():
            work_off(first, tick)
    finally:
        # A helper that has not had its turn on a core yet is not waited for.
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
    return [results[index] for index in range(count)]


def together(*calls: Callable[[], Any]) -> list[Any]:
    """Return the results of independent ``calls``, which run side by side. The longest should come first."""
    return spread(lambda call: call(), calls)


def spread_range(work: Callable[[int, int], None], count: int, least: int) -> None:
    """Call ``work(start, stop)`` on ranges that together cover ``count``, and are no shorter than ``least``."""
    ranges = min(count // max(least, 1), _RANGES_PER_CORE * cores())
    if min(ranges, cores()) < 2:
        work(0, count)
    else:
        spread(lambda ends: work(*ends), itertools.pairwise(count * n // ranges for n in range(ranges + 1)))


def taking_turns(device: torch.device) -> AbstractContextManager[Any]:
    """Return a context for work on ``device``. If that cannot serve several threads, only one at a time is let in."""
    return _GPU_LOCKS.get(device.type, nullcontext())


@contextmanager
def _keeping(count: int) -> Iterator[None]:
    """Put torch on one core in this thread, and let `spread` use ``count``."""
    before, _own.cores = getattr(_own, "cores", None), count
    try:
        with using_torch_cores(1):
            yield
    finally:
        _own.cores = before


@cache
def _pool() -> ThreadPoolExecutor:
    """Return the helpers, which start when they are first needed, and sleep between the calls."""
    return ThreadPoolExecutor(MOST_THREADS, "gnnseg-helper", set_torch_threads, (1,))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
