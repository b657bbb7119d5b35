"""The checks on an output's name, made before any work."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

from napari_gnnseg.files import check_replaceable, container, is_zarr


def check_output(
    path: Path, suffixes: Sequence[str] | None, others: Iterable[object], overwrite: bool, *, flag: str = "--overwrite"
) -> None:
    """With no ``suffixes``, the output is a folder. Those of ``others`` that are paths must stay as they are."""
    if suffixes is not None and path.suffix.lower() not in suffixes:
        raise ValueError(f"cannot write {path}: its name must end in one of {', '.join(suffixes)}")
    for other in (container(Path(one).expanduser()) for one in others if isinstance(one, str | PathLike)):
        same = path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other))
        if same or (is_zarr(path) and other.resolve().is_relative_to(path.resolve())):
            raise ValueError(f"cannot write {path}: the same file is named twice")
    if path.exists() and not overwrite and not (path.is_dir() and not any(path.iterdir())):
        raise ValueError(f"{path} exists. Pass {flag} to replace it.")
    check_replaceable(path)
