"""The checks on an output's name, made before any work."""

from collections.abc import Sequence
from pathlib import Path


def check_output(path: Path, suffixes: Sequence[str] | None, others: Sequence[Path], overwrite: bool) -> None:
    """With no ``suffixes``, the output is a folder."""
    if suffixes is not None and path.suffix.lower() not in suffixes:
        raise ValueError(f"cannot write {path}: its name must end in one of {', '.join(suffixes)}")
    for other in others:
        if path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other)):
            raise ValueError(f"cannot write {path}: the same file is named twice")
    if path.exists() and not overwrite and not (suffixes is None and path.is_dir() and not any(path.iterdir())):
        raise ValueError(f"{path} exists. Pass --overwrite to replace it.")
