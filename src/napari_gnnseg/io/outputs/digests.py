"""Identifying files and arrays by their content, in a time that does not grow with their size."""

import hashlib
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from napari_gnnseg.core.arrays import numbers
from napari_gnnseg.io.arrays import array_like
from napari_gnnseg.io.formats import container, is_zarr
from napari_gnnseg.io.lazy import naming
from napari_gnnseg.io.movies import frame_paths

# An input within these limits is read whole. A larger one is known by its times of change and by a sample.
_MOST_WHOLE_BYTES, _MOST_WHOLE_FILES = 1 << 32, 1 << 16
_PIECE_BYTES, _MOST_PIECES = 1 << 15, 4096
_MOST_VALUES, _RADIUS = 1 << 24, 256
_ZARR_METADATA = (".zarray", ".zattrs", ".zgroup", "zarr.json")
# OME-Zarr keeps results inside their image, and adding one does not change that image.
_ZARR_RESULTS = ("labels", "tables")
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def digest_of_path(path: Path) -> str:
    """Return a SHA-256 digest of a file, an HDF5 dataset, a zarr store or a folder of frames."""
    file = container(path)
    digest = hashlib.sha256(path.relative_to(file).as_posix().encode())
    with naming(path):
        if not file.is_dir():
            parts = [file]
        else:
            names = sorted(_zarr_files(file)) if is_zarr(file) else [frame.name for frame in frame_paths(file)]
            digest.update(os.fsencode("\n".join(names)))
            parts = [file / name for name in names]
        stats = [part.stat() for part in parts]
        sizes = [stat.st_size for stat in stats]
        digest.update(repr(sizes).encode())
        # A batch digests an HDF5 file once for each of its datasets, so less of that is read.
        most_bytes = _MOST_WHOLE_BYTES if file == path else _MOST_PIECES * _PIECE_BYTES
        if sum(sizes) <= most_bytes and len(parts) <= _MOST_WHOLE_FILES:
            for part in parts:
                with part.open("rb") as stream:
                    digest.update(hashlib.file_digest(stream, "sha256").digest())
        else:
            digest.update(repr([stat.st_mtime_ns for stat in stats]).encode())
            for piece in _sampled_pieces(parts, sizes):
                digest.update(piece)
    return digest.hexdigest()


def _sampled_pieces(files: list[Path], sizes: list[int]) -> Iterator[bytes]:
    """Yield about 128 MiB in pieces from all over the ``files``."""
    chosen = _spread(len(files), _MOST_PIECES)
    share = min(1.0, _MOST_PIECES * _PIECE_BYTES / max(sum(sizes[number] for number in chosen), 1))
    for number in chosen:
        pieces = math.ceil(sizes[number] / _PIECE_BYTES)
        with files[number].open("rb") as stream:
            for index in _spread(pieces, math.ceil(share * pieces)):
                stream.seek(index * _PIECE_BYTES)
                yield stream.read(_PIECE_BYTES)


def digest_of_array(given: Any) -> str:
    """Return a SHA-256 digest of an array or a layer. Of a lazy one, only a window in the middle is read."""
    array = array_like(given)
    shape = tuple(array.shape)
    if isinstance(array, np.ndarray):
        sample = np.asarray(array).flat[:: array.size // _MOST_VALUES + 1]
    else:
        # Frames and planes are often stored whole, so the window lies in one plane. Channels may come last.
        plane_axes = 3 if shape[-1] <= 4 else 2
        window = [slice(side // 2, side // 2 + 1) for side in shape[:-plane_axes]]
        window += [slice(max(side // 2 - _RADIUS, 0), min(side // 2 + _RADIUS, side)) for side in shape[-plane_axes:]]
        sample = numbers(array[tuple(window)])
    return hashlib.sha256(f"{shape} {sample.dtype}".encode() + sample.tobytes()).hexdigest()


def _spread(count: int, most: int) -> list[int]:
    """Choose at most ``most`` of ``count`` indices, with uneven steps that cannot fall into step with image planes."""
    if count <= most:
        return list(range(count))
    return [int((stratum + stratum * _GOLDEN_RATIO % 1) * count / most) for stratum in range(most)]


def _zarr_files(store: Path) -> Iterator[str]:
    """Yield the relative names of a store's chunks and metadata."""
    for folder, subfolders, files in os.walk(store):
        place = Path(folder).relative_to(store)
        subfolders[:] = [name for name in subfolders if name not in _ZARR_RESULTS and not name.startswith(".")]
        prefix = place.as_posix() + "/"
        yield from (prefix + name for name in files if name in _ZARR_METADATA or not name.startswith("."))
