"""The container of a saved graph: a zip file with one JSON tree, and the tree's arrays compressed one by one.

In ``graph.json`` an array stands as ``{"dtype": ..., "shape": ..., "at": [start, stop]}``. Its bytes, in little-endian
C order and compressed by zlib, are that span of ``arrays.bin``. Nothing in the file is ever run.
"""

import json
import math
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from napari_gnnseg.core.memory import machine_memory
from napari_gnnseg.io.atomic import atomic, writing

FORMAT, VERSION = "napari-gnnseg graph", 1
SUFFIX = ".gnnseg"
_DTYPES = ("bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "float16", "float32", "float64")
# zlib cannot shrink data by more than this factor.
_MOST_RATIO = 1040


class NewerFormat(ValueError):
    """The file was written by a later release."""


class Blob:
    """A compressed array."""

    def __init__(self, array: np.ndarray) -> None:
        self.dtype, self.shape = array.dtype.name, array.shape
        self.data = zlib.compress(array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes(), 1)


class Packer:
    """Replaces the arrays of a tree with blobs. Arrays that were in the last tree too are not compressed again."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[np.ndarray, Blob]] = {}

    def __call__(self, tree: Any) -> Any:
        known, seen = self._known, {}

        def packed(item: Any) -> Any:
            if isinstance(item, np.ndarray):
                seen[id(item)] = known.get(id(item)) or (item, Blob(item))
                return seen[id(item)][1]
            if isinstance(item, dict):
                return {key: packed(value) for key, value in item.items()}
            return list(map(packed, item)) if isinstance(item, list | tuple) else item

        found, self._known = packed(tree), seen
        return found


def write_archive(path: Path, tree: dict[str, Any]) -> None:
    """Write a packed ``tree``, whole or not at all."""
    _check_replaceable(path)
    blobs, size = [], 0

    def reference(blob: Blob) -> dict[str, Any]:
        nonlocal size
        blobs.append(blob.data)
        return {"dtype": blob.dtype, "shape": blob.shape, "at": [size, size := size + len(blob.data)]}

    text = json.dumps({"format": FORMAT, "version": VERSION, **tree}, default=reference)
    with atomic(path) as partial, zipfile.ZipFile(partial, "w") as file:
        file.writestr("graph.json", text)
        with file.open("arrays.bin", "w", force_zip64=True) as stream:
            stream.writelines(blobs)


def _check_replaceable(path: Path) -> None:
    """Refuse to write over anything but a saved graph, which may be damaged."""
    with writing(path):
        if path.is_dir() or (path.exists() and path.suffix.lower() != SUFFIX and not _starts_as_archive(path)):
            raise ValueError(f"{path} exists, and is not a saved graph. Pass another name, such as work{SUFFIX}.")


def _starts_as_archive(path: Path) -> bool:
    with path.open("rb") as stream:
        start = stream.read(64)
    return not start or (start.startswith(b"PK") and b"graph.json" in start)


def read_archive(path: Path) -> dict[str, Any]:
    """Return the tree of a file, with its arrays."""
    with zipfile.ZipFile(path) as file:
        if any(member.compress_type != zipfile.ZIP_STORED for member in file.infolist()):
            raise ValueError("it was zipped again")
        text = file.read("graph.json")
        header = json.loads(text)
        if header["format"] != FORMAT:
            raise ValueError("it is of another format")
        if header["version"] > VERSION:
            raise NewerFormat(f"it has version {header['version']:d} of the format, and this release reads {VERSION}")
        data = memoryview(file.read("arrays.bin"))
    room = min(machine_memory(), _MOST_RATIO * len(data))

    def unpacked(item: dict[str, Any]) -> Any:
        nonlocal room
        if item.keys() != {"dtype", "shape", "at"}:
            return item
        dtype, shape = np.dtype(_DTYPES[_DTYPES.index(item["dtype"])]), Expect.numbers(item["shape"])
        size = math.prod(shape) * dtype.itemsize
        if (room := room - size) < 0:
            raise ValueError("its arrays are too large")
        decoder = zlib.decompressobj()
        found = decoder.decompress(data[slice(*item["at"])], size + 1)
        if not decoder.eof:
            raise ValueError("an array has the wrong size")
        return np.frombuffer(found, dtype.newbyteorder("<")).astype(dtype).reshape(shape)

    return json.loads(text, object_hook=unpacked)


class Expect(NamedTuple):
    """What an array of a file must be like. The compiled loops that read it check no bounds."""

    kinds: str
    shape: Sequence[int | None]
    """None stands for any size."""
    low: float = -np.inf
    high: float = np.inf

    def of(self, array: Any) -> np.ndarray:
        """Return ``array``, or raise if it is not as expected."""
        fits = isinstance(array, np.ndarray) and array.dtype.kind in self.kinds and array.ndim == len(self.shape)
        if not fits or any(wanted not in (None, size) for wanted, size in zip(self.shape, array.shape, strict=True)):
            raise ValueError("an array has the wrong type or shape")
        if array.size and not (np.isfinite(array.min()) and np.isfinite(array.max())):
            raise ValueError("an array has values that are not finite")
        if array.size and not self.low <= array.min().item() <= array.max().item() <= self.high:
            raise ValueError("an array has values out of range")
        return array

    def or_none(self, array: Any) -> np.ndarray | None:
        return None if array is None else self.of(array)

    @staticmethod
    def numbers(items: Any, low: int = 0, high: int = 1 << 32) -> tuple[int, ...]:
        """Return a list of whole numbers from ``low`` to below ``high``, or raise."""
        if not all(type(item) is int and low <= item < high for item in items):
            raise ValueError("a number is out of range")
        return tuple(items)
