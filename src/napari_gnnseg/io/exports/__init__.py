"""The table of formats in which objects and tracks are exported. Each has a module in this package.

To add a format, write its module with the functions ``write`` and ``is_own``, and add it to `EXPORTS`. `export`, the
commands and the widgets all go by this table.
"""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from napari_gnnseg.io.formats import is_zarr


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
    needs_image: bool = False
    has_table: bool = True
    """Whether the objects have to be measured for it."""

    @property
    def code(self) -> Any:
        """The module, whose libraries are imported only now."""
        return import_module(f"{__name__}.{self.module}")


EXPORTS = (
    ExportFormat("GEFF", ".geff", "geff_store", needs_movie=True),
    ExportFormat("CSV table", ".csv", "csv_table"),
    ExportFormat("GeoJSON for QuPath", ".geojson", "geojson", needs_labels=True),
    ExportFormat("zip of ImageJ ROIs", ".zip", "imagej_rois", needs_labels=True, has_table=False),
    ExportFormat("COCO JSON", ".json", "coco", needs_labels=True, has_table=False),
    ExportFormat("cut-out picture", ".png", "png_cut_out", needs_labels=True, needs_image=True, has_table=False),
    ExportFormat("cut-out movie", ".mov", "mov_cut_out", needs_labels=True, needs_image=True, has_table=False),
    ExportFormat("Cell Tracking Challenge folder", "", "ctc_folder", needs_movie=True, needs_labels=True),
)


def export_format_of(path: Path) -> ExportFormat | None:
    """Return the format that goes with the path's suffix. A folder that exists may have any name."""
    by_suffix = {one.suffix: one for one in EXPORTS}
    is_folder = path.is_dir() and not is_zarr(path)
    return by_suffix.get(path.suffix.lower(), by_suffix[""] if is_folder else None)
