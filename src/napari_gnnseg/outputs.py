"""The checks on an output's name, made before any work."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

from napari_gnnseg.files import HDF5_SUFFIXES, check_replaceable, container, is_zarr
from napari_gnnseg.movies import FRAME_SUFFIXES, is_movie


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
        if (
            suffixes
            and path.suffix.lower() in FRAME_SUFFIXES
            and path.resolve().parent == other.resolve()
            and is_movie(other)
        ):
            raise ValueError(f"cannot write {path}: it would count as one of the frames in {other}")
    if path.parent.suffix.lower() in HDF5_SUFFIXES and not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: labels get an HDF5 file of their own, so pass a name that ends in .h5")
    if path.exists() and not overwrite and not (path.is_dir() and not any(path.iterdir())):
        raise ValueError(f"{path} exists. Pass {flag} to replace it.")
    check_replaceable(path)
