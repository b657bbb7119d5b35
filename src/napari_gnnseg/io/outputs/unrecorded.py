"""Recognising the outputs of release 0.1, which carry no record of their origin.

That can only be judged by their form, so a copy is kept of each such file that is replaced.
"""

import logging
import math
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from napari_gnnseg.io.atomic import atomic
from napari_gnnseg.io.formats import HDF5, TIFF
from napari_gnnseg.io.movies import open_movie
from napari_gnnseg.io.outputs.digests import digest_of_path
from napari_gnnseg.io.registry import open_image

log = logging.getLogger(__name__)
_SIDE = 4096
_WHITE_IN_JPEG = 220


def looks_like_old_labels(path: Path, command: str) -> bool:
    """Return whether a file has the form in which ``command``, which is segment or refine, wrote labels."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".zarr":
            import zarr

            metadata: Any = zarr.open_group(path, mode="r").attrs.asdict()
            return "image-label" in metadata and metadata["multiscales"][0]["name"] == "labels"
        if suffix in HDF5.suffixes:
            from napari_gnnseg.io.formats.hdf5 import dataset_names

            return dataset_names(path, 0) == ["labels"]
        if suffix in TIFF.label_suffixes:
            return _is_old_tiff(path, command)
        return suffix == ".png" and _is_old_png(path, command)
    except Exception:  # Each decoder has its own kinds of error, and a file that cannot be read is not ours.
        return False


def looks_like_old_overlay(path: Path, labels: Path) -> bool:
    """Return whether a picture shows the outlines of the old ``labels`` in white, or a video has the old codec."""
    from napari_gnnseg.metrics.boundaries import boundary_map

    if path.suffix.lower() == ".mp4":
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - (1 << 22), 0))
            return b"mp4v" in file.read()
    try:
        stored = open_movie(labels, ids=True)
        picture = open_image(path).data
        step = math.ceil(max(stored.data.shape[-2:]) / _SIDE)
        # A picture shows the first frame, and the middle plane of a volume.
        outer = zip(stored.axes or "", stored.data.shape[:-2], strict=False)
        place = [size // 2 if letter == "Z" else 0 for letter, size in outer]
        plane = np.asarray(stored.data[*place, ::step, ::step])
    except (OSError, ValueError):
        return False
    if picture.shape != (*plane.shape, 3) or picture.dtype != np.uint8:
        return False
    outlines = picture[boundary_map(plane)]
    return not outlines.size or bool(outlines.mean() > _WHITE_IN_JPEG)


def keep_copy(path: Path, cause: str = "has no record of its origin") -> None:
    """Copy a file or a zarr store that is about to be replaced into the folder ``.replaced`` beside it."""
    # The labels group of an OME-Zarr image must hold only what it lists, so such a copy lies beside the image.
    image = next((one for one in path.parents if one.suffix.lower() == ".zarr"), path)
    suffix = ".zarr" if path.is_dir() else path.suffix
    copy = image.parent / ".replaced" / f"{path.stem}-{digest_of_path(path)[:8]}{suffix}"
    with atomic(copy) as partial:
        shutil.copytree(path, partial) if path.is_dir() else shutil.copyfile(path, partial)
    log.info("%s %s, so a copy is kept as %s", path, cause, copy)


def _is_old_tiff(path: Path, command: str) -> bool:
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        written_by_us = (
            len(tiff.series) == 1
            and (tiff.is_ome or "axes" in (tiff.shaped_metadata or [{}])[0])
            and page.software == "tifffile.py"
            and page.compression == tifffile.COMPRESSION.ADOBE_DEFLATE
            and page.photometric == tifffile.PHOTOMETRIC.MINISBLACK
            and (command == "refine" or page.dtype == np.uint32)
        )
        if not written_by_us:
            return False
        middle = tiff.pages[len(tiff.pages) // 2]
        if not page.is_tiled:
            return _is_piecewise_constant(middle.asarray())
        tile, _, _ = next(middle.segments())
        return _is_piecewise_constant(np.squeeze(np.asarray(tile)))


def _is_old_png(path: Path, command: str) -> bool:
    with Image.open(path) as picture:
        plane = np.asarray(picture)
    return (command == "refine" or plane.dtype == np.uint16) and _is_piecewise_constant(plane)


def _is_piecewise_constant(plane: np.ndarray) -> bool:
    """Return whether most pixels outside the background equal the one below, as ids do and measured values do not."""
    upper, lower = plane[:-1][:_SIDE, :_SIDE], plane[1:][:_SIDE, :_SIDE]
    foreground = (upper != 0) | (lower != 0)
    return not foreground.any() or bool((upper == lower)[foreground].mean() > 0.5)
