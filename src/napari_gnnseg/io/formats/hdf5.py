"""HDF5, through h5py, with the attributes of Fiji, ilastik and PlantSeg."""

import io
import json
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from napari_gnnseg.core.boxes import boxes, chunk_shape
from napari_gnnseg.io.formats import container
from napari_gnnseg.io.image_file import (
    NO_UNITS,
    UNITS,
    ImageFile,
    axes_named,
    in_one_unit,
    letter_of,
    seconds,
    symbol_of,
)
from napari_gnnseg.io.lazy import Stored, naming

_SIZES = "element_size_um"
_PROVENANCE = "gnnseg"
_TYPE_FLAGS = {"c": 1, "z": 2, "y": 2, "x": 2, "t": 8}
"""The kind of each axis that ilastik knows, as its library vigra numbers them."""


def dataset_names(path: Path, least_axes: int = 2) -> list[str]:
    """Return the names of the file's datasets that have at least ``least_axes`` axes."""
    names: list[str] = []
    with h5py.File(path) as file:
        file.visititems(lambda name, one: names.append(name) if getattr(one, "ndim", -1) >= least_axes else None)
    return names


def list_images(path: Path) -> list[tuple[str, Path, int | None]]:
    """Return the name and path of each image in the file. None has a series."""
    return [(Path(name).name, path / name, None) for name in dataset_names(path)]


def is_labels(path: Path, image: ImageFile) -> bool:
    """Return whether the dataset is called ``labels`` and has no channels."""
    return path.name == "labels" and "C" not in (image.axes or "")


def check_replaceable(path: Path) -> None:
    """Refuse to replace a file that holds any dataset but ``labels``."""
    with naming(path):
        names = dataset_names(path, 0) if path.is_file() else []
    if others := [name for name in names if name != "labels"]:
        raise ValueError(f"cannot write {path}: its dataset {others[0]} would be lost. Pass another name.")


def read_hdf5(dataset_path: Path, *_: object) -> ImageFile:
    """Open a dataset such as ``cells.h5/raw``, or a file's only image."""
    path = container(dataset_path)
    name = None if path == dataset_path else dataset_path.relative_to(path).as_posix()
    if name is None and len(names := dataset_names(path)) == 1:
        (name,) = names
    with h5py.File(path) as file:
        if name is None or not isinstance(dataset := file.get(name), h5py.Dataset):
            if not (names := dataset_names(path)):
                raise ValueError("it holds no image")
            raise ValueError(f"it holds {', '.join(names[:9])}; name one, as in {path.name}/{names[0]}")
        metadata, axes = dataset.attrs, _axes(dataset)
        spacing, unit = _spacing(dataset, axes)
        resolutions, units = _ilastik_resolutions(dataset)
        interval = metadata.get("interval_s", seconds(resolutions.get("T"), units.get("T")))
        return ImageFile(
            Stored(path, dataset.shape, dataset.dtype, partial(_read, path.resolve(), name)),
            axes,
            spacing or None,
            unit if spacing else None,
            interval=None if interval is None else float(interval),
            provenance=json.loads(metadata[_PROVENANCE]) if _PROVENANCE in metadata else None,
        )


def _axes(dataset: h5py.Dataset) -> str | None:
    if named := axes_named(dimension.label for dimension in dataset.dims):
        return named
    if tags := _axis_tags(dataset):
        return axes_named(tag["key"] for tag in tags)
    return "ZYX" if dataset.ndim == np.size(dataset.attrs.get(_SIZES)) == 3 and dataset.shape[-1] > 4 else None


def _axis_tags(dataset: h5py.Dataset) -> list[dict[str, Any]]:
    """Return ilastik's description of each axis, unless it was copied from an array with other axes."""
    tags = json.loads(dataset.attrs["axistags"])["axes"] if "axistags" in dataset.attrs else []
    return tags if len(tags) == dataset.ndim else []


