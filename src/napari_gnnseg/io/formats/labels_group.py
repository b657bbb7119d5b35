"""Labels inside an OME-Zarr image, at ``IMAGE.zarr/labels/NAME``, where viewers look for them."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from napari_gnnseg.core.boxes import chunk_shape
from napari_gnnseg.io.atomic import atomic, writing
from napari_gnnseg.io.formats.ome_zarr import (
    axis_letters,
    dataset_entry,
    described_axes,
    fill_levels,
    holds_labels,
    ome_attributes,
    open_array,
    scale_and_shift,
    write_attributes,
)
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.lazy import restored, transposed


def check_fits_image(path: Path, shape: tuple[int, ...], axes: str, dtype: np.dtype) -> None:
    """Raise unless ``path`` is in the labels group of an image that can hold such labels."""
    _shared_axes(path, *_open_image(path), shape, axes)
    if dtype.kind not in "biu":
        raise ValueError(f"cannot write {path}: an image's labels are integers, not {dtype}. Pass a name outside it.")


def write_into_image(path: Path, labels: ImageFile) -> None:
    """Write labels with the image's version, calibration and levels, and list them in its labels group."""
    image, pyramid = _open_image(path)
    image_axes, zarr_format = axis_letters(pyramid) or "", image.metadata.zarr_format
    axes = _shared_axes(path, image, pyramid, labels.data.shape, labels.axes)
    kept = [image_axes.index(letter) for letter in axes]
    shapes = [tuple(image[level["path"]].shape[place] for place in kept) for level in pyramid["datasets"]]
    described = [described_axes(pyramid)[place] for place in kept]

    datasets = []
    for level, shape in enumerate(shapes):
        scale, shift = (values[kept] for values in scale_and_shift(pyramid, level))
        if "coordinateTransformations" not in pyramid["datasets"][level]:  # As before version 0.4.
            scale = np.divide(shapes[0], shape)
        datasets.append(dataset_entry(level, scale.tolist(), shift.tolist()))
    own_pyramid = {"name": path.name, "axes": described, "datasets": datasets}

    data = labels.data
    if labels.axes and set(labels.axes) <= set(axes):
        data = transposed(data, labels.axes, _in_order(labels.axes, axes), path)
    with atomic(path) as partial:
        group = zarr.create_group(partial, zarr_format=zarr_format)
        names = [one["name"] for one in described]
        levels = [
            _new_level(partial / str(level), shape, data.dtype, axes, names, zarr_format)
            for level, shape in enumerate(shapes)
        ]
        fill_levels(levels, restored(data, shapes[0]), axes)
        write_attributes(group, own_pyramid, {"source": {"image": "../../"}}, labels, axes)
    with writing(path):
        _list_labels(path.parent, zarr_format)
        _refresh_consolidated_metadata(path.parents[1])


def _open_image(path: Path) -> tuple[zarr.Group, dict[str, Any]]:
    """Return the image whose labels group ``path`` is in, and the metadata of its pyramid."""
    folder = path.parents[1]
    try:
        image = zarr.open_group(folder, mode="r")
    except (ValueError, OSError) as error:
        raise ValueError(f"cannot write {path}: there is no OME-Zarr image at {folder}") from error
    attributes = ome_attributes(image)
    if "bioformats2raw.layout" in attributes and "multiscales" not in attributes:
        example = folder / "0" / "labels" / path.name
        raise ValueError(f"cannot write {path}: {folder} holds a series of images. Name one, as in {example}.")
    if not attributes.get("multiscales") or axis_letters(attributes["multiscales"][0]) is None:
        raise ValueError(f"cannot write {path}: {folder} is not an OME-Zarr image with known axes")
    if isinstance(image.get("labels"), zarr.Array):
        raise ValueError(f"cannot write {path}: {path.parent} is an array, and not a group of labels")
    return image, attributes["multiscales"][0]


def _shared_axes(
    path: Path, image: zarr.Group, pyramid: dict[str, Any], shape: tuple[int, ...], axes: str | None
) -> str:
    """Return those of the image's axes that labels of this ``shape`` have, which are usually all but C."""
    image_axes = axis_letters(pyramid) or ""
    image_shape = image[pyramid["datasets"][0]["path"]].shape
    for candidate in (image_axes.replace("C", ""), image_axes):
        ordered = shape
        if axes and set(axes) <= set(candidate):
            ordered = tuple(shape[axes.index(letter)] for letter in _in_order(axes, candidate))
        sizes = [image_shape[image_axes.index(letter)] for letter in candidate]
        if [size for size in sizes if size > 1] == [size for size in ordered if size > 1]:
            return candidate
    raise ValueError(
        f"cannot write {path}: labels of shape {shape} do not fit the image, which is {image_axes} of shape "
        f"{image_shape}. Pass a name outside {path.parents[1]}."
    )


def _in_order(letters: str, order: str) -> str:
    return "".join(sorted(letters, key=order.index))


def _new_level(
    path: Path, shape: tuple[int, ...], dtype: np.dtype, axes: str, names: list[str], zarr_format: int
) -> zarr.Array:
    # The specification allows only integers in a labels group.
    dtype = np.dtype(np.uint8) if dtype.kind == "b" else dtype
    chunks = chunk_shape(shape, axes)
    if zarr_format == 2:
        return open_array(path, shape, dtype, chunks)
    return zarr.create_array(path, shape=shape, dtype=dtype, chunks=chunks, fill_value=0, dimension_names=names)


def _list_labels(folder: Path, zarr_format: Any) -> None:
    """Add the label images in ``folder`` to its list, and keep all else that its attributes say.

    It looks again after writing, because another process may be adding labels of its own at the same moment.
    """
    while True:
        group = zarr.open_group(folder, mode="a", zarr_format=zarr_format, use_consolidated=False)
        listed = list(ome_attributes(group).get("labels", []))
        others = [one for one in sorted(folder.glob("[!.]*")) if one.name not in listed]
        if not (new := [one.name for one in others if holds_labels(one)]):
            return
        if zarr_format == 2:
            group.attrs["labels"] = listed + new
        else:
            group.attrs["ome"] = {"version": "0.5"} | group.attrs.get("ome", {}) | {"labels": listed + new}


def _refresh_consolidated_metadata(folder: Path) -> None:
    """Bring up to date any copy of the metadata that the image or its plate keeps, for readers trust that copy."""
    for place in (folder / "labels", folder, *folder.resolve().parents):
        try:
            group = zarr.open_group(place, mode="r")
        except (ValueError, OSError):
            return
        if group.metadata.consolidated_metadata is not None:
            # zarr warns of every file that is not its own, and that the copy is no part of its format 3.
            with warnings.catch_warnings(action="ignore"):
                zarr.consolidate_metadata(place)
