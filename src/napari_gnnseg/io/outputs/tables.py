"""Writing tables of measurements as CSV, and recognising our own."""

import csv
import logging
from itertools import islice
from pathlib import Path
from typing import Any

from napari_gnnseg.core.columns import foreign_columns
from napari_gnnseg.io.atomic import atomic

log = logging.getLogger(__name__)
_OF_AN_IMAGE = {"file", "objects", "unit", "input", "output", "origin"}
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n", " ")


def as_text(name: str) -> str:
    """Quote a name that begins like a formula, which a spreadsheet would otherwise run."""
    return f"'{name}" if name.startswith(_FORMULA) else name


def write_table(path: Path, table: Any) -> None:
    """Write a table as CSV. One that may have accents gets a byte order mark, without which Excel misreads them."""
    has_names = "file" in table or not "".join(map(str, table.columns)).isascii()
    with atomic(path) as partial:
        table.to_csv(partial, index=False, encoding="utf-8-sig" if has_names else "utf-8", errors="replace")


def is_own_table(path: Path) -> bool:
    """Return whether ``path`` is empty, or holds the measurements of one image and no column that someone has added."""
    if not path.is_file():
        return False
    header = header_of(path)
    return not path.stat().st_size or ("diameter" in header and set(foreign_columns(header)) <= {"origin"})


def added_columns(table: Any) -> list[str]:
    """Return those columns of a batch's table that someone else has added."""
    return [name for name in foreign_columns(list(table)) if name not in _OF_AN_IMAGE - {"unit"}]


def is_joint_table(path: Path) -> bool:
    """Return whether ``path`` is the table of a batch."""
    return path.is_file() and header_of(path)[:2] == ["file", "label"]


def counts_path(path: Path) -> Path:
    """Return the name of the table beside a batch's that has one row for each image."""
    return path.with_name(f"{path.stem}-images{path.suffix}")


def write_counts(path: Path, counts: Any) -> None:
    """Write the ``counts`` beside the batch's table at ``path``, unless that name holds someone's own work."""
    target = counts_path(path)
    header = header_of(target) if target.is_file() else []
    if target.exists() and not (header[:2] == ["file", "objects"] and set(header) <= _OF_AN_IMAGE):
        log.warning("%s is not ours or has columns of yours, so it is left as it is. Move it away.", target)
    else:
        write_table(target, counts)


def is_empty_table(path: Path) -> bool:
    """Return whether ``path`` is the table of an image with no objects."""
    return is_own_table(path) and len(_first_rows(path)) == 1


def table_origin(path: Path) -> str:
    """Return the origin of the labels that the table at ``path`` measures, or "" if it names none."""
    rows = _first_rows(path) if path.is_file() else []
    return dict(zip(*rows, strict=False)).get("origin", "") if len(rows) == 2 else ""


def check_table(path: Path, overwrite: bool) -> None:
    """Refuse to put a table in place of anything but our own table of one image."""
    if not path.exists():
        return
    if not is_own_table(path):
        kind = "holds the rows of a batch" if is_joint_table(path) else "is another kind of table"
        raise ValueError(f"cannot write {path}: it exists, and {kind}. Pass another name, or move it away.")
    if not overwrite:
        raise ValueError(f"{path} exists. Pass --overwrite to replace it.")


def header_of(path: Path) -> list[str]:
    """Return the names of a table's columns."""
    return next(iter(_first_rows(path)), [])


def _first_rows(path: Path) -> list[list[str]]:
    """Return the header and the first row, as far as there are any."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        try:
            return list(islice(csv.reader(file), 2))
        except csv.Error:
            return []
