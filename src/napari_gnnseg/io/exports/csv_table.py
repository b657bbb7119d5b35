"""A CSV table with a row for each object in each frame."""

from pathlib import Path
from typing import Any

from napari_gnnseg.io.exports.exported import Exported
from napari_gnnseg.io.outputs.tables import as_text, header_of, is_own_table, write_table


def write(path: Path, exported: Exported) -> None:
    """Write the table. Any text in it stays text in a spreadsheet."""
    table = exported.table.rename(columns=_quoted)
    texts = table.select_dtypes(exclude="number").columns
    table[texts] = table[texts].map(_quoted)
    write_table(path, table)


def is_own(path: Path) -> bool:
    """Return whether ``path`` holds our measurements, or points that end with the columns that linking adds."""
    return is_own_table(path) or (path.is_file() and "track" in header_of(path) and header_of(path)[-1] == "parent")


def _quoted(value: Any) -> Any:
    return as_text(value) if isinstance(value, str) else value
