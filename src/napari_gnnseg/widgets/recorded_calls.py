"""Writing a run down as a line of Python, or as a command."""

import glob
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from napari_gnnseg.core.boxes import Box


class Code(str):
    """Python that is written as it is, where other strings are quoted."""

    def __repr__(self) -> str:
        return str.__str__(self)


def layer_code(name: str) -> Code:
    """Return the code that gives the layer of this name in napari's console."""
    return Code(f"viewer.layers[{name!r}]")


def box_code(box: Box | None) -> str:
    """Return the index that takes ``box`` out of an array, or nothing for the whole."""
    return f"[{', '.join(f'{span.start}:{span.stop}' for span in box)}]" if box else ""


def python_call(function: str, *arguments: Any, **options: Any) -> Code:
    """Return the code of a call, without the options that are None."""
    named = (f"{name}={value!r}" for name, value in options.items() if value is not None)
    return Code(f"{function}({', '.join([*map(repr, arguments), *named])})")


def folder_arguments(folder: Path, suffix: str, out: Path, options: Mapping[str, Any]) -> list[str]:
    """Return the arguments with which ``gnnseg`` segments the files in ``folder`` that end in ``suffix``."""
    words = ["segment", str(Path(glob.escape(str(folder)), f"*{glob.escape(suffix)}")), "-o", str(out)]
    for name, value in options.items():
        if value is not None:
            words += [f"--{name}", *map(str, value if isinstance(value, list) else [value])]
    return words


def folder_command(example: Path | None, options: Mapping[str, Any]) -> str:
    """Return the command that segments all files like ``example`` in its folder, into "labels" there."""
    folder, suffix = (Path("images"), ".tif") if example is None else (example.absolute().parent, example.suffix)
    words = ["gnnseg", *folder_arguments(folder, suffix, folder / "labels", options)]
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
