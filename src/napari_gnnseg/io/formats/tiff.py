"""Reading ImageJ, OME, vendors' and plain TIFF, through tifffile."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, RESUNIT, TiffFile, TiffPage, TiffPageSeries, imread

from napari_gnnseg.io.formats.colours import GREY_AND_OPACITY, from_cmyk, from_lab, from_palette, from_ycbcr
from napari_gnnseg.io.formats.tiff_calibration import calibration_of
from napari_gnnseg.io.formats.tiff_channels import channel_names_of
from napari_gnnseg.io.formats.tiff_series import Parts, choose, images_in
from napari_gnnseg.io.image_file import ImageFile, provenance_in
from napari_gnnseg.io.lazy import Frames, Stored

PROVENANCE_TAG = 65123
"""One of the numbers that TIFF leaves free for private use."""
_SMALL = 1 << 25
"""A file of so many values is read at once."""
# Tag 270 holds the axes and the calibration.
_DAMAGE = re.compile("invalid page offset|Tag 270 .*invalid value offset|corrupted file|OME series failed to read")
_JPEG = (
    COMPRESSION.JPEG,
    COMPRESSION.OJPEG,
    COMPRESSION.ALT_JPEG,
    COMPRESSION.JPEG_LOSSY,
    COMPRESSION.APERIO_JP2000_YCBC,
)
"""Their decoders give RGB."""
_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)


@contextmanager
def _refusing_damage() -> Iterator[None]:
    """Raise if tifffile logs that the file is truncated, for by itself it would return what it can of it."""
    thread, logger, messages = threading.get_ident(), logging.getLogger("tifffile"), list[str]()

    def capture(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            messages.append(record.getMessage())
        return record.thread != thread

    logger.addFilter(capture)
    try:
        yield
    finally:
        logger.removeFilter(capture)
    if any(map(_DAMAGE.search, messages)):
        raise ValueError("it is truncated, or a file that holds a part of it is missing")


def read_tiff(path: Path, ids: bool, number: int | None) -> ImageFile:
    """Read the file's image, or the one with this ``number``. With ``ids``, a palette's indices are kept."""
    with _refusing_damage(), TiffFile(path) as tiff:
        parts = choose(images_in(tiff), number)
        series, page = parts[0], parts[0].keyframe
        stored, axes = _pixels(path, parts)
        # In a microscope's file a palette only says how to show the values.
        keeps_indices = ids or series.kind in ("imagej", "ome", "lsm", "stk")
        data, axes, is_colour = _in_colour(stored, axes, page, keeps_indices)
        is_picture = axes in ("YX", "YXS") and (is_colour or page.photometric != PHOTOMETRIC.MINISBLACK)
        letters = axes.replace("S", "C")
        # tifffile calls a plain stack of pages I or Q, which says nothing of what they are.
        is_named = not is_picture and set(letters) <= set("XYZTC") and len(set(letters)) == len(letters)
        levels = (
            range(1, len(series.levels)) if data is stored and len(parts) == 1 and data.shape == series.shape else ()
        )
        return replace(
            calibration_of(tiff, series),
            data=data,
            axes=letters if is_named else None,
            orientation=int(page.tags.valueof("Orientation", 1)),
            coarser=tuple(_stored(path, series, level) for level in levels),
            opacity=is_colour,
            channel_names=channel_names_of(tiff, series),
            provenance=provenance_in(page.tags.valueof(PROVENANCE_TAG)),
        )


def list_images(path: Path) -> list[tuple[str, Path, int | None]]:
    """Return the name, path and series of each image in the file."""
    with _refusing_damage(), TiffFile(path) as tiff:
        return [(parts[0].name or f"series {number}", path, number) for number, parts in enumerate(images_in(tiff))]


def tiff_orientation(path: Path) -> int:
    """Return the EXIF orientation of the first page, without reading its pixels."""
    with TiffFile(path) as tiff:
        return int(tiff.pages.first.tags.valueof("Orientation", 1))


def pixel_proportions(path: Path, shape: tuple[int, ...]) -> list[float]:
    """Return the step along each axis of the first series in pixel widths, or all 1 if it has another ``shape``."""
    with TiffFile(path) as tiff:
        series = tiff.series[0]
        sizes = calibration_of(tiff, series).spacing
        if sizes is None or series.shape != shape:
            return [1.0] * len(shape)
        return [sizes.get(letter, sizes["X"]) / sizes["X"] for letter in series.axes]


def is_labels(path: Path, image: ImageFile) -> bool:
    """Return whether the file has the marks of calibrated labels from release 0.1, which have no provenance.

    They are compressed, and give their pixel size both in OME's terms and in resolution tags that have no unit.
    """
    with TiffFile(path) as tiff:
        page = tiff.pages.first
        size = re.search(r'PhysicalSizeX"?[=:] ?"?([\d.e+-]+)', page.description)
        by_tifffile = page.software == "tifffile.py" and page.compression == COMPRESSION.ADOBE_DEFLATE
        if size is None or not by_tifffile or page.resolutionunit != RESUNIT.NONE or page.resolution == (1, 1):
            return False
        return "C" not in (image.axes or "") and bool(np.isclose(float(size[1]) * page.resolution[0], 1))


def _pixels(path: Path, parts: Parts) -> tuple[Any, str]:
    """Return the stored values, which are lazy if they are many, and tifffile's letters for their axes."""
    series = parts[0]
    if _has_subsampled_chroma(series.keyframe):
        return _decoded_by_libtiff(path, parts)
    if len(parts) == 1:
        return series.asarray() if series.size <= _SMALL else _stored(path, series, 0), series.axes
    shape = (len(parts), *series.get_shape(squeeze=True))
    axes = "Q" + series.get_axes(squeeze=True)
    if len(parts) * series.size <= _SMALL:
        return np.stack([part.asarray() for part in parts]).reshape(shape), axes
    return Frames(shape, series.dtype, partial(_read_appended, path.resolve(), shape[1:])), axes


