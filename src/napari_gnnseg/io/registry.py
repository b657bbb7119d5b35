"""Reading images and writing labels, in the format that the name says."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_gnnseg.core.options import MAX_TOTAL
from napari_gnnseg.io.atomic import atomic
from napari_gnnseg.io.formats.pillow import picture_orientation, read_picture, write_picture
from napari_gnnseg.io.formats.tiff import read_tiff, tiff_orientation
from napari_gnnseg.io.formats.tiff_writer import write_tiff
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.lazy import first_along, naming

TIFF_SUFFIXES, HDF5_SUFFIXES = (".tif", ".tiff"), (".h5", ".hdf5", ".hdf")
TIFF_INPUT_SUFFIXES = (
    *TIFF_SUFFIXES,
    *(".btf", ".tf2", ".tf8", ".ptif", ".ptiff", ".lsm", ".stk", ".svs", ".scn", ".ndpi", ".bif", ".qptiff"),
)
"""BigTIFF's and vendors' names for a TIFF are read, but not written."""
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
STACK_SUFFIXES = (*TIFF_SUFFIXES, ".zarr", *HDF5_SUFFIXES)
LABEL_SUFFIXES = (*STACK_SUFFIXES, ".png")


def is_zarr(path: Path) -> bool:
    return path.suffix.lower() == ".zarr" or any(
        (path / name).is_file() for name in (".zgroup", ".zarray", "zarr.json")
    )


def is_tiff(path: Path) -> bool:
    return path.suffix.lower() in TIFF_INPUT_SUFFIXES and not path.is_dir()


def orientation_of(path: Path) -> int:
    """Return the EXIF orientation of a TIFF or a picture, and 1 for any other file."""
    with naming(path):
        if is_tiff(path):
            return tiff_orientation(path)
        return picture_orientation(path) if path.suffix.lower() in PICTURE_SUFFIXES else 1


def container(path: Path) -> Path:
    """The HDF5 file of a path such as ``cells.h5/raw``; or else the path itself."""
    return next((one for one in path.parents if one.suffix.lower() in HDF5_SUFFIXES and one.is_file()), path)


def open_image(path: Path, *, ids: bool = False, series: int | None = None) -> ImageFile:
    """Where the format allows, the pixels are read only when asked for. With ``ids``, a palette's indices are kept."""
    with naming(path):
        image = _open(path, ids, series)
    if ids and image.axes and "C" in image.axes and image.data.shape[place := image.axes.index("C")] == 1:
        return replace(image, data=first_along(image.data, place, path), axes=image.axes.replace("C", ""), coarser=())
    return image


def _open(path: Path, ids: bool, series: int | None) -> ImageFile:
    (file := container(path)).stat()
    if is_tiff(path) and file == path:
        return read_tiff(path, ids, series)
    if file.suffix.lower() in HDF5_SUFFIXES:
        from napari_gnnseg.io.formats.hdf5 import read_hdf5

        return read_hdf5(file, None if file == path else path.relative_to(file).as_posix())
    if is_zarr(path):
        from napari_gnnseg.io.formats.ome_zarr import read_zarr

        return read_zarr(path.resolve())
    return read_picture(path, ids)


def read_image(path: Path, *, ids: bool = False, series: int | None = None) -> ImageFile:
    """`open_image`, with all the pixels in memory."""
    image = open_image(path, ids=ids, series=series)
    shape = image.data.shape
    if (
        pixels := math.prod(n for n, a in zip(shape, image.axes or "X" * len(shape), strict=True) if a != "C")
    ) > MAX_TOTAL:
        raise ValueError(f"cannot read {path}: it has {pixels:,} pixels, and the limit is {MAX_TOTAL:,}")
    return replace(image, data=np.asarray(image.data))


def write_labels(path: Path, labels: ImageFile) -> None:
    """Write a TIFF, OME-Zarr or HDF5 file with the axes and calibration, or a 16-bit PNG."""
    suffix, data = path.suffix.lower(), labels.data
    if suffix not in STACK_SUFFIXES and (data.ndim != 2 or np.max(data) > np.iinfo(np.uint16).max):
        raise ValueError(f"cannot write {path}: a PNG holds one plane and 65,535 ids; use .tif")
    check_replaceable(path)
    with atomic(path) as partial:
        if suffix in TIFF_SUFFIXES:
            write_tiff(partial, labels)
        elif suffix in HDF5_SUFFIXES:
            from napari_gnnseg.io.formats.hdf5 import write_hdf5

            write_hdf5(partial, labels)
        elif suffix == ".zarr":
            from napari_gnnseg.io.formats.ome_zarr import write_zarr

            write_zarr(partial, labels)
        else:
            write_picture(partial, np.asarray(data, np.uint16), labels.orientation, labels.provenance)


def check_replaceable(path: Path) -> None:
    """A store or an HDF5 file may hold any number of images, so only one that holds just labels is ever replaced."""
    if path.suffix.lower() == ".zarr" and path.is_dir() and any(path.iterdir()):
        from napari_gnnseg.io.formats.ome_zarr import holds_labels

        if not holds_labels(path):
            raise ValueError(f"cannot write {path}: it holds something other than labels. Pass another name.")
    elif path.suffix.lower() in HDF5_SUFFIXES and path.is_file():
        from napari_gnnseg.io.formats.hdf5 import dataset_names

        with naming(path):
            names = dataset_names(path, 0)
        if others := [name for name in names if name != "labels"]:
            raise ValueError(f"cannot write {path}: its dataset {others[0]} would be lost. Pass another name.")
