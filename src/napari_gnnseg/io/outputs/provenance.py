"""The record of an output's origin: the inputs, the model and the options that made it. It needs no torch.

A record is a dictionary of JSON values::

    {"holds": "labels", "command": "segment", "version": "0.2.0",
     "inputs": {"image": {"name": "A1.tif", "digest": "9f2c..."}},
     "model": {"name": "nuclei", "digest": "41ab...", "default": True},
     "options": {"detail": 0.5, ...}}

In a file, it also has the ``checksum`` of the pixels that were written, and the ``parents`` of a movie's tracks.
"""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from PIL import PngImagePlugin

from napari_gnnseg.core.options import WEIGHTS, shipped_models
from napari_gnnseg.io.checksums import checksum
from napari_gnnseg.io.formats import container, format_of
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.layers import is_layer
from napari_gnnseg.io.movies import frame_paths, is_frame_folder
from napari_gnnseg.io.outputs.digests import digest_of_array, digest_of_path
from napari_gnnseg.io.registry import open_image

Record = dict[str, Any]
_COMMANDS = ("segment", "refine", "link")
_PNG_END_BYTES, _JPEG_END, _JPEG_COMMENT = 12, b"\xff\xd9", b"\xff\xfe"
_TAIL_BYTES = 1 << 16


def make_record(command: str, inputs: Mapping[str, Any], model: Record | None, options: Mapping[str, Any]) -> Record:
    """Describe a run. ``inputs`` are paths, arrays or layers by their role, and ``model`` is from `describe_model`."""
    return {
        "holds": "labels",
        "command": command,
        "version": _version(),
        "inputs": {role: _describe_input(given) for role, given in inputs.items() if given is not None},
        "model": model,
        # Through JSON, so that they equal what is read back from a file.
        "options": json.loads(json.dumps(dict(options), default=float)),
    }


def refine_inputs(masks: Any, image: Any, also: Sequence[Any]) -> dict[str, Any]:
    """Return the inputs of ``refine`` by their role in a record."""
    return {"masks": masks, "image": image} | {f"also {number}": one for number, one in enumerate(also, 1)}


def describe_model(model: Any) -> Record | None:
    """Return the name of a shipped model, a model's folder or a `Model`, and a digest of its config and weights."""
    if model is None:
        return None
    if isinstance(model, str) and model in shipped_models():
        return {"name": model, "digest": _shipped_digest(model)}
    if isinstance(model, str | os.PathLike):
        folder = Path(model).expanduser()
        if not (folder / "config.json").is_file():
            raise ValueError(
                f"model is {str(model)!r}. Pass one of {', '.join(shipped_models())}, or a folder that has config.json."
            )
        return {"name": folder.resolve().name, "digest": _folder_digest(folder)}
    digest = hashlib.sha256(json.dumps(asdict(model.config)).encode())
    for tensor in model.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return {"name": "your model", "digest": digest.hexdigest()}


def with_default_model(record: Record, name: str) -> Record:
    """Complete the record of a run that named no model, once the shipped model ``name`` has been chosen for it."""
    if record["model"] is not None or name not in shipped_models():
        return record
    return record | {"model": {"name": name, "digest": _shipped_digest(name), "default": True}}


def read_record(path: Path) -> Record | None:
    """Return the record of the labels in a file or a folder of frames, or None if it is not one that we wrote."""
    try:
        if format_of(path).write is None:
            return None
        files = _files_of(path)
        first, last = (open_image(one, ids=True).provenance for one in (files[0], files[-1]))
    except (ValueError, OSError):
        return None
    if not isinstance(first, dict) or not isinstance(last, dict):
        return None
    # Each frame has a checksum of its own, and only the first has the parents.
    first, last = ({key: one[key] for key in one if key not in ("checksum", "parents")} for one in (first, last))
    # Labels that were saved from napari may be painted by hand, so no run takes them for its own.
    made_by_a_run = first.get("holds") == "labels" and first.get("command") in _COMMANDS
    return first if made_by_a_run and first == last else None


def edit_id(path: Path) -> str | None:
    """Return a short name for the edits to recorded labels since they were written, or None if there are none."""
    changed = []
    for one in _files_of(path):
        labels = open_image(one, ids=True)
        if (present := checksum(labels)) != (labels.provenance or {}).get("checksum"):
            changed.append(f"{one.relative_to(path)} {present}")
    return hashlib.sha256(json.dumps(changed).encode()).hexdigest()[:8] if changed else None


def _files_of(path: Path) -> list[Path]:
    return frame_paths(path) if is_frame_folder(path) else [path]


def stamp_overlay(path: Path, record: Record) -> None:
    """Mark a finished PNG, JPEG or MP4 file as an overlay, by adding the ``record`` as a comment at its end."""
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


def difference(found: Record, wanted: Record) -> str | None:
    """Say how the run that made ``found`` differs from the one that is ``wanted``. Names and versions do not count."""
    if found.get("command") != wanted["command"]:
        return f"was not made by gnnseg {wanted['command']}"
    for role in found["inputs"] | wanted["inputs"]:
        old, new = found["inputs"].get(role), wanted["inputs"].get(role)
        if _digest(old) != _digest(new):
            return f"was made without {role}" if old is None else f"was made from other {role} data ({old['name']})"
    old = found["model"]
    if old is not None and old.get("default"):
        wanted = with_default_model(wanted, old["name"])
    new = wanted["model"]
    if _digest(old) != _digest(new):
        old_name, new_name = (f"the model {one['name']}" if one else "the default model" for one in (old, new))
        if old_name == new_name:
            return f"was made with other weights of {old_name}"
        return f"was made with {old_name}, not {new_name}"
    for name in found["options"] | wanted["options"]:
        old, new = found["options"].get(name), wanted["options"].get(name)
        if old != new:
            return f"was made with {name} {'unset' if old is None else old}, not {'unset' if new is None else new}"
    return None


def origin_id(record: Record) -> str:
    """Return a short name that two records share if they have the same inputs, model, options and edits."""
    edits = f"-edited-{record['edited']}" if record.get("edited") else ""
    return run_id(record) + edits


def run_id(record: Record) -> str:
    """Return the start of `origin_id`, which stays the same when the labels are edited."""
    inputs = {role: _digest(given) for role, given in record["inputs"].items()}
    options = {name: value for name, value in record["options"].items() if value is not None}
    essence = json.dumps([inputs, _digest(record["model"]), options], sort_keys=True)
    # The prefix keeps a spreadsheet from reading the digits as a number.
    return f"id-{hashlib.sha256(essence.encode()).hexdigest()[:16]}"


def _describe_input(given: Any) -> Record:
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser().absolute()
        return {"name": path.relative_to(container(path).parent).as_posix(), "digest": digest_of_path(path)}
    if isinstance(given, list | tuple) and given and all(map(is_layer, given)):
        digests = "".join(map(digest_of_array, given))
        return {"name": ", ".join(one.name for one in given), "digest": hashlib.sha256(digests.encode()).hexdigest()}
    name = given.name if is_layer(given) else "an array"
    return {"name": name, "digest": digest_of_array(given.data if isinstance(given, ImageFile) else given)}


def _digest(described: Record | None) -> str | None:
    return None if described is None else described["digest"]


def _folder_digest(folder: Path) -> str:
    files = [folder / "config.json", folder / "weights.safetensors"]
    return hashlib.sha256("".join(map(digest_of_path, files)).encode()).hexdigest()


@cache
def _shipped_digest(name: str) -> str:
    return _folder_digest(WEIGHTS / name)


@cache
def _version() -> str:
    return version("napari-gnnseg")
