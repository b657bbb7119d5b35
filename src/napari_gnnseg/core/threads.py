"""Working on several frames or blocks at once. The steps between the networks use one core each."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from threadpoolctl import ThreadpoolController

from napari_gnnseg.core.memory import LIBRARIES, machine_memory

T = TypeVar("T")
Tick = Callable[[], None]
"""A task calls it often. It raises once the work has been cancelled."""
MOST_THREADS = 16
_POLL_SECONDS = 0.1
# Held while a thread count of the whole process is read or changed.
_lock = threading.Lock()
# The limits on BLAS that running calls have asked for, and each library's count from before the first of them.
_blas_limits: list[int] = []
_blas_before: list[tuple[Any, int]] = []


def thread_count(tasks: int, bytes_each: int) -> int:
    """Return how many tasks can run at once, given the cores and the memory."""
    room = (machine_memory() * 9 // 10 - LIBRARIES) // bytes_each
    return max(min(torch_threads(), tasks, room, MOST_THREADS), 1)


@contextmanager
def pool_of(threads: int) -> Iterator[tuple[ThreadPoolExecutor, Tick]]:
    """Provide threads that share torch's cores, and a tick for their tasks that raises once the block is left."""
    share = max(torch_threads() // threads, 1)
    stop = threading.Event()

    def tick() -> None:
        if stop.is_set():
            raise CancelledError

    pool = ThreadPoolExecutor(threads, "gnnseg", set_torch_threads, (share,))
    try:
        # numpy's idle threads spin, and would take a fifth of the cores' time.
        with _limiting_blas(share):
            yield pool, tick
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


@contextmanager
def helpers() -> Iterator[ThreadPoolExecutor]:
    """Provide two threads for a caller that keeps working too. Each of the three has half of torch's cores."""
    cores = torch_threads()
    with pool_of(min(cores, 2)) as (pool, _), using_cores(max(cores // 2, 1)):
        yield pool


@contextmanager
def using_cores(share: int) -> Iterator[None]:
    """Limit the cores that torch uses in this thread, and that numpy uses in all threads."""
    with using_torch_cores(share), _limiting_blas(share):
        yield


@contextmanager
def using_torch_cores(share: int) -> Iterator[None]:
    """Limit only the cores that torch uses in this thread, which takes next to no time."""
    cores = torch_threads()
    try:
        set_torch_threads(share)
        yield
    finally:
        set_torch_threads(cores)


def torch_threads() -> int:
    """Return the number of cores that torch uses in this thread."""
    with _lock:
        return torch.get_num_threads()


def set_torch_threads(count: int) -> None:
    """Set the number of cores that torch uses in this thread, and keep the default that new threads start with."""
    with _lock:
        # A thread's first call takes on the default, and would undo a count that was set before it.
        if torch.get_num_threads() == count:
            return
        # torch sets the default too, so another thread notes it first and sets it back afterwards.
        with ThreadPoolExecutor(1) as other:
            default = other.submit(torch.get_num_threads).result()
            torch.set_num_threads(count)
            other.submit(torch.set_num_threads, default).result()


@contextmanager
def _limiting_blas(limit: int) -> Iterator[None]:
    """Limit the threads of BLAS, which the whole process shares. The last call to finish restores the old count."""
    with _lock:
        if not _blas_limits:
            libraries = ThreadpoolController().select(user_api="blas").lib_controllers
            _blas_before[:] = [(library, library.num_threads) for library in libraries]
        _blas_limits.append(limit)
        _apply_blas_limits()
    try:
        yield
    finally:
        with _lock:
            _blas_limits.remove(limit)
            _apply_blas_limits()


def _apply_blas_limits() -> None:
    def apply() -> None:
        for library, before in _blas_before:
            library.set_num_threads(min([before, *_blas_limits]))

    # threadpoolctl lets only one thread set OpenBLAS's count for as long as that thread lives, so a brief one does it.
    with ThreadPoolExecutor(1) as brief:
        brief.submit(apply).result()


def wait_for(future: Future[T], waiting: Callable[[], None]) -> T:
    """Return the result of ``future``, and call ``waiting`` ten times a second until it is there."""
    while wait([future], _POLL_SECONDS).not_done:
        waiting()
    return future.result()


def in_order(
    work: Callable[[Any, Tick], T], items: Iterable[Any], threads: int, waiting: Tick
) -> Generator[T, None, None]:
    """Yield ``work(item, tick)`` for each item, working a few ahead. Only the caller's thread calls ``waiting``."""
    with pool_of(threads) as (pool, tick):
        started: deque[Future[T]] = deque()
        for item in items:
            started.append(pool.submit(work, item, tick))
            if len(started) > 2 * threads:
                yield wait_for(started.popleft(), waiting)
        while started:
            yield wait_for(started.popleft(), waiting)
