"""Reading points in space and time from a table, a CSV file, an array or a napari layer."""

import csv
import gzip
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from napari_gnnseg.io.layers import is_layer, layer_axes, layer_file
from napari_gnnseg.io.lazy import naming

_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz")
_DELIMITERS = ",;\t| "
_MOST_TITLE_LINES = 50
_TIME_NAMES = ("frame", "framenumber", "frameindex", "t", "time", "timepoint", "positiont", "imagenumber", "slice")
_SPACE_NAMES = ("{}", "position{}", "pos{}", "{}position", "centroid{}", "center{}", "locationcenter{}", "{}m")
"""Column names in the order of preference, without case, punctuation and units."""


@dataclass(frozen=True)
class Points:
    """Points, one to a row, in the caller's order."""

    times: np.ndarray
    places: np.ndarray
    """The coordinates along `space`."""
    space: str
    """``"YX"`` or ``"ZYX"``."""
    table: Any = None
    """The DataFrame that they are from, with all its columns."""
    scale: tuple[float, ...] | None = None
    """Their layer's scale along `space`."""


def is_table(given: object) -> bool:
    """Return whether ``given`` is a DataFrame, or the path of a table."""
    if isinstance(given, str | PathLike):
        return str(given).lower().endswith(_SUFFIXES)
    return "pandas" in sys.modules and isinstance(given, sys.modules["pandas"].DataFrame)


def points_of(given: Any, axes: str | None = None) -> Points:
    """Check a table, or an array or a Points layer whose columns have these ``axes``."""
    if is_table(given):
        table = read_table(Path(given).expanduser()) if isinstance(given, str | PathLike) else given
        columns = _coordinate_columns(table.columns)
        if columns is None:
            raise ValueError(f"The table has the columns {[*table.columns]}. Name those of the points t, (z,) y and x.")
        values = {letter: _finite(table[name], f"column {name}") for letter, name in columns.items()}
        return _points(values, table=table)
    layer = given if is_layer(given) else None
    array = np.asarray(given if layer is None else layer.data)
    if array.shape[1] not in (3, 4):
        raise ValueError(
            f"The points have shape {array.shape}, so they are no movie. Pass the columns t, (z,) y and x."
        )
    axes = str(axes or (layer is not None and layer_axes(layer)) or ("TYX", "TZYX")[array.shape[1] - 3]).upper()
    if len(axes) != array.shape[1] or sorted(axes) not in (sorted("TYX"), sorted("TZYX")):
        raise ValueError(f"axes is {axes!r}, and the points have {array.shape[1]} columns. Pass TYX or TZYX.")
    values = {letter: _finite(column, f"column {letter}") for letter, column in zip(axes, array.T, strict=True)}
    scale = None if layer is None else tuple(layer_file(layer, axes).steps("ZYX" if "Z" in axes else "YX"))
    return _points(values, scale=scale)


def _points(values: dict[str, np.ndarray], **more: Any) -> Points:
    space = "ZYX" if "Z" in values else "YX"
    return Points(values["T"], np.column_stack([values[letter] for letter in space]), space, **more)


def _finite(column: Any, name: str) -> np.ndarray:
    try:
        values = np.asarray(column, float)
    except (ValueError, TypeError) as error:
        raise ValueError(f"The points' {name} does not hold numbers: {error}.") from None
    if values.ndim > 1:
        raise ValueError(f"The table has more than one {name}. Keep one of them.")
    if not np.isfinite(values).all():
        row = np.flatnonzero(~np.isfinite(values))[0]
        raise ValueError(f"The points' {name} is {values[row]} in row {row}, counted from 0. Drop such rows.")
    return values


def plain_name(name: object) -> str:
    """Return a column's name without its case, its punctuation and any unit in brackets."""
    return re.sub(r"[(\[].*|[^a-z0-9]", "", str(name).lower())


def _coordinate_columns(names: Iterable[Any]) -> dict[str, Any] | None:
    """Return the column for each of T, Y, X and maybe Z, or None if one is missing."""
    by_plain = {plain_name(name): name for name in reversed(list(names))}
    wishes = {"T": _TIME_NAMES} | {
        letter: tuple(one.format(letter.lower()) for one in _SPACE_NAMES) for letter in "ZYX"
    }
    found = {letter: by_plain[name] for letter, own in wishes.items() for name in own[::-1] if name in by_plain}
    # napari numbers all the axes of its points, and scikit-image those of a centroid.
    for stem, orders in (("axis", ("TYX", "TZYX")), ("centroid", ("YX", "ZYX"))):
        numbered = [by_plain[f"{stem}{number}"] for number in range(5) if f"{stem}{number}" in by_plain]
        for order in orders:
            if len(order) == len(numbered) and "X" not in found:
                found |= dict(zip(order, numbered, strict=True))
    return found if set("TYX") <= set(found) else None


