"""Reading images and writing labels, in the format that `napari_gnnseg.io.formats` gives for their names."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_gnnseg.core.options import MAX_TOTAL
from napari_gnnseg.core.tracked import carrying
from napari_gnnseg.io.atomic import atomic
from napari_gnnseg.io.formats import BY_SUFFIX, PICTURE, VIDEO, container, format_of
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.lazy import first_along, naming


def open_image(path: Path, *, ids: bool = False, series: int | None = None) -> ImageFile:
    """Open an image. Where the format allows, its pixels are read only when they are asked for.

    Parameters
    ----------
    path : Path
        A file, a zarr store, or a dataset such as ``cells.h5/raw``.
    ids : bool
        Read it as labels: keep a palette's indices, and drop a channel axis of length 1.
    series : int, optional
        Which image to take from a file that holds several.

    Returns
    -------
    ImageFile
        The pixels in their stored order, with the axes and the calibration.
    """
    with naming(path):
        container(path).stat()
        image = format_of(path).read(path, ids, series)
    axes = image.axes or ""
    if ids and "C" in axes and image.data.shape[axes.index("C")] == 1 and format_of(path) is not VIDEO:
        data = first_along(image.data, axes.index("C"), path)
        image = replace(image, data=data, axes=axes.replace("C", ""), coarser=())
    return replace(image, data=carrying(image.data, image.parents))


def read_image(path: Path, *, ids: bool = False, series: int | None = None) -> ImageFile:
    """Open an image as `open_image` does, and read all its pixels into memory."""
    image = open_image(path, ids=ids, series=series)
    axes = image.axes or "X" * len(image.data.shape)
    pixels = math.prod(size for size, letter in zip(image.data.shape, axes, strict=True) if letter != "C")
    if pixels > MAX_TOTAL:
        raise ValueError(f"cannot read {path}: it has {pixels:,} pixels, and the limit is {MAX_TOTAL:,}")
    return replace(image, data=np.asarray(image.data))


def write_labels(path: Path, labels: ImageFile) -> None:
    """Write labels with their axes, calibration and provenance. The file appears whole or not at all."""
    file_format = BY_SUFFIX.get(path.suffix.lower(), PICTURE)
    if file_format.write is None:
        raise ValueError(f"cannot write {path}: this format cannot hold labels; use .tif")
    if file_format is PICTURE and (labels.data.ndim != 2 or np.max(labels.data) > np.iinfo(np.uint16).max):
        raise ValueError(f"cannot write {path}: a PNG holds one plane and 65,535 ids; use .tif")
    file_format.check_replaceable(path)
    with atomic(path) as partial:
        file_format.write(partial, labels)
