"""HDF5, through h5py, with the attributes of Fiji, ilastik and PlantSeg."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from napari_gnnseg.boxes import boxes, chunk_shape
from napari_gnnseg.formats.image_file import UNITS, ImageFile, axes_named, in_one_unit
from napari_gnnseg.lazy import Stored

_SIZES = "element_size_um"
_PROVENANCE = "gnnseg"


def dataset_names(path: Path, least_axes: int = 2) -> list[str]:
    names: list[str] = []
    with h5py.File(path) as file:
        file.visititems(lambda name, one: names.append(name) if getattr(one, "ndim", -1) >= least_axes else None)
    return names


def read_hdf5(path: Path, name: str | None) -> ImageFile:
    if name is None and len(names := dataset_names(path)) == 1:
        (name,) = names
    with h5py.File(path) as file:
        if name is None or not isinstance(dataset := file.get(name), h5py.Dataset):
            if not (names := dataset_names(path)):
                raise ValueError("it holds no image")
            raise ValueError(f"it holds {', '.join(names[:9])}; name one, as in {path.name}/{names[0]}")
        notes, axes = dataset.attrs, _axes(dataset)
        sizes = np.ravel(notes.get(_SIZES, notes.get("spacing", []))).tolist()[-3:]
        spatial = [letter for letter in axes or "" if letter in "ZYX"]
        letters = spatial if len(spatial) == len(sizes) else "ZYX"[3 - len(sizes) :]
        return ImageFile(
            Stored(path, dataset.shape, dataset.dtype, partial(_read, path.resolve(), name)),
            axes,
            dict(zip(letters, map(float, sizes), strict=True)) or None,
            "µm" if _SIZES in notes else None,
            interval=float(notes["interval_s"]) if "interval_s" in notes else None,
            provenance=json.loads(notes[_PROVENANCE]) if _PROVENANCE in notes else None,
        )


def _axes(dataset: h5py.Dataset) -> str | None:
    if "axistags" in dataset.attrs:
        return axes_named(axis["key"] for axis in json.loads(dataset.attrs["axistags"])["axes"])
    if named := axes_named(dimension.label for dimension in dataset.dims):
        return named
    return "ZYX" if dataset.ndim == np.size(dataset.attrs.get(_SIZES)) == 3 and dataset.shape[-1] > 4 else None


def _read(path: Path, name: str, index: Any) -> np.ndarray:
    with h5py.File(path) as file:
        return file[name][index]


def write_hdf5(path: Path, image: ImageFile) -> None:
    """As the one dataset ``labels``."""
    data, axes = image.data, image.axes or "YX"
    with h5py.File(path, "w") as file:
        chunks = chunk_shape(data.shape, axes)
        dataset = file.create_dataset(
            "labels", data.shape, data.dtype, chunks=chunks, compression="gzip", compression_opts=1
        )
        for dimension, letter in zip(dataset.dims, axes, strict=True):
            dimension.label = letter.lower()
        if image.spacing and image.unit is not None and image.unit in UNITS:
            sizes = in_one_unit(image.spacing, dict.fromkeys(image.spacing, image.unit), "µm")
            dataset.attrs[_SIZES] = [sizes.get(letter, 1.0) for letter in axes if letter in "ZYX"]
        elif image.spacing:
            dataset.attrs["spacing"] = image.steps(axes)
        if image.interval is not None:
            dataset.attrs["interval_s"] = image.interval
        if image.provenance is not None:
            dataset.attrs[_PROVENANCE] = json.dumps(image.provenance)
        for box in boxes(data.shape, axes):
            dataset[box] = np.asarray(data[box])
