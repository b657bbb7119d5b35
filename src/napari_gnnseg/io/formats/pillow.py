"""PNG, JPEG, BMP and WebP, through Pillow."""

from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from napari_gnnseg.io.formats.colours import GREY_AND_OPACITY, from_palette
from napari_gnnseg.io.image_file import ImageFile, provenance_in, provenance_text

_FORMATS = ("PNG", "JPEG", "BMP", "WEBP")
_PROVENANCE_KEY = "gnnseg"


def picture_array(picture: Image.Image) -> np.ndarray:
    """Return a Pillow image as a grey, RGB or RGBA array."""
    if picture.mode == "P" and not picture.has_transparency_data:
        return from_palette(np.asarray(picture), np.array(picture.getpalette(), np.uint8).reshape(-1, 3))
    direct = picture.mode in ("1", "L", "F", "RGB", "RGBA") or picture.mode.startswith("I")
    return np.asarray(picture if direct else picture.convert("RGBA"))


def read_picture(path: Path, ids: bool, *_: object) -> ImageFile:
    """Read a picture with all its bits. With ``ids``, a palette's indices are kept."""
    try:
        picture = Image.open(path, formats=_FORMATS)
    except UnidentifiedImageError:
        raise ValueError(
            "it is not a PNG, JPEG, BMP or WebP image; a TIFF's name must end in .tif, and an HDF5 file's in .h5"
        ) from None
    with picture:
        # A phone's JPEG may have a preview or a depth map as a second frame.
        if getattr(picture, "is_animated", False) and picture.format != "MPO":
            raise ValueError("it is an animation; save one frame of it")
        picture.load()
        if ids:
            data = np.asarray(picture)
        elif picture.format == "PNG" and picture.mode != "P":  # Pillow would keep only 8 bits of 16-bit colour.
            data = imagecodecs.png_decode(path.read_bytes())
        else:
            data = picture_array(picture)
        if data.shape[2:] == (2,):
            data = data[..., GREY_AND_OPACITY]
        orientation = picture.getexif().get(ExifTags.Base.Orientation, 1)
        return ImageFile(data, orientation=orientation, provenance=provenance_in(picture.info.get(_PROVENANCE_KEY)))


def picture_orientation(path: Path) -> int:
    """Return the picture's EXIF orientation."""
    with Image.open(path, formats=_FORMATS) as picture:
        return picture.getexif().get(ExifTags.Base.Orientation, 1)


def write_png_labels(path: Path, labels: ImageFile) -> None:
    """Write one plane of labels as a 16-bit PNG."""
    picture = Image.fromarray(np.asarray(labels.data, np.uint16))
    write_picture(path, picture, labels.orientation, labels.provenance)


def write_picture(
    path: Path, picture: Image.Image, orientation: int = 1, provenance: dict[str, Any] | None = None, *, effort: int = 1
) -> None:
    """Write a PNG or a JPEG. Only a PNG keeps the ``provenance``, and ``effort`` is its compression level."""
    exif, texts = Image.Exif(), PngImagePlugin.PngInfo()
    if orientation != 1:
        exif[ExifTags.Base.Orientation] = orientation
    if provenance is not None:
        texts.add_text(_PROVENANCE_KEY, provenance_text(provenance))
    picture.save(path, exif=exif, pnginfo=texts, compress_level=effort, quality=90)
