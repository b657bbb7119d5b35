"""Tables as CSV."""

from codecs import BOM_UTF8
from pathlib import Path
from typing import Any

from napari_gnnseg.atomic import atomic

_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n", " ")


def as_text(name: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return f"'{name}" if name.startswith(_FORMULA) else name


def write_table(path: Path, table: Any) -> None:
    """A table with names has a byte order mark, without which Excel misreads their accents."""
    with atomic(path) as partial:
        table.to_csv(partial, index=False, encoding="utf-8-sig" if "file" in table else "utf-8", errors="replace")


class Ledger:
    """One table for many files. The rows of the other files stay as they are."""

    def __init__(self, path: Path, *, overwrite: bool) -> None:
        import pandas as pd

        self._path, self._parts, self._changed = path, [], False
        if path.exists() and path.read_bytes().removeprefix(BOM_UTF8).startswith(b"file,label,"):
            self._parts = [pd.read_csv(path, dtype=str, keep_default_na=False, encoding="utf-8-sig")]
        elif path.exists() and not overwrite:
            raise ValueError(f"{path} exists, and is another kind of table. Pass --overwrite to replace it.")
        self._names = {name for part in self._parts for name in part["file"]}

    def __contains__(self, name: str) -> bool:
        return as_text(name) in self._names

    def add(self, name: str, table: Any) -> None:
        self._parts = [part[part["file"] != as_text(name)] for part in self._parts] if name in self else self._parts
        table.insert(0, "file", as_text(name))
        self._parts.append(table.astype(object))
        self._changed = True

    def save(self) -> None:
        import pandas as pd

        if self._changed:
            write_table(self._path, pd.concat(self._parts))
