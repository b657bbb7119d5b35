"""Writing labels as a TIFF that both OME's readers and ImageJ's own opener understand.

As in Micro-Manager's files, the first page has two descriptions. The first is OME-XML, or tifffile's JSON for what OME
cannot say. The second is ImageJ's, which reads only the last.
"""

import json
import math
import re
import zlib
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from napari_gnnseg.io.formats.tiff import PROVENANCE_TAG
from napari_gnnseg.io.image_file import UNITS, ImageFile, provenance_text

_OME_TYPES = ("int8", "int16", "int32", "uint8", "uint16", "uint32", "float32", "float64")
_IMAGEJ_ORDER = "ITZC"
"""That of ImageJ's planes, from the slowest axis to the fastest."""
_LARGE_PLANE = 1 << 25
"""A lazy plane of more pixels is never held whole."""
_IMAGEJ_PLANE = 1 << 31
"""ImageJ opens no plane of so many pixels, and no tiles. So only such planes are tiled."""
_TILE, _STRIP, _PLANES = 1024, 64, 16


def write_tiff(path: Path, image: ImageFile) -> None:
    """Write the pixels with their axes, calibration and provenance. Lazy ones are read part by part."""
    data, axes = image.data, image.axes or "YX"
    dtype = np.dtype(np.uint16 if image.compact and _fits_16_bits(data) else data.dtype)
    suits_ome = axes.endswith("YX") and "I" not in axes and dtype.name in _OME_TYPES
    stack_axes = [letter for letter, size in zip(axes[:-2], data.shape, strict=False) if size > 1]
    in_order = axes.endswith("YX") and stack_axes == sorted(stack_axes, key=_IMAGEJ_ORDER.find)
    is_calibrated = image.unit in UNITS or (image.interval is not None and set((image.spacing or {}).values()) <= {1})

    # OME can say which page holds which plane, so the pages can be in the only order that ImageJ knows.
    planes = _planes_in_imagej_order(data.shape, axes) if suits_ome and not in_order else None
    if suits_ome and (is_calibrated or planes is not None):
        description = _ome_xml(image, axes, dtype, planes)
    else:
        description = json.dumps({"shape": list(data.shape), **_metadata(image, axes)})
    # Along with a second description, tifffile would take a last axis of length 1 for the samples.
    suits_imagej = (suits_ome or in_order) and data.shape[-1] > 1
    tags = [] if image.provenance is None else [(PROVENANCE_TAG, "s", 0, provenance_text(image.provenance), True)]
    resolution = [1 / step for step in image.steps("XY")]
    tifffile.imwrite(
        path,
        shape=data.shape,
        dtype=dtype,
        bigtiff=math.prod(data.shape) * dtype.itemsize >= 1 << 32,
        photometric="minisblack",
        compression="zlib",
        # The tag holds fractions of 32-bit integers.
        resolution=resolution if all(1e-9 < value < 1e9 for value in resolution) else None,
        resolutionunit="none",
        extratags=tags,
        ome=False,
        description=description.encode(),
        # This makes tifffile add a second description, which is replaced below.
        metadata={} if suits_imagej else None,
        **_pixels(data, dtype, planes),
    )
    if suits_imagej:
        with tifffile.TiffFile(path, mode="r+b") as tiff:
            second = tiff.pages.first.tags.getall("ImageDescription", [])[1]
            second.overwrite(_imagej_description(image, axes))


def _metadata(image: ImageFile, axes: str) -> dict[str, Any]:
    metadata: dict[str, Any] = {"axes": axes}
    spacing = image.spacing or {}
    if image.unit or set(spacing.values()) != {1}:
        for axis, size in spacing.items():
            metadata |= {f"PhysicalSize{axis}": float(size), f"PhysicalSize{axis}Unit": image.unit or "pixel"}
    if image.interval is not None and "T" in axes:
        metadata |= {"TimeIncrement": image.interval, "TimeIncrementUnit": "s"}
    return metadata


