"""Working on several frames or blocks at once. The steps between the networks use one core each."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from threadpoolctl import threadpool_limits

from napari_gnnseg.memory import LIBRARIES, machine_memory

T = TypeVar("T")
Tick = Callable[[], None]
"""A task calls it often. It raises once the work has been cancelled."""
_POLL_SECONDS, _MOST = 0.1, 16


def thread_count(tasks: int, bytes_each: int) -> int:
    room = (machine_memory() * 9 // 10 - LIBRARIES) // bytes_each
    return max(min(torch.get_num_threads(), tasks, room, _MOST), 1)


@contextmanager
def pool_of(threads: int) -> Iterator[tuple[ThreadPoolExecutor, Tick]]:
    """Threads that share torch's cores, and the tick of their tasks, which raises once the block is left."""
    cores, stop = torch.get_num_threads(), threading.Event()

    def tick() -> None:
        if stop.is_set():
            raise CancelledError

    pool = ThreadPoolExecutor(threads, "gnnseg", _take_share, (max(cores // threads, 1), cores))
    try:
        # numpy's idle threads spin, and would take a fifth of the cores' time.
        with threadpool_limits(max(cores // threads, 1), "blas"):
            yield pool, tick
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


@contextmanager
def helpers() -> Iterator[ThreadPoolExecutor]:
    """Two threads for a caller that goes on with work of its own. Each of the three has half of torch's cores."""
    cores = torch.get_num_threads()
    with pool_of(min(cores, 2)) as (pool, _), using_cores(max(cores // 2, 1)):
        yield pool


@contextmanager
def using_cores(share: int) -> Iterator[None]:
    """Limits torch in this thread, and numpy in all."""
    cores = torch.get_num_threads()
    try:
        _take_share(share, cores)
        with threadpool_limits(share, "blas"):
            yield
    finally:
        torch.set_num_threads(cores)


def _take_share(share: int, cores: int) -> None:
    torch.get_num_threads()  # A thread's first call sets it to the default.
    torch.set_num_threads(share)
    # That has changed the default for new threads too. Another thread sets it back without losing this share.
    (other := threading.Thread(target=torch.set_num_threads, args=(cores,))).start()
    other.join()


def result_of(future: Future[T], waiting: Callable[[], None]) -> T:
    while wait([future], _POLL_SECONDS).not_done:
        waiting()
    return future.result()


def in_order(
    work: Callable[[Any, Tick], T], items: Iterable[Any], threads: int, waiting: Tick
) -> Generator[T, None, None]:
    """``work(item, tick)`` for each item, a few ahead of the reader. Only the reader's thread calls ``waiting``."""
    with pool_of(threads) as (pool, tick):
        started: deque[Future[T]] = deque()
        for item in items:
            started.append(pool.submit(work, item, tick))
            if len(started) > 2 * threads:
                yield result_of(started.popleft(), waiting)
        while started:
            yield result_of(started.popleft(), waiting)
