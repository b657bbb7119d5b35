"""napari's reader and writer, which keep axes and calibration. Imports neither napari nor Qt."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from napari_gnnseg.files import HDF5_SUFFIXES, STACK_SUFFIXES, file_of, is_zarr, write_labels
from napari_gnnseg.formats.image_file import UNITS, ImageFile
from napari_gnnseg.layers import layer_axes, layer_file
from napari_gnnseg.movies import VIDEO_SUFFIXES

LayerData = tuple[Any, dict[str, Any], str]
_AT_ONCE = 1 << 28
"""Bytes. Less is read into memory, where it is quick to browse and can be painted on."""


def get_reader(path: str | list[str]) -> Any:
    one = Path(path) if isinstance(path, str) else None
    known = one is not None and (one.suffix.lower() in (*STACK_SUFFIXES, *VIDEO_SUFFIXES) or one.is_dir())
    return read_layers if known else None


def read_layers(path: str) -> list[LayerData]:
    """One layer for each channel, or for each dataset of an HDF5 file."""
    place, parts = Path(path), [Path(path)]
    if place.suffix.lower() in HDF5_SUFFIXES:
        from napari_gnnseg.formats.hdf5 import dataset_names

        parts = [place / name for name in dataset_names(place)] or parts
    return [_layer(part, place.stem if len(parts) == 1 else f"{place.stem} {part.name}") for part in parts]


def _layer(path: Path, name: str) -> LayerData:
    file = file_of(path)
    assert file is not None
    shape, dtype = file.data.shape, file.data.dtype
    # napari takes wide integers for labels too.
    labels = dtype.kind in "iu" and dtype.itemsize >= 4 and "C" not in (file.axes or "")
    if is_zarr(path):
        from napari_gnnseg.formats.ome_zarr import holds_labels

        labels = dtype.kind in "biu" and (labels or holds_labels(path))
    rgb = not labels and len(shape) > 2 and shape[-1] in (3, 4) and (file.axes or "C").endswith("C")
    axes = file.axes or "YXC"[: 2 + rgb].rjust(len(shape), "?")
    levels = [file.data, *file.coarser]
    if not file.coarser and np.prod(shape) * dtype.itemsize <= _AT_ONCE:
        levels = [np.asarray(file.data)]
    options: dict[str, Any] = {"name": name, "multiscale": len(levels) > 1} | ({} if labels else {"rgb": rgb})
    if "C" in axes and not rgb and not labels:
        levels = [one if isinstance(one, np.ndarray) else _sliceable(one) for one in levels]
        options |= {"channel_axis": axes.index("C"), "name": [f"{name} {n + 1}" for n in range(shape[axes.index("C")])]}
    options |= _geometry(file, axes if labels else axes.replace("C", ""))
    return levels if len(levels) > 1 else levels[0], options, "labels" if labels else "image"


def _sliceable(array: Any) -> Any:
    """napari takes a channel by indexing, which must not read it."""
    import dask.array

    return dask.array.from_array(
        array, (*[1] * (array.ndim - 2), 2048, 2048), name=False, meta=np.empty(0, array.dtype)
    )


def _geometry(file: ImageFile, axes: str) -> dict[str, Any]:
    steps = (file.spacing or {}) | {"T": file.interval or 1.0}
    units = dict.fromkeys("ZYX", UNITS[file.unit][0]) if file.unit is not None and file.unit in UNITS else {}
    units |= {"T": "second"} if file.interval else {}
    return {
        "scale": tuple(steps.get(letter, 1.0) for letter in axes),
        "translate": tuple((file.origin or {}).get(letter, 0.0) for letter in axes),
        "units": tuple(units.get(letter, "pixel") for letter in axes),
        "axis_labels": tuple(str(at - len(axes)) if a == "?" else a.lower() for at, a in enumerate(axes)),
    }


def write_layer(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    """A Labels layer. An axis with no name counts as Z, and one before that as T."""
    arrays = {name: np.asarray(attributes[name], float) for name in ("scale", "translate")}
    layer = SimpleNamespace(**attributes | arrays | {"data": data, "ndim": len(data.shape)})
    if layer.ndim > 5:
        raise ValueError(f"cannot write {path}: the layer has {layer.ndim} axes, and the limit is 5")
    axes = layer_axes(layer) or "ITZYX"[-layer.ndim :]
    target = Path(path) if Path(path).suffix.lower() in STACK_SUFFIXES else Path(f"{path}.tif")
    write_labels(target, layer_file(layer, axes))
    return [str(target)]
