"""The tiles of a CZI file, which it calls subblocks, from either generation of czifile.

czifile was rewritten in 2026, and Python 3.11 gets the earlier generation.
"""

from pathlib import Path
from typing import Any, NamedTuple

import czifile
import imagecodecs
import numpy as np
from tifffile import FileHandle

_IS_EARLIER = not hasattr(czifile, "CziDirectoryEntryDV")
_RAW, _JPEG, _JPEG_XR, _ZSTD, _ZSTD_WITH_HEADER = 0, 1, 4, 5, 6


class Tile(NamedTuple):
    """A rectangle of one plane."""

    place: dict[str, int]
    """The index along each axis, by CZI's letter. Along Y and X it is the corner, in pixels of the finest level."""
    extent: tuple[int, int]
    """The height and width that it covers, in the same pixels."""
    shape: tuple[int, int, int]
    """The rows, columns and samples that are stored."""
    dtype: np.dtype
    entry: Any


def tiles_in(file: czifile.CziFile) -> list[Tile]:
    """Return the file's tiles. Where two overlap, the later one lies on top."""
    entries = sorted(file.subblock_directory, key=lambda entry: entry.mosaic_index or 0)
    return [_tile(entry) for entry in entries]


def _tile(entry: Any) -> Tile:
    letters = (entry.axes if _IS_EARLIER else entry.dims)[:-1]
    if entry.file_part:
        raise NotImplementedError("it is divided over several files. Save it as one file in ZEN.")
    if tuple(letters[-2:]) != ("Y", "X") or max(entry.shape[:-3], default=1) > 1:
        raise NotImplementedError("it is not stored plane by plane, so it may be a line scan. Export it as OME-TIFF.")
    place = dict(zip(letters, entry.start, strict=False))
    if not _IS_EARLIER:
        place["S"] = max(entry.scene_index, 0)
    return Tile(place, entry.shape[-3:-1], entry.stored_shape[-3:], np.dtype(entry.dtype).base, entry)


def read_tile(path: Path, tile: Tile) -> np.ndarray:
    """Return a tile's stored pixels, as (Y, X, 1) or as RGB. A fourth sample is dropped."""
    if _IS_EARLIER:
        pixels = _decoded(path, tile)
    else:
        with czifile.CziFile(path) as file:
            pixels = tile.entry.read_segment_data(file).data()
    return pixels.reshape(tile.shape)[..., :3]


def _decoded(path: Path, tile: Tile) -> np.ndarray:
    """Read a tile with the earlier czifile, which does not know Zstandard, in which newer files are compressed."""
    compression = tile.entry.compression
    with FileHandle(path) as handle:
        subblock = czifile.Segment(handle, tile.entry.file_position).data()
        if compression in (_RAW, _JPEG, _JPEG_XR):
            return subblock.data(resize=False)
        encoded = subblock.data(raw=True)
    if compression not in (_ZSTD, _ZSTD_WITH_HEADER):
        raise NotImplementedError(f"its compression, number {compression}, needs Python 3.12 or later.")
    header = encoded[: encoded[0]] if compression == _ZSTD_WITH_HEADER else b""
    decoded = np.frombuffer(imagecodecs.zstd_decode(encoded[len(header) :]), np.uint8)
    has_low_bytes_first = len(header) == 3 and header[2] & 1 and tile.dtype.itemsize == 2
    if has_low_bytes_first:
        decoded = decoded.reshape(2, -1).T.ravel()
    blue_first = decoded.view(tile.dtype).reshape(tile.shape)
    return blue_first if tile.shape[-1] == 1 else blue_first[..., [2, 1, 0, *range(3, tile.shape[-1])]]
