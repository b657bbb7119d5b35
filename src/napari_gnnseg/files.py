"""Reading images and writing results."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image, UnidentifiedImageError

from napari_gnnseg.atomic import atomic
from napari_gnnseg.axes import SPATIAL
from napari_gnnseg.options import MAX_TOTAL

TIFF_SUFFIXES = (".tif", ".tiff")
LABEL_SUFFIXES = (*TIFF_SUFFIXES, ".png")
_PICTURE_FORMATS = ("PNG", "JPEG", "BMP", "WEBP")
_GREY_AND_OPACITY = [0, 0, 0, 1]
_OME_TYPES = ("int8", "int16", "int32", "uint8", "uint16", "uint32", "float32", "float64")
_METRES = {"m": 1, "cm": 1e-2, "mm": 1e-3, "µm": 1e-6, "nm": 1e-9, "Å": 1e-10, "pm": 1e-12}
_MICROMETRES = {
    tifffile.RESUNIT.CENTIMETER: 1e4,
    tifffile.RESUNIT.MILLIMETER: 1e3,
    tifffile.RESUNIT.MICROMETER: 1,
}


@dataclass(frozen=True)
class ImageFile:
    """A file's pixels in their stored order, and what it says about them."""

    data: Any
    """An array, or the `Frames` of a movie."""
    axes: str | None = None
    """None if the file does not say, or if it is a plain grey, RGB or RGBA picture."""
    spacing: dict[str, float] | None = None
    """By axis letter."""
    unit: str | None = None
    orientation: int = 1
    """The EXIF code by which a camera says how to turn the picture upright."""


def read_image(path: Path, *, ids: bool = False) -> ImageFile:
    """Read a TIFF, PNG, JPEG, BMP or WebP file. With ``ids``, a palette's indices are kept in place of its colours."""
    try:
        return (_read_tiff if path.suffix.lower() in TIFF_SUFFIXES else _read_picture)(path, ids)
    except UnidentifiedImageError:
        raise ValueError(
            f"cannot read {path}: it is not a PNG, JPEG, BMP or WebP image, and a TIFF's name must end in .tif"
        ) from None
    except Exception as error:  # Each decoder has its own kinds of error for a damaged file.
        raise ValueError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def picture_array(picture: Image.Image) -> np.ndarray:
    """A Pillow image as grey, RGB or RGBA."""
    direct = picture.mode in ("1", "L", "F", "RGB", "RGBA") or picture.mode.startswith("I")
    return np.asarray(picture if direct else picture.convert("RGBA"))


def _read_picture(path: Path, ids: bool) -> ImageFile:
    with Image.open(path, formats=_PICTURE_FORMATS) as picture:
        # A phone's JPEG may have a preview or a depth map as a second frame.
        if getattr(picture, "is_animated", False) and picture.format != "MPO":
            raise ValueError("it is an animation; save one frame of it")
        picture.load()
        if ids:
            data = np.asarray(picture)
        elif picture.format == "PNG":  # Pillow would keep only 8 bits of 16-bit colour.
            data = imagecodecs.png_decode(path.read_bytes())
        else:
            data = picture_array(picture)
        if data.shape[2:] == (2,):
            data = data[..., _GREY_AND_OPACITY]
        return ImageFile(data, orientation=picture.getexif().get(ExifTags.Base.Orientation, 1))


def _read_tiff(path: Path, ids: bool) -> ImageFile:
    with tifffile.TiffFile(path) as tiff:
        images = [series for series in tiff.series if not series.keyframe.is_reduced]  # Not thumbnails.
        if not images:
            raise ValueError("it holds no image, so it may be truncated")
        if len(images) > 1:
            raise ValueError(f"it holds {len(images)} separate images; save the one that you want by itself")
        (series,) = images
        page, axes = series.keyframe, series.axes.replace("S", "C")
        pixels = int(np.prod([size for size, letter in zip(series.shape, axes, strict=True) if letter != "C"]))
        if pixels > MAX_TOTAL:
            raise ValueError(f"it has {pixels:,} pixels, and the limit is {MAX_TOTAL:,}")
        data = series.asarray()
        plain = series.axes in ("YX", "YXS") and page.photometric != tifffile.PHOTOMETRIC.MINISBLACK
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and plain and not (tiff.is_imagej or ids):
            data = page.colormap.T[data]
        elif data.shape[2:] == (2,) and series.axes == "YXS" and any(page.extrasamples):
            data, plain = data[..., _GREY_AND_OPACITY], True
        elif page.photometric == tifffile.PHOTOMETRIC.SEPARATED and data.shape[2:] == (4,):
            data = picture_array(Image.fromarray(data, "CMYK"))
        # tifffile calls a plain stack of pages I or Q, which says nothing of what they are.
        named = not plain and set(axes) <= set("XYZTC") and len(set(axes)) == len(axes)
        spacing, unit = _calibration(tiff, page)
        return ImageFile(data, axes if named else None, spacing, unit, page.tags.valueof("Orientation", 1))


