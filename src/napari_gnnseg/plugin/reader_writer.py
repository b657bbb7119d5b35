"""napari's reader and writer, which keep axes and calibration. Imports neither napari nor Qt."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from napari_gnnseg.io.arrays import file_of
from napari_gnnseg.io.formats.tiff import holds_unmarked_labels, series_names
from napari_gnnseg.io.image_file import UNITS, ImageFile
from napari_gnnseg.io.layers import layer_axes, layer_file
from napari_gnnseg.io.lazy import naming
from napari_gnnseg.io.movies import VIDEO_SUFFIXES
from napari_gnnseg.io.registry import (
    HDF5_SUFFIXES,
    PICTURE_SUFFIXES,
    STACK_SUFFIXES,
    TIFF_INPUT_SUFFIXES,
    container,
    is_tiff,
    is_zarr,
    write_labels,
)

LayerData = tuple[Any, dict[str, Any], str]
_SUFFIXES = (*STACK_SUFFIXES, *TIFF_INPUT_SUFFIXES, *PICTURE_SUFFIXES, *VIDEO_SUFFIXES)
_SAVED_FROM_NAPARI: dict[str, Any] = {
    "holds": "labels",
    "command": "napari",
    "inputs": {},
    "model": None,
    "options": {},
}
_AT_ONCE = 1 << 28
"""Bytes. Less is read into memory, where it is quick to browse and can be painted on."""


def get_reader(path: str | list[str]) -> Any:
    one = Path(path) if isinstance(path, str) else None
    known = one is not None and (one.suffix.lower() in _SUFFIXES or one.is_dir())
    return read_layers if known else None


def read_layers(path: str) -> list[LayerData]:
    """One layer for each channel, of each series of a TIFF or each dataset of an HDF5 file."""
    place, parts = Path(path), [Path(path)]
    if is_tiff(place):
        with naming(place):
            names = series_names(place)
        if len(names) > 1:
            return [_layer(place, f"{place.stem} {name}", number) for number, name in enumerate(names)]
    if place.suffix.lower() in HDF5_SUFFIXES:
        from napari_gnnseg.io.formats.hdf5 import dataset_names

        parts = [place / name for name in dataset_names(place)] or parts
    return [_layer(part, place.stem if len(parts) == 1 else f"{place.stem} {part.name}") for part in parts]


def _holds_labels(path: Path, file: ImageFile) -> bool:
    dtype, has_channels = file.data.dtype, "C" in (file.axes or "")
    if dtype.kind not in "biu":
        return False
    # napari takes wide integers for labels too.
    if file.provenance is not None or (dtype.itemsize >= 4 and not has_channels):
        return True
    if is_zarr(path):
        from napari_gnnseg.io.formats.ome_zarr import holds_labels

        return holds_labels(path)
    if container(path) != path:
        return path.name == "labels" and not has_channels
    return is_tiff(path) and not has_channels and holds_unmarked_labels(path)


def _with_colour_last(file: ImageFile) -> ImageFile:
    """napari shows RGB(A) only along the last axis. Three planes of more than 8 bits are more likely stains."""
    if not (file.opacity and file.axes == "CYX" and (file.data.dtype == np.uint8 or file.data.shape[0] == 4)):
        return file
    levels = [one if isinstance(one, np.ndarray) else _sliceable(one) for one in (file.data, *file.coarser)]
    data, *coarser = (one.transpose(1, 2, 0) for one in levels)
    return replace(file, data=data, axes="YXC", coarser=tuple(coarser))


def _layer(path: Path, name: str, series: int | None = None) -> LayerData:
    file = file_of(path, series=series)
    assert file is not None
    labels, file = _holds_labels(path, file), _with_colour_last(file)
    shape, dtype = file.data.shape, file.data.dtype
    # Four channels that the file names are four stains, as they are for `segment`.
    colours = (3, 4) if file.axes is None or file.opacity else (3,)
    rgb = not labels and len(shape) > 2 and shape[-1] in colours and (file.axes or "C").endswith("C")
    axes = file.axes or "YXC"[: 2 + rgb].rjust(len(shape), "?")
    levels = [file.data, *file.coarser]
    if not file.coarser and np.prod(shape) * dtype.itemsize <= _AT_ONCE:
        levels = [np.asarray(file.data)]
    options: dict[str, Any] = {"name": name, "multiscale": len(levels) > 1} | ({} if labels else {"rgb": rgb})
    if "C" in axes and not rgb and not labels:
        levels = [one if isinstance(one, np.ndarray) else _sliceable(one) for one in levels]
        options |= {"channel_axis": axes.index("C"), "name": [f"{name} {n + 1}" for n in range(shape[axes.index("C")])]}
    metadata = {
        "series": series,
        "provenance": file.provenance,
        "orientation": file.orientation if file.orientation != 1 else None,
    }
    options["metadata"] = {key: value for key, value in metadata.items() if value is not None}
    options |= _geometry(file, axes if labels else axes.replace("C", ""))
    return levels if len(levels) > 1 else levels[0], options, "labels" if labels else "image"


def _sliceable(array: Any) -> Any:
    """napari takes a channel by indexing, which must not read it."""
    import dask.array

    return dask.array.from_array(
        array, (*[1] * (array.ndim - 2), 2048, 2048), name=False, meta=np.empty(0, array.dtype)
    )


def _geometry(file: ImageFile, axes: str) -> dict[str, Any]:
    """An axis whose step is unknown is drawn with that of X, and gets no unit."""
    steps = dict(zip("ZYX", file.steps("ZYX"), strict=True)) | {"T": file.interval or 1.0}
    units = (
        dict.fromkeys(file.spacing or {}, UNITS[file.unit][0]) if file.unit is not None and file.unit in UNITS else {}
    )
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
    provenance = attributes.get("metadata", {}).get("provenance") or _SAVED_FROM_NAPARI
    write_labels(target, replace(layer_file(layer, axes), provenance=provenance, compact=True))
    return [str(target)]
