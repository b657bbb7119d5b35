"""Keep a copy of unsaved corrections in the user's cache folder, so that they outlive a crash.

Each result has a slot: a folder with one file, and a lock beside it. The lock is held while the result is open, and the
system frees it if the process dies. So a slot whose lock is free holds work that no window shows.
"""

import os
import secrets
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from napari_gnnseg.plugin.saved_work import SUFFIX, Notes, read_notes

MOST_SLOTS, MOST_BYTES = 20, 2_000_000_000
"""Beyond these limits, the oldest work that no window shows is deleted."""
_PAUSE_SECONDS = 0.5


def recovery_folder() -> Path:
    """Return the folder of the slots. The variable ``GNNSEG_CACHE`` moves it."""
    cache = os.environ.get("GNNSEG_CACHE") or user_cache_path("napari-gnnseg", appauthor=False)
    return Path(cache, "recovery")


class Slot:
    """The place of one result's copy. Only the holder of its lock may write or remove it."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.file = folder, folder / f"work{SUFFIX}"
        self._lock = FileLock(folder.with_suffix(".lock"), thread_local=False)

    def claim(self, *, wait: float = 0) -> bool:
        """Take the lock, and return whether it was free."""
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            self._lock.acquire(timeout=wait)
        except Timeout:
            return False
        return True

    def release(self) -> None:
        self._lock.release(force=True)

    def remove(self) -> None:
        """Delete the copy, and free the lock."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self.release()
        with suppress(OSError):
            Path(self._lock.lock_file).unlink()


class Unsaved(NamedTuple):
    """Work that can be recovered."""

    folder: Path
    notes: Notes
    time: float


def unsaved_work() -> list[Unsaved]:
    """Return the work that no window shows, newest first."""
    found = []
    with suppress(OSError):
        for slot in _free_slots(recovery_folder()):
            if slot.file.is_file():
                found.append(Unsaved(slot.folder, read_notes(slot.file) or Notes("unknown"), slot.file.stat().st_mtime))
            else:  # Its process died during the first write.
                slot.remove()
    return found


def _slots(root: Path) -> list[Slot]:
    """Return all slots, newest first."""
    times = {}
    for folder in root.glob("slot-*/"):
        with suppress(OSError):  # Another window may remove it meanwhile.
            times[folder] = folder.stat().st_mtime_ns
    return [Slot(folder) for folder in sorted(times, key=times.__getitem__, reverse=True) if folder.is_dir()]


def _free_slots(root: Path) -> Iterator[Slot]:
    """Yield the slots that nobody holds, newest first. Each is held until the next is asked for."""
    for slot in _slots(root):
        if slot.claim():
            try:
                yield slot
            finally:
                slot.release()


def _trim(root: Path) -> None:
    """Remove the oldest free slots that are beyond the limits."""
    size = 0
    for count, slot in enumerate(_free_slots(root), 1):
        size += sum(file.stat().st_size for file in slot.folder.glob("*"))
        if count > MOST_SLOTS or (size > MOST_BYTES and count > 1):
            slot.remove()


class Autosave:
    """Keeps one result's slot up to date from a thread, which finishes its work even if the program exits."""

    def __init__(self, slot: Slot | None = None) -> None:
        """Go on with a ``slot`` that the caller has claimed, or else make one at the first `keep`."""
        self._root, self._slot = recovery_folder(), slot
        self._guard, self._hurry = threading.Lock(), threading.Event()
        self._waiting: Callable[[Path], None] | None = None
        self._thread: threading.Thread | None = None
        self.error: Exception | None = None
        """Why the last write failed, if it did."""

    def keep(self, write: Callable[[Path], None]) -> None:
        """Call ``write`` with the slot's file soon. Of calls in quick succession only the last counts."""
        with self._guard:
            self._waiting = write
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name="gnnseg autosave", daemon=False)
                self._thread.start()

    def discard(self) -> None:
        """Remove the copy, because the work is saved or is no longer wanted."""
        self._waiting = None
        self.flush()
        if self._slot is not None:
            self._slot.remove()
        self._slot, self.error = None, None

    def close(self) -> None:
        """Finish writing, and leave the copy to be recovered."""
        self.flush()
        if self._slot is not None:
            self._slot.release()
        self._slot = None

    def flush(self) -> None:
        """Write what is waiting now, and return when that is done."""
        if (thread := self._thread) is not None:
            self._hurry.set()
            thread.join()
            self._hurry.clear()

    def _work(self) -> None:
        pause = _PAUSE_SECONDS
        while True:
            self._hurry.wait(pause)
            with self._guard:
                write, self._waiting = self._waiting, None
                if write is None:
                    self._thread = None
                    return
            start = time.perf_counter()
            self._write(write)
            # A large graph is written less often, so that saving takes a small share of the time.
            pause = max(_PAUSE_SECONDS, 4 * (time.perf_counter() - start))

    def _write(self, write: Callable[[Path], None]) -> None:
        try:
            if self._slot is None:
                slot = Slot(self._root / f"slot-{secrets.token_hex(8)}")
                slot.claim()
                self._slot = slot
                _trim(self._root)
            write(self._slot.file)
            self.error = None
        except Exception as error:  # The thread must live on, and the panel reports this.
            self.error = error
