"""Writing a run down as a line of Python, or as a command."""

import glob
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any


class Code(str):
    """Python that is written as it is, where other strings are quoted."""

    def __repr__(self) -> str:
        return str.__str__(self)


def layer_code(name: str) -> Code:
    return Code(f"viewer.layers[{name!r}]")


def python_call(function: str, *arguments: Any, **options: Any) -> Code:
    """Options that are None are left out."""
    named = (f"{name}={value!r}" for name, value in options.items() if value is not None)
    return Code(f"{function}({', '.join([*map(repr, arguments), *named])})")


def folder_command(example: Path | None, options: Mapping[str, Any]) -> str:
    """The command that segments every file like ``example`` in its folder, into the folder "labels" there."""
    folder, suffix = (Path("images"), ".tif") if example is None else (example.absolute().parent, example.suffix)
    words = [
        "gnnseg",
        "segment",
        str(Path(glob.escape(str(folder)), f"*{glob.escape(suffix)}")),
        "-o",
        str(folder / "labels"),
    ]
    for name, value in options.items():
        if value is not None:
            words += [f"--{name}", *map(str, value if isinstance(value, list) else [value])]
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
