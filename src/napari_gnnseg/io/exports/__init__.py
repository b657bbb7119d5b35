"""The table of formats in which objects and tracks are exported. Each has a module in this package.

To add a format, write its module with the functions ``write`` and ``is_own``, and add it to `EXPORTS`. `export`, the
commands and the widgets all go by this table.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from napari_gnnseg.io.atomic import atomic
from napari_gnnseg.io.exports.exported import Exported
from napari_gnnseg.io.formats import is_zarr
from napari_gnnseg.io.outputs.checks import check_output, is_taken


@dataclass(frozen=True)
class ExportFormat:
    """One kind of export."""

    title: str
    suffix: str
    """Empty for a folder."""
    module: str
    """It has ``write(path, exported)``, and ``is_own(path)``, which says whether that is an earlier export."""
    needs_movie: bool = False
    needs_labels: bool = False
    """Whether it holds outlines, which points do not have."""

    @property
    def code(self) -> Any:
        """The module, whose libraries are imported only now."""
        return import_module(f"{__name__}.{self.module}")


EXPORTS = (
    ExportFormat("GEFF", ".geff", "geff_store", needs_movie=True),
    ExportFormat("CSV table", ".csv", "csv_table"),
    ExportFormat("Cell Tracking Challenge folder", "", "ctc_folder", needs_movie=True, needs_labels=True),
)


def export_format_of(path: Path) -> ExportFormat | None:
    """Return the format that goes with the path's suffix. A folder that exists may have any name."""
    by_suffix = {one.suffix: one for one in EXPORTS}
    is_folder = path.is_dir() and not is_zarr(path)
    return by_suffix.get(path.suffix.lower(), by_suffix[""] if is_folder else None)


def check_export(path: Path, inputs: Iterable[object], overwrite: bool, *, has_labels: bool = True) -> ExportFormat:
    """Return the format of ``path``, after checking that it is known and that writing it would lose nothing."""
    suffixes = " or ".join(one.suffix for one in EXPORTS if one.suffix and (has_labels or not one.needs_labels))
    if (found := export_format_of(path)) is None:
        folder = ", or have no suffix for a Cell Tracking Challenge folder" if has_labels else ""
        raise ValueError(f"cannot write {path}: its name must end in {suffixes}{folder}.")
    if found.needs_labels and not has_labels:
        raise ValueError(f"cannot write {path}: a {found.title} needs labels. For points, use {suffixes}.")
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
