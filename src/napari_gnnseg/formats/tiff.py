"""ImageJ, OME and plain TIFF, through tifffile."""

import logging
import math
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from napari_gnnseg.formats.image_file import (
    UNITS,
    ImageFile,
    in_one_unit,
    provenance_in,
    provenance_text,
    seconds,
    symbol_of,
)
from napari_gnnseg.formats.pictures import GREY_AND_OPACITY, picture_array
from napari_gnnseg.lazy import Stored

_OME_TYPES = ("int8", "int16", "int32", "uint8", "uint16", "uint32", "float32", "float64")
_MICROMETRES = {tifffile.RESUNIT.CENTIMETER: 1e4, tifffile.RESUNIT.MILLIMETER: 1e3, tifffile.RESUNIT.MICROMETER: 1}
_SMALL = 1 << 25
"""A file of so many values is read at once."""
_PROVENANCE_TAG = 65123
_TILE, _PLANES = 1024, 16
# Tag 270 holds the axes and the calibration.
_DAMAGE = re.compile("invalid page offset|Tag 270 .*invalid value offset|corrupted file|OME series failed to read")
Calibration = tuple[dict[str, float] | None, str | None]


@contextmanager
def _refusing_damage() -> Iterator[None]:
    """tifffile only logs that a file is cut short, and gives what it can of it."""
    thread, logger, said = threading.get_ident(), logging.getLogger("tifffile"), list[str]()

    def note(record: logging.LogRecord) -> bool:
        said.extend([record.getMessage()] if record.thread == thread else [])
        return record.thread != thread

    logger.addFilter(note)
    try:
        yield
    finally:
        logger.removeFilter(note)
    if any(map(_DAMAGE.search, said)):
        raise ValueError("it is truncated, or a file that holds a part of it is missing")


def read_tiff(path: Path, ids: bool, number: int | None = None) -> ImageFile:
    with _refusing_damage(), tifffile.TiffFile(path) as tiff:
        images = [series for series in tiff.series if not series.keyframe.is_reduced]  # Not thumbnails.
        if not images:
            raise ValueError("it holds no image, so it may be truncated")
        if number is not None:
            images = [images[number]]
        if len(images) > 1:
            raise ValueError(f"it holds {len(images)} separate images; save the one that you want by itself")
        (series,) = images
        page, axes, kinds = series.keyframe, series.axes.replace("S", "C"), tifffile.PHOTOMETRIC
        data: Any = series.asarray() if series.size <= _SMALL else _stored(path, tiff.series.index(series), series)
        plain = series.axes in ("YX", "YXS") and page.photometric != kinds.MINISBLACK
        if page.photometric == kinds.PALETTE and plain and not (tiff.is_imagej or ids):
            data = page.colormap.T[data[...]]
        elif data.shape[2:] == (2,) and series.axes == "YXS" and any(page.extrasamples):
            data, plain = data[...][..., GREY_AND_OPACITY], True
        elif page.photometric == kinds.SEPARATED and data.shape[2:] == (4,):
            data = picture_array(Image.fromarray(data[...], "CMYK"))
        # tifffile calls a plain stack of pages I or Q, which says nothing of what they are.
        named = not plain and set(axes) <= set("XYZTC") and len(set(axes)) == len(axes)
        spacing, unit, interval = _calibration(tiff, page)
        return ImageFile(
            data,
            axes if named else None,
            spacing,
            unit,
            page.tags.valueof("Orientation", 1),
            interval,
            provenance=provenance_in(page.tags.valueof(_PROVENANCE_TAG)),
        )


def _stored(path: Path, number: int, series: Any) -> Stored:
    if series.dataoffset is None:
        read = partial(_read_chunks, path.resolve(), number)
    else:
        dtype = series.dtype.newbyteorder(series.parent.byteorder)
        read = partial(_read_mapped, path.resolve(), dtype, series.dataoffset, series.shape)
    return Stored(path, series.shape, series.dtype, read)


def _read_mapped(path: Path, dtype: np.dtype, offset: int, shape: tuple[int, ...], index: Any) -> np.ndarray:
    return np.array(np.memmap(path, dtype, "r", offset, shape)[index], dtype.newbyteorder("="))


def _read_chunks(path: Path, number: int, index: Any) -> np.ndarray:
    return _chunked(path, number, path.stat().st_mtime_ns)[index]


@lru_cache(4)
def _chunked(path: Path, number: int, version: int) -> Any:
    import zarr

    return zarr.open(tifffile.imread(path, series=number, level=0, aszarr=True), mode="r")


