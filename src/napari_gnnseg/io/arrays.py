"""Getting an array from whatever a caller passes: an array, a layer, a Pillow image, a list or a path."""

import sys
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from napari_gnnseg.io.formats import format_of
from napari_gnnseg.io.formats.pillow import picture_array
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.layers import is_layer, layer_data
from napari_gnnseg.io.lazy import naming
from napari_gnnseg.io.movies import open_movie


def array_like(image: Any, name: str = "image") -> Any:
    """Return the array that ``image`` holds, which stays lazy if it is.

    ``name`` is the argument that it was passed as. Errors cite it, and it decides whether a file is read as labels.
    """
    if is_layer(image):
        return layer_data(image)
    if hasattr(image, "shape"):
        return image
    if isinstance(image, Image.Image):
        return picture_array(image)
    if isinstance(image, list | tuple):
        return np.asarray(image)
    if (file := file_of(image, ids=name in ("masks", "also", "labels", "superpixels", "previous"))) is not None:
        return file.data
    raise TypeError(f"{name} is a {type(image).__name__}. Pass an array, a napari layer or the path of a file.")


def file_of(given: object, *, ids: bool = False, series: int | None = None) -> ImageFile | None:
    """Open a path or an OME-Zarr group, and pass an `ImageFile` through. Return None for anything else."""
    _check_series(given, series)
    if isinstance(given, str | PathLike):
        return open_movie(Path(given).expanduser(), ids=ids, series=series)
    if (zarr := sys.modules.get("zarr")) and isinstance(given, getattr(zarr, "Group", ())):
        from napari_gnnseg.io.formats.ome_zarr import read_zarr

        with naming(str(given)):
            return read_zarr(given)
    return given if isinstance(given, ImageFile) else None


def _check_series(given: object, series: int | None) -> None:
    if series is None or isinstance(given, ImageFile):
        return
    if isinstance(series, bool) or not isinstance(series, Integral):
        raise TypeError(f"series is {series!r}. Pass a whole number, counted from 0.")
    is_path = isinstance(given, str | PathLike)
    if series != 0 and not (is_path and format_of(Path(str(given))).has_series):
        name = given if is_path else "the image"
        raise ValueError(f"series is {series}, but {name} is not a TIFF, CZI, ND2 or LIF file. Leave it out.")