def _has_subsampled_chroma(page: TiffPage) -> bool:
    is_ycbcr = page.photometric == PHOTOMETRIC.YCBCR and page.compression not in _JPEG
    return is_ycbcr and page.subsampling not in (None, (1, 1))


def _decoded_by_libtiff(path: Path, parts: Parts) -> tuple[np.ndarray, str]:
    """Return the pages as RGB through libtiff, because tifffile decodes subsampled chroma only in JPEG."""
    encoded, pages = path.read_bytes(), [page for part in parts for page in part.pages if page is not None]
    frames = [imagecodecs.tiff_decode(encoded, index=page.index, asrgb=True)[..., :3] for page in pages]
    return (frames[0], "YXS") if len(frames) == 1 else (np.stack(frames), "QYXS")


def _in_colour(data: Any, axes: str, page: TiffPage, keeps_indices: bool) -> tuple[Any, str, bool]:
    """Return the values as channels, grey or RGB(A); their axes; and whether they are RGB(A)."""
    kind, count = page.photometric, page.samplesperpixel
    if kind == PHOTOMETRIC.PALETTE and axes == "YX" and not keeps_indices and page.colormap is not None:
        # Some writers store 8-bit colours where TIFF asks for 16.
        palette = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        data = from_palette(np.asarray(data), palette.astype(np.uint8))
        return (data, "YX", False) if data.ndim == 2 else (data, "YXS", True)
    if "S" not in axes:
        return data, axes, False
    if kind == PHOTOMETRIC.RGB or (kind == PHOTOMETRIC.YCBCR and page.compression in _JPEG):
        return data, axes, count == 3 or (count == 4 and _fourth_is_opacity(data, axes, page))
    if _has_subsampled_chroma(page):
        return data, axes, True

    def samples() -> np.ndarray:
        return np.moveaxis(np.asarray(data), axes.index("S"), -1)

    if count == 2 and axes in ("YXS", "SYX") and any(extra in _ALPHA for extra in page.extrasamples):
        colours = samples()[..., GREY_AND_OPACITY]
    elif kind == PHOTOMETRIC.SEPARATED and count == 4:
        colours = from_cmyk(samples())
    elif kind == PHOTOMETRIC.YCBCR and count == 3:
        top = np.iinfo(data.dtype).max
        luma = _fractions(page, "YCbCrCoefficients", [0.299, 0.587, 0.114])
        reference = _fractions(page, "ReferenceBlackWhite", [0, top, *[(top + 1) / 2, top] * 2])
        colours = from_ycbcr(samples(), luma, reference)
    elif kind in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB) and count in (3, 4):
        lab = samples()
        rgb = from_lab(lab[..., :3], signed=kind == PHOTOMETRIC.CIELAB)
        colours = np.concatenate([rgb, lab[..., 3:].astype(rgb.dtype)], axis=-1)
    else:
        return data, axes, False
    return colours, axes.replace("S", "") + "S", True


