"""Adding a record to the end of a finished PNG, JPEG or MP4 file, in a place that each format keeps for comments."""

import json
import os
import re
from pathlib import Path

from PIL import PngImagePlugin

from napari_gnnseg.io.outputs.provenance import Record

_PNG_END_BYTES, _JPEG_END, _JPEG_COMMENT = 12, b"\xff\xd9", b"\xff\xfe"
_TAIL_BYTES = 1 << 16


def stamp_overlay(path: Path, record: Record) -> None:
    """Mark a picture or a video as an overlay of the labels that have this ``record``."""
    text = b"gnnseg-overlay\0" + json.dumps(record | {"holds": "overlay"}).encode() + b"\n"
    with path.open("r+b") as file:
        if path.suffix.lower() == ".png":
            file.seek(-_PNG_END_BYTES, os.SEEK_END)
            PngImagePlugin.putchunk(file, b"tEXt", text)
            PngImagePlugin.putchunk(file, b"IEND")
        elif path.suffix.lower() == ".mp4":
            file.seek(0, os.SEEK_END)
            file.write((len(text) + 8).to_bytes(4) + b"free" + text)
        else:
            file.seek(-len(_JPEG_END), os.SEEK_END)
            file.write(_JPEG_COMMENT + (len(text) + 2).to_bytes(2) + text + _JPEG_END)


def overlay_record(path: Path) -> Record | None:
    """Return what `stamp_overlay` has written, or None for any other file."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
        found = re.search(rb"gnnseg-overlay\0(\{.*\})\n", file.read())
    return None if found is None else json.loads(found[1])
