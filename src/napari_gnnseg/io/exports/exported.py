"""`Exported`, from which every export format is written."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.progress import Report, silent
from napari_gnnseg.core.tracked import Parents
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.source import Source

MARK = "napari-gnnseg export"
"""What a file holds in a place for comments, so that it can be told from the user's own files."""


@dataclass(frozen=True)
class Exported:
    """Objects or points, and their tracks."""

    objects: Any
    """A DataFrame with a row for each object in each frame, and with the column names of `measure`.

    It is None for a format that holds no measurements.
    """
    table: Any
    """The same rows as their owner knows them. For a table of points, they have all its columns."""
    parents: Parents
    """Each daughter has one mother, who is last seen before her."""
    labels: ImageFile
    """The labels, which may be lazy, and their calibration. For points, its ``data`` is None."""
    image: Source | None = None
    image_path: Path = Path()
    """The image's file or folder. If that is not known, it is a name made from that of the export."""
    report: Report = silent

    @property
    def layout(self) -> Layout:
        return Layout(tuple(self.labels.data.shape), str(self.labels.axes))
