"""Checking the name of an export, and writing it whole or not at all."""

from collections.abc import Iterable
from pathlib import Path

from napari_gnnseg.io.atomic import atomic
from napari_gnnseg.io.exports import EXPORTS, ExportFormat, export_format_of
from napari_gnnseg.io.exports.exported import Exported
from napari_gnnseg.io.outputs.checks import check_output, is_taken


def check_export(
    path: Path, inputs: Iterable[object], overwrite: bool, *, has_labels: bool = True, has_image: bool = True
) -> ExportFormat:
    """Return the format of ``path``, after checking that it is known and that writing it would lose nothing."""
    suffixes = " or ".join(one.suffix for one in EXPORTS if one.suffix and (has_labels or not one.needs_labels))
    if (found := export_format_of(path)) is None:
        folder = ", or have no suffix for a Cell Tracking Challenge folder" if has_labels else ""
        raise ValueError(f"cannot write {path}: its name must end in {suffixes}{folder}.")
    if found.needs_labels and not has_labels:
        raise ValueError(f"cannot write {path}: a {found.title} needs labels. For points, use {suffixes}.")
    if found.needs_image and not has_image:
        raise ValueError(f"cannot write {path}: a {found.title} needs the image. Pass it too, or use another format.")
    check_output(path, None, inputs)
    if is_taken(path) and not found.code.is_own(path):
        raise ValueError(
            f"cannot write {path}: it exists, and is no export of gnnseg. Pass another name, or move it away."
        )
    if is_taken(path) and not overwrite:
        raise ValueError(f"{path} exists. Pass overwrite=True, or --overwrite to the command, to replace it.")
    return found


def write_export(path: Path, exported: Exported, overwrite: bool) -> None:
    """Write an export whole or not at all. The name is checked again at the end, for writing may take long."""
    export_format = check_export(path, (), overwrite)
    with atomic(path.absolute()) as partial:
        export_format.code.write(partial, exported)
        check_export(path, (), overwrite)
