"""The checks on an output's name, and on whatever already has that name."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from napari_gnnseg.io.formats import BY_SUFFIX, FRAME_SUFFIXES, HDF5, PICTURE, container, is_zarr
from napari_gnnseg.io.movies import frames_in, is_frame_folder, is_movie
from napari_gnnseg.io.outputs.provenance import (
    Record,
    difference,
    edit_id,
    origin_id,
    overlay_record,
    read_record,
    run_id,
)
from napari_gnnseg.io.outputs.unrecorded import keep_copy, looks_like_old_labels, looks_like_old_overlay

log = logging.getLogger(__name__)
# No image file is shorter. Such a file is a placeholder, as mktemp leaves one.
_LEAST_IMAGE_BYTES = 32


@dataclass(frozen=True)
class Output(PathLike[str]):
    """A path that a command has reserved for labels, and the record that they are to carry."""

    path: Path
    record: Record

    def __fspath__(self) -> str:
        return str(self.path)


def is_in_labels_group(path: Path) -> bool:
    """Return whether ``path`` has the form ``IMAGE.zarr/labels/NAME``, where OME-Zarr keeps an image's labels."""
    names_a_file = path.suffix.lower() in (*FRAME_SUFFIXES, *HDF5.suffixes, ".csv", ".mp4")
    folder = path.absolute().parent
    return folder.name == "labels" and is_zarr(folder.parent) and not names_a_file


def output_suffix(path: Path) -> str:
    """Return the suffix that stands for the format in which ``path`` is written."""
    return ".zarr" if is_in_labels_group(path) else path.suffix.lower()


def check_output(path: Path, suffixes: Sequence[str] | None, others: Iterable[object]) -> None:
    """Raise if ``path`` has none of the ``suffixes``, or if writing it would change any path among ``others``.

    With no ``suffixes``, the output is a folder.
    """
    if suffixes is not None and output_suffix(path) not in suffixes:
        raise ValueError(f"cannot write {path}: its name must end in one of {', '.join(suffixes)}")
    for other in (container(Path(one).expanduser()) for one in others if isinstance(one, str | PathLike)):
        same = path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other))
        if same or (is_zarr(path) and other.resolve().is_relative_to(path.resolve())):
            raise ValueError(f"cannot write {path}: the same file is named twice")
        is_in_movie = path.resolve().parent == other.resolve() and is_movie(other)
        if suffixes and is_in_movie and path.suffix.lower() in FRAME_SUFFIXES:
            raise ValueError(f"cannot write {path}: it would count as one of the frames in {other}")
    if path.parent.suffix.lower() in HDF5.suffixes and not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: labels get an HDF5 file of their own, so pass a name that ends in .h5")


def is_taken(path: Path) -> bool:
    """Return whether there is a file at ``path``, or a folder that is not empty."""
    return path.exists() and not (path.is_dir() and not any(path.iterdir()))


def check_labels(path: Path, command: str, overwrite: bool, *, flag: str = "--overwrite") -> list[Path]:
    """Refuse to put labels in place of anything but our own. Return those old files that have no record."""
    if not is_taken(path):
        return []
    BY_SUFFIX.get(path.suffix.lower(), PICTURE).check_replaceable(path)
    files = _label_files(path)
    unrecorded = [one for one in files if not _is_placeholder(one) and read_record(one) is None]
    for one in unrecorded:
        if command == "link" or not looks_like_old_labels(one, command):
            raise ValueError(
                f"cannot write {one}: it exists, and does not hold labels that gnnseg wrote. "
                "Pass another name, or move it away."
            )
    if not overwrite:
        cause = "exists, with no record of what made it" if unrecorded else "exists"
        raise ValueError(f"{path} {cause}. Pass {flag} to replace it.")
    return unrecorded


def make_way(path: Path, command: str, overwrite: bool) -> None:
    """Check ``path`` again just before labels are put there, and keep a copy of old or edited labels."""
    unrecorded = check_labels(path, command, overwrite)
    for old in _label_files(path) if is_taken(path) else []:
        if old in unrecorded:
            keep_copy(old)
        elif not _is_placeholder(old) and _is_edited(old):
            keep_copy(old, "was edited after gnnseg wrote it")


def _label_files(path: Path) -> list[Path]:
    return frames_in(path) if is_frame_folder(path) else [path]


def _is_edited(path: Path) -> bool:
    try:
        return edit_id(path) is not None
    except ValueError:  # Damaged pixels must not keep the labels from being made anew.
        return True


def finished_record(path: Path, wanted: Record) -> Record | None:
    """Return the record of the labels at ``path`` if they are the ``wanted`` ones, or None if the name is free.

    If they have been edited since, the record gets the `edit_id` as ``edited``.
    """
    if (found := read_record(path)) is None:
        check_labels(path, wanted["command"], overwrite=False)
        return None
    if cause := difference(found, wanted):
        raise ValueError(f"{path} {cause}. Pass another folder, or --overwrite to replace it.")
    if (edits := edit_id(path)) is None:
        return found
    log.info("%s was edited after gnnseg wrote it, and is used as it is now", path)
    return found | {"edited": edits}


def check_overlay(path: Path, labels: Path, overwrite: bool) -> None:
    """Refuse to put an overlay in place of anything but our own. Call it before the ``labels`` are replaced."""
    if not path.exists():
        return
    recorded = path.is_file() and (_is_placeholder(path) or overlay_record(path) is not None)
    beside_old_labels = path.is_file() and is_taken(labels) and read_record(labels) is None
    if not recorded and not (beside_old_labels and looks_like_old_overlay(path, labels)):
        raise ValueError(
            f"cannot write {path}: it exists, and has no record of being an overlay. "
            "Pass another name, or move it away."
        )
    if not overwrite:
        raise ValueError(f"{path} exists. Pass --overwrite to replace it.")
    if not recorded:
        keep_copy(path)


def has_overlay(path: Path, labels: Path, record: Record) -> bool:
    """Return whether ``path`` shows the ``labels`` of this ``record``. If it holds something else, that is an error."""
    if path.is_file() and (found := overlay_record(path)) is not None:
        if run_id(found) != run_id(record):
            raise ValueError(f"{path} shows other labels than {labels}. Pass another folder, or --overwrite.")
        return origin_id(found) == origin_id(record)
    check_overlay(path, labels, overwrite=False)
    return False


def _is_placeholder(path: Path) -> bool:
    return path.is_file() and path.stat().st_size < _LEAST_IMAGE_BYTES