def read_table(path: Path) -> Any:
    """Read a table of points as people and spreadsheets save it. Its header may come after some lines of title."""
    import pandas as pd

    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with naming(path), opener(path, "rt", encoding="utf-8-sig") as file:
        try:
            skipped, delimiter = _find_header(list(islice(file, _MOST_TITLE_LINES)))
            file.seek(0)
            lines = iter(file.readline, "")
            header = next(csv.reader(islice(lines, skipped, None), delimiter=delimiter, skipinitialspace=True))
            rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
        except UnicodeError:
            raise ValueError('it is not in UTF-8. Save it as "CSV UTF-8".') from None
        width = max(map(len, rows), default=0)
        for row in rows:
            row.extend([""] * (width - len(row)))
        table = pd.DataFrame(rows, index=range(skipped + 2, skipped + 2 + len(rows)), dtype=object)
        return _typed(_named(table, [name.strip() for name in header]), delimiter).reset_index(drop=True)


def _find_header(lines: list[str]) -> tuple[int, str]:
    """Return the index of the line that names the coordinates, and the delimiter in it."""
    for number, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            if _coordinate_columns(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])):
                return number, delimiter
    start = f"It begins with {lines[0].strip()[:80]!r}" if lines else "It is empty"
    raise ValueError(f"no line names the points' columns. {start}. Name them t, (z,) y and x.")


def _named(table: Any, header: list[str]) -> Any:
    """Name the columns, and drop those that are blank. The index of ``table`` holds the line numbers."""
    beyond = table.iloc[:, len(header) :].ne("").any(axis=1)
    if beyond.any():
        raise ValueError(f"line {beyond.idxmax()} has more values than the header has names. Correct it.")
    table = table.reindex(columns=range(len(header)), fill_value="")
    table = table[[place for place, name in enumerate(header) if name or table[place].ne("").any()]]
    names = [header[place] or f"column {place + 1}" for place in table]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"it has more than one column {twice[0]}. Keep one of them.")
    return table.set_axis(names, axis=1)


def _typed(table: Any, delimiter: str) -> Any:
    """Turn the columns of text into numbers. The coordinates must be numbers, and other columns may stay text."""
    coordinates = list((_coordinate_columns(table.columns) or {}).values())
    blank = table[table[coordinates[0]].str.strip().eq("")].map(str.strip).eq("").all(axis=1)
    table = table.drop(blank.index[blank.astype(bool)])
    # Under its header, TrackMate puts two more names for each column, and its unit.
    headings = [not any(re.search(r"\d", text) for text in row) for row in table[coordinates].head(3).to_numpy()]
    table = table.iloc[(*headings, False).index(False) :].copy()
    for name in table:
        try:
            numbers = _numbers(table[name], delimiter, needed=name in coordinates)
        except ValueError:
            if name in coordinates:
                raise
        else:
            table[name] = numbers
    return table


def _numbers(texts: Any, delimiter: str, *, needed: bool) -> Any:
    """Parse one column, which may have decimal commas. One that is not ``needed`` may have blanks, but no "007"."""
    import pandas as pd

    joined, plain = "\n".join(texts), texts
    if not needed and re.search(r"^\s*0\d", joined, re.MULTILINE):
        raise ValueError("Leading zeros would be lost.")
    if "," in joined:
        commas = texts[texts.str.contains(",")]
        may_be_thousands = delimiter != ";" and commas.str.fullmatch(r"\s*-?[1-9]\d{0,2},\d{3}\s*").all()
        if may_be_thousands or "." in joined:
            raise ValueError(
                f"in line {commas.index[0]}, {texts.name} is {commas.iloc[0]!r}, whose comma could mark decimals or "
                "thousands. Write the numbers with a decimal point and no other marks."
            )
        plain = texts.str.replace(",", ".")
    numbers = pd.to_numeric(plain, errors="coerce")
    wrong = texts[~np.isfinite(numbers.astype(float))]
    wrong = wrong if needed else wrong[wrong.str.strip().ne("")]
    if len(wrong):
        raise ValueError(
            f"in line {wrong.index[0]}, {texts.name} is {wrong.iloc[0]!r}. Enter a number, or delete the line."
        )
    return numbers
