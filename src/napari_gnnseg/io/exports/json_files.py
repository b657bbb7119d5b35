"""Writing a JSON object whose long list never has to be in memory, and recognising such a file."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from napari_gnnseg.io.exports.exported import MARK

_OPENING = json.dumps({"generator": MARK})[:-1]
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


def write_json(path: Path, members: Mapping[str, Any], name: str, items: Iterable[Any]) -> None:
    """Write the ``members``, and then the list of ``items`` under ``name``, one to a line."""
    with path.open("w", encoding="ascii") as file:
        file.write(f"{_OPENING},{_encode(members)[1:-1]},{_encode(name)}:[")
        for number, item in enumerate(items):
            file.write(("," if number else "") + "\n" + _encode(item))
        file.write("\n]}\n")


def is_own_json(path: Path) -> bool:
    """Return whether `write_json` wrote ``path``."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_OPENING)) == _OPENING.encode()