def _imagej_description(image: ImageFile, axes: str) -> str:
    sizes = dict.fromkeys(_IMAGEJ_ORDER, 1) | dict(zip(axes, image.data.shape, strict=True))
    shape = (sizes["I"] * sizes["T"], sizes["Z"], sizes["C"], sizes["Y"], sizes["X"])
    spacing, entries = image.spacing or {}, dict[str, Any]()
    if spacing:
        # ImageJ reads Java's escapes.
        entries["unit"] = "".join(
            c if c.isascii() and c.isprintable() else f"\\u{ord(c):04X}" for c in image.unit or "pixel"
        )
    if spacing and "Z" in axes:
        entries |= {"spacing": float(spacing["Z"])} if "Z" in spacing else {"zunit": "pixel"}
    if image.interval is not None and "T" in axes:
        entries["finterval"] = float(image.interval)
    return tifffile.imagej_description(shape, axes="TZCYX", **entries)


def _planes_in_imagej_order(shape: tuple[int, ...], axes: str) -> list[tuple[int, ...]]:
    order = [axes.index(letter) for letter in _IMAGEJ_ORDER if letter in axes]
    return sorted(np.ndindex(shape[:-2]), key=lambda plane: [plane[axis] for axis in order])


def _ome_xml(image: ImageFile, axes: str, dtype: np.dtype, planes: list[tuple[int, ...]] | None) -> str:
    """Describe the image in its own order of axes. ``planes`` has the plane on each page, if they are in another."""
    shape, xml = image.data.shape, tifffile.OmeXml()
    xml.addimage(dtype, shape, (math.prod(shape[:-2]), 1, 1, *shape[-2:], 1), **_metadata(image, axes))
    text, entries = xml.tostring(declaration=True), []
    for page, plane in enumerate(planes or ()):
        place = " ".join(f'First{letter}="{at}"' for letter, at in zip(axes, plane, strict=False))
        entries.append(f'<TiffData IFD="{page}" {place} PlaneCount="1"/>')
    return re.sub("<TiffData [^>]*/>", "".join(entries), text) if entries else text


def _pixels(data: Any, dtype: np.dtype, planes: list[tuple[int, ...]] | None) -> dict[str, Any]:
    """Return tifffile's arguments for the pixels, with the ``planes`` in their own order unless one is given."""
    if planes is None and isinstance(data, np.ndarray):
        return {"data": data.astype(dtype, copy=False)}
    area = math.prod(data.shape[-2:])
    if area >= _IMAGEJ_PLANE:
        return {"data": (tile.astype(dtype) for tile in _tiles(data, planes)), "tile": (_TILE, _TILE)}
    if area > _LARGE_PLANE:
        strips = (zlib.compress(strip.astype(dtype).tobytes()) for strip in _strips(data, planes))
        return {"data": strips, "rowsperstrip": _STRIP}
    pages = _pages(data) if planes is None else (np.asarray(data[plane]) for plane in planes)
    return {"data": (page.astype(dtype) for page in pages)}


def _fits_16_bits(data: Any) -> bool:
    if data.dtype.kind not in "iu" or data.dtype.itemsize <= 2:
        return False
    if isinstance(data, np.ndarray):
        parts = iter([data])
    else:
        parts = _tiles(data, None) if math.prod(data.shape[-2:]) > _LARGE_PLANE else _pages(data)
    return all(part.min() >= 0 and part.max() < 1 << 16 for part in parts)


def _pages(data: Any) -> Iterator[np.ndarray]:
    if len(data.shape) == 2:
        yield np.asarray(data)
        return
    count = min(max(2 * _LARGE_PLANE // math.prod(data.shape[-2:]), 1), _PLANES)
    for outer in np.ndindex(data.shape[:-3]):
        for start in range(0, data.shape[-3], count):
            yield from np.asarray(data[*outer, start : start + count])


def _strips(data: Any, planes: list[tuple[int, ...]] | None) -> Iterator[np.ndarray]:
    for plane in planes or np.ndindex(data.shape[:-2]):
        for top in range(0, data.shape[-2], _TILE):
            band = np.asarray(data[*plane, top : top + _TILE])
            yield from np.split(band, range(_STRIP, len(band), _STRIP))


def _tiles(data: Any, planes: list[tuple[int, ...]] | None) -> Iterator[np.ndarray]:
    for plane in planes or np.ndindex(data.shape[:-2]):
        for top, left in product(range(0, data.shape[-2], _TILE), range(0, data.shape[-1], _TILE)):
            yield np.asarray(data[*plane, top : top + _TILE, left : left + _TILE])