def _calibration(tiff: tifffile.TiffFile, page: tifffile.TiffPage) -> tuple[dict[str, float] | None, str | None]:
    if tiff.is_ome:
        image = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]
        return _ome_calibration((image[0] if isinstance(image, list) else image)["Pixels"])
    if min(page.resolution) <= 0:
        return None, None
    sizes = {"X": 1 / page.resolution[0], "Y": 1 / page.resolution[1]}
    if tiff.is_imagej and "unit" in (notes := tiff.imagej_metadata):
        unit = "µm" if notes["unit"] in ("micron", "microns", "um", "\\u00B5m") else notes["unit"]
        return {**sizes, "Z": notes.get("spacing", 1.0)}, unit
    # Dots per inch describe a print, not the specimen.
    if factor := _MICROMETRES.get(page.resolutionunit):
        return {axis: size * factor for axis, size in sizes.items()}, "µm"
    return (sizes, None) if page.resolutionunit == tifffile.RESUNIT.NONE else (None, None)


def _ome_calibration(pixels: dict[str, Any]) -> tuple[dict[str, float] | None, str | None]:
    """Each axis has a unit of its own there."""
    sizes = {axis: size for axis in SPATIAL if (size := float(pixels.get(f"PhysicalSize{axis}", 0))) > 0}
    if not (in_plane := [axis for axis in "XY" if axis in sizes]):
        return None, None
    units = {axis: pixels.get(f"PhysicalSize{axis}Unit", "µm") for axis in sizes}
    unit = units[in_plane[0]]
    for axis, own in units.items():
        if own != unit:
            if not {own, unit} <= set(_METRES):
                raise ValueError(f"its pixel sizes are in both {unit} and {own}")
            sizes[axis] *= _METRES[own] / _METRES[unit]
    # With one side given, the pixels are square.
    return dict.fromkeys("XY", sizes[in_plane[0]]) | sizes, unit


def write_labels(path: Path, labels: ImageFile) -> None:
    """Write a TIFF with the axes and spacing, or a 16-bit PNG."""
    if path.suffix.lower() not in TIFF_SUFFIXES:
        if labels.data.ndim != 2 or labels.data.max() > np.iinfo(np.uint16).max:
            raise ValueError(f"cannot write {path}: a PNG holds one plane and 65,535 ids; use .tif")
        with atomic(path) as partial:
            write_picture(partial, labels.data.astype(np.uint16), labels.orientation)
        return
    axes, spacing = labels.axes or "YX", labels.spacing or {}
    metadata: dict[str, object] = {"axes": axes}
    ome = labels.unit is not None and axes.endswith("YX") and "I" not in axes and labels.data.dtype.name in _OME_TYPES
    for axis, size in spacing.items():
        metadata |= {f"PhysicalSize{axis}": size, f"PhysicalSize{axis}Unit": labels.unit}
    resolution = [1 / spacing.get(axis, 1) for axis in "XY"]
    pages = (page for frame in labels.data for page in frame.reshape(-1, *labels.data.shape[-2:]))
    with atomic(path) as partial:
        tifffile.imwrite(
            partial,
            labels.data if isinstance(labels.data, np.ndarray) else pages,
            shape=labels.data.shape,
            dtype=labels.data.dtype,
            photometric="minisblack",
            compression="zlib",
            ome=ome,
            metadata=metadata,
            # The tag holds fractions of 32-bit integers.
            resolution=resolution if all(1e-9 < value < 1e9 for value in resolution) else None,
            resolutionunit="none",
        )


def write_picture(path: Path, picture: np.ndarray, orientation: int = 1) -> None:
    exif = Image.Exif()
    if orientation != 1:
        exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(picture).save(path, exif=exif, compress_level=1, quality=90)


def upright(picture: np.ndarray, orientation: int, *, undo: bool = False) -> np.ndarray:
    """A view of ``picture`` (Y, X, ...) as its EXIF ``orientation`` says to show it, or the reverse of that."""
    flipped = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}.get(orientation, ())
    order = (1, 0) if orientation in (5, 6, 7, 8) else (0, 0)
    return np.flip(picture, flipped).swapaxes(*order) if undo else np.flip(picture.swapaxes(*order), flipped)
