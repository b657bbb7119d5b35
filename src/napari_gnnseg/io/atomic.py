"""Writing a file or a folder whole or not at all, and by one run at a time."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout


class WriteError(OSError):
    """A failure to write, whose message names the file and the cause."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn any `OSError` within the block into a `WriteError` that names ``path``."""
    try:
        yield
    except WriteError:  # Of another file, written within the block.
        raise
    except OSError as error:
        raise WriteError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces ``path`` only once the block has finished."""
    partial = path.with_name(f".{secrets.token_hex(4)}.partial{path.suffix}")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            move(partial, path)
    finally:
        with suppress(OSError):
            shutil.rmtree(partial) if partial.is_dir() else partial.unlink()


@contextmanager
def reserving(path: Path, *, wait: float = 0) -> Iterator[None]:
    """Keep other runs from writing ``path`` during the block. If one is at it, fail after ``wait`` seconds."""
    name = path.absolute().with_name(f".{path.absolute().name}.lock")
    with writing(path):
        try:
            lock = FileLock(name).acquire(timeout=wait)
        except Timeout:
            raise ValueError(f"Another run is writing {path}. Wait for it, or pass another name.") from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):
                name.unlink()


def move(new: Path, path: Path) -> None:
    """Put a file in place of any file at ``path``, or a folder in place of any folder."""
    if not (new.is_dir() and path.is_dir()):
        new.replace(path)
        return
    old = path.replace(path.with_name(f".{secrets.token_hex(4)}.replaced"))
    new.replace(path)
    old.unlink() if old.is_symlink() else shutil.rmtree(old)