def _calibration(tiff: tifffile.TiffFile, page: tifffile.TiffPage) -> tuple[*Calibration, float | None]:
    if tiff.is_ome:
        image = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]
        notes = (image[0] if isinstance(image, list) else image)["Pixels"]
    else:
        notes = (tiff.shaped_metadata or [{}])[0]
    if tiff.is_ome or "PhysicalSizeX" in notes:
        return *_ome_calibration(notes), seconds(notes.get("TimeIncrement"), notes.get("TimeIncrementUnit", "s"))
    notes = tiff.imagej_metadata or {}
    return *_tag_calibration(page, notes), seconds(notes.get("finterval"), notes.get("tunit", "s"))


def _tag_calibration(page: tifffile.TiffPage, imagej: dict[str, Any]) -> Calibration:
    if min(page.resolution) <= 0:
        return None, None
    sizes = {"X": 1 / page.resolution[0], "Y": 1 / page.resolution[1]}
    if "unit" in imagej:
        units = {axis: symbol_of(imagej[key]) for axis, key in (("Y", "yunit"), ("Z", "zunit")) if key in imagej}
        unit = symbol_of(imagej["unit"])
        return in_one_unit({**sizes, "Z": abs(imagej.get("spacing", 1.0)) or 1.0}, units, unit), unit
    # Dots per inch describe a print, not the specimen.
    if factor := _MICROMETRES.get(page.resolutionunit):
        return {axis: size * factor for axis, size in sizes.items()}, "µm"
    return (sizes, None) if page.resolutionunit == tifffile.RESUNIT.NONE else (None, None)


def _ome_calibration(pixels: dict[str, Any]) -> Calibration:
    sizes = {axis: size for axis in "ZYX" if (size := float(pixels.get(f"PhysicalSize{axis}", 0))) > 0}
    if not (in_plane := [axis for axis in "XY" if axis in sizes]):
        return None, None
    units = {axis: pixels.get(f"PhysicalSize{axis}Unit", "µm") for axis in sizes}
    sizes = in_one_unit(sizes, units, unit := units[in_plane[0]])
    # With one side given, the pixels are square.
    return dict.fromkeys("XY", sizes[in_plane[0]]) | sizes, unit


def write_tiff(path: Path, image: ImageFile) -> None:
    """OME-TIFF, if the image has a unit and its axes allow it."""
    data, axes, spacing = image.data, image.axes or "YX", image.spacing or {}
    metadata: dict[str, object] = {"axes": axes}
    measured = image.unit in UNITS or (image.interval is not None and set(spacing.values()) <= {1})
    ome = measured and axes.endswith("YX") and "I" not in axes and data.dtype.name in _OME_TYPES
    for axis, size in spacing.items() if image.unit or not ome else ():
        metadata |= {f"PhysicalSize{axis}": float(size), f"PhysicalSize{axis}Unit": image.unit}
    if image.interval is not None and "T" in axes:
        metadata |= {"TimeIncrement": image.interval, "TimeIncrementUnit": "s"}
    resolution = [1 / spacing.get(axis, 1) for axis in "XY"]
    data = np.asarray(data) if data.shape[-1] == 1 else data  # tifffile takes such an axis for the samples.
    lazy = not isinstance(data, np.ndarray)
    tiled = lazy and math.prod(data.shape[-2:]) > _SMALL
    tifffile.imwrite(
        path,
        _tiles(data) if tiled else _pages(data) if lazy else data,
        shape=data.shape,
        dtype=data.dtype,
        tile=(_TILE, _TILE) if tiled else None,
        bigtiff=math.prod(data.shape) * data.dtype.itemsize >= 1 << 32,
        photometric="minisblack",
        compression="zlib",
        ome=ome,
        metadata=metadata,
        # The tag holds fractions of 32-bit integers.
        resolution=resolution if all(1e-9 < value < 1e9 for value in resolution) else None,
        resolutionunit="none",
        extratags=[]
        if image.provenance is None
        else [(_PROVENANCE_TAG, "s", 0, provenance_text(image.provenance), True)],
    )


def _pages(data: Any) -> Iterator[np.ndarray]:
    if len(data.shape) == 2:
        yield np.asarray(data)
        return
    count = min(max(2 * _SMALL // math.prod(data.shape[-2:]), 1), _PLANES)
    for outer in np.ndindex(data.shape[:-3]):
        for start in range(0, data.shape[-3], count):
            yield from np.asarray(data[*outer, start : start + count])


def _tiles(data: Any) -> Iterator[np.ndarray]:
    for *page, row, column in np.ndindex(*data.shape[:-2], *(math.ceil(side / _TILE) for side in data.shape[-2:])):
        yield np.asarray(data[*page, *(slice(at * _TILE, (at + 1) * _TILE) for at in (row, column))])