def _fourth_is_opacity(data: Any, axes: str, page: TiffPage) -> bool:
    """Return whether a fourth sample is opacity and not a stain.

    tifffile marks any array of four planes as RGBA, so the values must also look like opacity.
    """
    if not any(extra in _ALPHA for extra in page.extrasamples):
        return False
    if axes.endswith("S"):
        return True
    index = tuple(3 if letter == "S" else slice(None, None, 4) if letter in "YX" else 0 for letter in axes)
    fourth = np.asarray(data[index])
    opaque = np.mean(fourth == (np.iinfo(fourth.dtype).max if fourth.dtype.kind in "iu" else 1))
    return bool(opaque > 0.05 and opaque + np.mean(fourth == 0) > 0.5)


def _fractions(page: TiffPage, tag: str, default: list[float]) -> np.ndarray:
    pairs = page.tags.valueof(tag)
    return np.array(default) if pairs is None else np.divide(pairs[::2], pairs[1::2])


def _stored(path: Path, series: TiffPageSeries, level: int) -> Stored:
    """Return one level of a series as a lazy array, which is memory-mapped if it is stored uncompressed."""
    tiff, own = series.parent, series.levels[level]
    assert tiff is not None
    if own.dataoffset is None:
        read = partial(_read_chunks, path.resolve(), tiff.series.index(series), level)
    else:
        read = partial(_read_mapped, path.resolve(), own.dtype.newbyteorder(tiff.byteorder), own.dataoffset, own.shape)
    return Stored(path, own.shape, own.dtype, read)


def _read_appended(path: Path, shape: tuple[int, ...], start: int) -> Iterator[np.ndarray]:
    """Yield the frames from ``start`` on. The file is closed between them, because the next may never be asked for."""
    with TiffFile(path) as tiff:
        for part in images_in(tiff)[0][start:]:
            tiff.filehandle.open()
            frame = part.asarray().reshape(shape)
            tiff.filehandle.close()
            yield frame


def _read_mapped(path: Path, dtype: np.dtype, offset: int, shape: tuple[int, ...], index: Any) -> np.ndarray:
    return np.array(np.memmap(path, dtype, "r", offset, shape)[index], dtype.newbyteorder("="))


def _read_chunks(path: Path, number: int, level: int, index: Any) -> np.ndarray:
    """Return a part of a compressed level. The file is closed afterwards, as Windows cannot replace an open one."""
    status = path.stat()
    array = _chunked(path, number, level, (status.st_mtime_ns, status.st_size))
    try:
        return array[index]
    finally:
        array.store.close()  # The next read opens the file again, even one that another thread has begun.


@lru_cache(16)
def _chunked(path: Path, number: int, level: int, version: tuple[int, int]) -> Any:
    """Open a level as a zarr array. ``version`` changes with the file, which keeps the cache fresh."""
    import zarr

    return zarr.open(imread(path, series=number, level=level, aszarr=True), mode="r")
