"""One table for the objects of many files, to which any number of runs add their rows."""

import os
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from napari_gnnseg.io.atomic import reserving
from napari_gnnseg.io.outputs.tables import (
    added_columns,
    as_text,
    check_table,
    counts_path,
    header_of,
    is_joint_table,
    write_counts,
    write_table,
)
from napari_gnnseg.io.outputs.unrecorded import keep_copy

_WAIT_SECONDS = 120


class Entry(NamedTuple):
    """An input of a batch: its name, its path, the path of its labels, and the id of their record."""

    name: str
    source: Path
    labels: Path
    origin: str


class _Key(NamedTuple):
    """The columns that say whose rows these are. Rows from release 0.1 have only ``file``."""

    file: str
    input: str
    output: str
    origin: str

    def pairs(self) -> list[tuple[str, str, str]]:
        """Return each pair of input, output and origin.

        Rows that agree in a pair are of the same result, for then only one thing has moved or been redone.
        """
        return [(self.input, self.output, ""), (self.input, "", self.origin), ("", self.output, self.origin)]


class Ledger:
    """Collects the rows of a batch, and merges them into the table on disk. All other rows stay as they are."""

    def __init__(self, path: Path, *, overwrite: bool) -> None:
        self._path, self._overwrite = path, overwrite
        self._new: dict[_Key, Any] = {}
        self._redone: set[_Key] = set()
        """The keys that rows from release 0.1 have, if this batch has replaced their labels."""
        self._present = {key[1:] for key in self._read()}

    def __contains__(self, entry: Entry) -> bool:
        return self._key(entry)[1:] in self._present

    def add(self, entry: Entry, objects: Any, *, replaces_unrecorded: bool) -> None:
        """Keep the table of an image's ``objects`` for `save`. An image with none gets one row, which has no label."""
        rows = objects.astype(object).reindex(range(max(len(objects), 1)))
        self._new[self._key(entry)] = rows.assign(objects=str(objects["label"].nunique()))
        if replaces_unrecorded:
            self._redone.add(_Key(as_text(entry.name), "", "", ""))

    def save(self) -> None:
        """Merge the new rows into the table as it is now, for another run may have added to it meanwhile."""
        import pandas as pd

        if not self._new:
            if self._present and not counts_path(self._path).exists():
                self._write_counts(list(self._read().values()))
            return
        with reserving(self._path, wait=_WAIT_SECONDS):
            old = self._read()
            by_pair = {pair: key for key in old if key.origin for pair in key.pairs()}
            # If the table has moved away from both the images and the labels, only their origin is left to go by.
            moved = {(key.file, key.origin): key for key in old if key.origin and not self._has_labels(key)}
            earlier = {key: [by_pair[pair] for pair in key.pairs() if pair in by_pair] for key in self._new}
            replaced = self._redone.union(*earlier.values(), (moved.get((key.file, key.origin)) for key in self._new))
            if self._redone & old.keys():
                keep_copy(self._path)
            elif any(_has_added_values(rows) for key, rows in old.items() if key in replaced):
                keep_copy(self._path, "has columns of yours in rows that are replaced")
            parts = [rows for key, rows in old.items() if key not in replaced]
            taken = {key.file for key in old if key not in replaced}
            for key, rows in self._new.items():
                name = _free_name([*(one.file for one in earlier[key]), key.file, key.input], taken)
                taken.add(name)
                parts.append(rows.assign(**key._replace(file=name)._asdict()))
            table = pd.concat(parts)
            last = ["objects", "input", "output", "origin"]
            measured = [column for column in table if column not in ("file", *last)]
            write_table(self._path, table[["file", *measured, *last]])
            self._write_counts(parts)

    def _write_counts(self, parts: list[Any]) -> None:
        """Write one row for each image, given the rows of each."""
        import pandas as pd

        keys = [_Key(*(rows[name].iloc[0] for name in _Key._fields)) for rows in parts]
        counts = pd.DataFrame(keys)
        counts.insert(1, "objects", [(rows["label"].dropna().drop_duplicates() != "").sum() for rows in parts])
        write_counts(self._path, counts)

    def _read(self) -> dict[_Key, Any]:
        import pandas as pd

        if not is_joint_table(self._path):
            check_table(self._path, self._overwrite)
            return {}
        table = pd.read_csv(self._path, dtype=str, keep_default_na=False, encoding="utf-8-sig")
        table = table.assign(**{column: "" for column in _Key._fields if column not in table})
        return {_Key(*key): rows for key, rows in table.groupby(list(_Key._fields), sort=False)}

    def _key(self, entry: Entry) -> _Key:
        return _Key(as_text(entry.name), self._relative(entry.source), self._relative(entry.labels), entry.origin)

    def _relative(self, path: Path) -> str:
        """Return the way from the table to ``path``, which holds when a project is moved or copied."""
        try:
            way = Path(os.path.relpath(path.parent.resolve() / path.name, self._path.parent.resolve()))
        except ValueError:  # On Windows, they may be on different drives.
            way = path.absolute()
        # The slash keeps a spreadsheet from reading a folder's name as a number or a date.
        return as_text(way.as_posix() + "/" * path.is_dir()).encode(errors="replace").decode()

    def _has_labels(self, key: _Key) -> bool:
        return any((self._path.parent / name).exists() for name in (key.output, key.output.removeprefix("'")))


def count_tables(folder: Path, tables: dict[str, Path]) -> None:
    """Count the objects in a ``folder``'s ``tables``, which are listed by their inputs' names. Earlier counts stay.

    They go beside the folder, so that it holds only tables of objects, but never above the working directory.
    """
    import pandas as pd

    is_above = Path.cwd().is_relative_to(folder := folder.resolve())
    joint = (folder if is_above else folder.parent) / f"{folder.name}.csv"
    with reserving(path := counts_path(joint), wait=_WAIT_SECONDS):
        has_earlier = path.is_file() and header_of(path) == ["file", "objects"]
        earlier = dict(pd.read_csv(path, dtype=str, keep_default_na=False).to_numpy()) if has_earlier else {}
        counts = {as_text(name): str(_count_in(table)) for name, table in tables.items()}
        if earlier | counts != earlier:
            write_counts(joint, pd.DataFrame((earlier | counts).items(), columns=["file", "objects"]))


def _count_in(table: Path) -> int:
    import pandas as pd

    return pd.read_csv(table, usecols=["label"], encoding_errors="replace")["label"].nunique()


def _has_added_values(rows: Any) -> bool:
    """Return whether someone has filled in columns of their own in these ``rows``."""
    return bool(rows[added_columns(rows)].ne("").any(axis=None))


def _free_name(wishes: list[str], taken: set[str]) -> str:
    """Return the first of ``wishes`` that no other rows have, or else the last with a number."""
    numbered = (f"{wishes[-1]} ({number})" for number in count(2))
    return next(name for names in (wishes, numbered) for name in names if name not in taken)