def _ilastik_resolutions(dataset: h5py.Dataset) -> tuple[dict[str, float], dict[str, str]]:
    """Return the known steps and their units, by the axis's letter. ilastik writes 0 for a step that is unknown."""
    named_units = json.loads(dataset.attrs.get("axis_units", "{}")) if _axis_tags(dataset) else {}
    resolutions, units = {}, {}
    for tag in _axis_tags(dataset):
        if (letter := letter_of(tag["key"])) and tag.get("resolution", 0) > 0:
            resolutions[letter] = float(tag["resolution"])
            if (unit := symbol_of(named_units.get(tag["key"]) or "")) not in NO_UNITS:
                units[letter] = unit
    return resolutions, units


def _spacing(dataset: h5py.Dataset, axes: str | None) -> tuple[dict[str, float], str | None]:
    """Return the pixel sizes that the dataset gives, and their unit."""
    metadata = dataset.attrs
    if listed := np.ravel(metadata.get(_SIZES, metadata.get("spacing", []))).tolist()[-3:]:
        spatial = [letter for letter in axes or "" if letter in "ZYX"]
        letters = spatial if len(spatial) == len(listed) else "ZYX"[3 - len(listed) :]
        sizes = {letter: float(size) for letter, size in zip(letters, listed, strict=True) if size > 0}
        return sizes, "µm" if _SIZES in metadata else None
    resolutions, units = _ilastik_resolutions(dataset)
    sizes = {letter: size for letter, size in resolutions.items() if letter in "ZYX"}
    if (unit := units.get("X")) is None:
        return sizes, None
    return in_one_unit(sizes, {letter: units[letter] for letter in sizes if letter in units}, unit), unit


def _read(path: Path, name: str, index: Any) -> np.ndarray:
    with h5py.File(path) as file:
        return file[name][index]


def write_hdf5(path: Path, image: ImageFile) -> None:
    """Write the image as the one dataset ``labels``."""
    data, axes = image.data, image.axes or "YX"
    with _ErrorKeepingFile(path, "w+") as raw, h5py.File(raw, "w") as file:
        chunks = chunk_shape(data.shape, axes)
        dataset = file.create_dataset(
            "labels", data.shape, data.dtype, chunks=chunks, compression="gzip", compression_opts=1
        )
        for dimension, letter in zip(dataset.dims, axes, strict=True):
            dimension.label = letter.lower()
        dataset.attrs.update(_attributes(image, axes))
        for box in boxes(data.shape, axes):
            dataset[box] = np.asarray(data[box])
            if raw.error is not None:
                break


def _attributes(image: ImageFile, axes: str) -> dict[str, Any]:
    """Return the calibration as Fiji and ilastik read it, and the provenance."""
    steps = {letter: float(size) for letter, size in (image.spacing or {}).items() if letter in axes}
    units: dict[str, str] = {}
    attributes: dict[str, Any] = {}
    if steps and image.unit is not None and image.unit in UNITS:
        steps = in_one_unit(steps, dict.fromkeys(steps, image.unit), "µm")
        units = dict.fromkeys(steps, "micrometer")
        spatial = [letter for letter in axes if letter in "ZYX"]
        # This attribute has no way to say that one size is unknown.
        if len(steps) == len(spatial):
            attributes[_SIZES] = [steps[letter] for letter in spatial]
    if image.interval is not None:
        attributes["interval_s"] = steps["T"] = float(image.interval)
        units["T"] = "second"
    # ilastik has no axis for unrelated images, so they get one that it has and they do not.
    keys = axes.replace("I", "C" if "T" in axes else "T").lower()
    tags = [
        {"key": key, "typeFlags": _TYPE_FLAGS[key], "resolution": steps.get(letter, 0), "description": ""}
        for key, letter in zip(keys, axes, strict=True)
    ]
    attributes["axistags"] = json.dumps({"axes": tags})
    if units:
        attributes["axis_units"] = json.dumps({letter.lower(): unit for letter, unit in units.items()})
    if image.provenance is not None:
        attributes[_PROVENANCE] = json.dumps(image.provenance)
    return attributes


class _ErrorKeepingFile(io.FileIO):
    """A file that raises a failure to write only at the end of its ``with`` block.

    The HDF5 library cannot close a file after a write has failed, and crashes the process when it tries again.
    """

    error: OSError | None = None

    def write(self, data: Any) -> int:
        whole = rest = memoryview(data).cast("B")
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = self.error or error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return size or 0

    def __exit__(self, *_: object) -> None:
        self.close()
        if self.error is not None:
            raise self.error
