"""Running a stage's tasks through Dask: on the active client, or else in threads here."""

import hashlib
import operator
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle
import dask

from napari_gnnseg.blockwise.job import Job
from napari_gnnseg.core.devices import CpuFallback, resolve_device
from napari_gnnseg.core.progress import Report
from napari_gnnseg.core.threads import Tick, pool_of, thread_count, using_cores, wait_for
from napari_gnnseg.io.atomic import atomic
from napari_gnnseg.models.model import ready_model

T = TypeVar("T")
Task = Callable[[Job, Any, Tick], T]
_POLL_SECONDS = 0.02
_BYTES_PER_THREAD = 1_400_000_000
_loading = threading.Lock()


def active_client() -> Any:
    """Return the default ``distributed.Client``, or None."""
    try:
        return distributed.default_client() if (distributed := sys.modules.get("distributed")) else None
    except ValueError:
        return None


class Workers:
    """Runs a job's tasks and reports their progress."""

    def __init__(self, job: Job, report: Report) -> None:
        self.job, self.report, self._client = job, report, active_client()
        self.bytes_each = _BYTES_PER_THREAD
        self.whole = (0, 1)
        """The index of the current frame and the number of frames, for the progress."""
        if self._client is not None:
            self._posted = _post(job)

    def map(self, stage: str, task: Task[T], items: Sequence[Any], *, before: int = 0) -> list[T]:
        """Return ``task(job, item, tick)`` for each item. An earlier run has done ``before`` more items."""

        def report(done: int) -> None:
            total = before + len(items)
            self.report(stage, self.whole[0] * total + before + done, self.whole[1] * total)

        report(0)
        found = (self._in_threads if self._client is None else self._on_cluster)(task, items, report) if items else []
        report(len(items))
        return found

    def _in_threads(self, task: Task[T], items: Sequence[Any], report: Callable[[int], None]) -> list[T]:
        done: list[None] = []
        # The scheduler is left last, after the tasks have been told to stop.
        with ThreadPoolExecutor(1) as scheduler, pool_of(thread_count(len(items), self.bytes_each)) as (pool, tick):

            def run(item: Any) -> T:
                tick()
                found = task(self.job, item, tick)
                done.append(None)
                return found

            tasks = [dask.delayed(partial(run, item))() for item in items]
            answer = scheduler.submit(dask.compute, *tasks, scheduler="threads", pool=pool)
            return list(wait_for(answer, lambda: report(len(done))))

    def _on_cluster(self, task: Task[T], items: Sequence[Any], report: Callable[[int], None]) -> list[T]:
        """Fetch each result as soon as it is there. Dask would compute those that a lost worker held again."""
        distributed = sys.modules["distributed"]
        calls = [partial(_run_posted, self._posted, self.job.device, task, item) for item in items]
        futures = self._client.map(operator.call, calls, key=task.__name__, pure=False)
        arrivals = distributed.as_completed(futures, loop=self._client.loop, with_results=True)
        results: dict[str, T] = {}
        try:
            while len(results) < len(futures):
                time.sleep(_POLL_SECONDS)
                while arrivals.has_ready():
                    future, result = next(arrivals)
                    if future.cancelled():
                        raise CancelledError(result)
                    results[future.key] = result
                    future.release()
                report(len(results))
            return [results[future.key] for future in futures]
        except distributed.KilledWorker as error:
            raise OSError(
                "One task ended several workers. Give each more memory, and run it again to resume."
            ) from error
        except CancelledError as error:
            raise OSError(f"The Dask cluster gave up the work ({error}). Run it again to resume.") from error
        finally:
            if self._client.status == "running":
                self._client.cancel([future for future in futures if future.key not in results])


def _post(job: Job) -> tuple[Path, str]:
    """Save the job in the run's folder, where late or restarted workers find it too. Return its path and digest."""
    try:
        content = cloudpickle.dumps(job)
    except TypeError as error:
        raise TypeError(f"image cannot be sent to Dask's workers ({error}). Pass the path of its file.") from error
    with atomic(path := job.folder / "job.pickle") as unfinished:
        unfinished.write_bytes(content)
    return path, hashlib.sha256(content).hexdigest()


def _run_posted(posted: tuple[Path, str], device: str, task: Task[T], item: Any) -> T:
    """Run a task on a worker. If its GPU is full, only this task goes to the CPU."""

    def run_on(device: str) -> T:
        with _loading:
            job = _fetch(*posted, device)
        return task(job, item, lambda: None)

    # Dask gives a task one core. A worker that was started without a nanny has not told torch, which would take all.
    with nullcontext() if "OMP_NUM_THREADS" in os.environ else using_cores(1):
        return CpuFallback(device).run(run_on)


@lru_cache(2)
def _fetch(path: Path, digest: str, device: str) -> Job:
    """Load the job once for each worker. The digest comes from the client, so no other pickle is ever loaded."""
    if not path.is_file() or hashlib.sha256(content := path.read_bytes()).hexdigest() != digest:
        raise ValueError(f"A Dask worker does not see {path.parent}. Pass an out on a file system that all share.")
    job = cloudpickle.loads(content)
    network = job.plan.network and ready_model(job.plan.network, resolve_device(device))
    return replace(job, plan=replace(job.plan, network=network))
