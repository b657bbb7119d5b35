"""`Exported`, from which every export format is written."""

from dataclasses import dataclass
from typing import Any

from napari_gnnseg.core.tracked import Parents
from napari_gnnseg.io.image_file import ImageFile


@dataclass(frozen=True)
class Exported:
    """Objects or points, and their tracks."""

    objects: Any
    """A DataFrame with a row for each object in each frame, and with the column names of `measure`."""
    table: Any
    """The same rows as their owner knows them. For a table of points, they have all its columns."""
    parents: Parents
    """Each daughter has one mother, who is last seen before her."""
    labels: ImageFile
    """The labels, which may be lazy, and their calibration. For points, its ``data`` is None."""
