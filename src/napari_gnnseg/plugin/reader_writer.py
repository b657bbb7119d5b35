"""napari's reader and writer, which keep axes and calibration. Imports neither napari nor Qt."""

import warnings
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from napari_gnnseg.core.tracked import parents_of
from napari_gnnseg.io.channels import COLOURS
from napari_gnnseg.io.formats import BY_SUFFIX, HDF5, STACK_SUFFIXES, format_of
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.layers import layer_axes, layer_file
from napari_gnnseg.io.lazy import naming
from napari_gnnseg.io.movies import frames_in, is_frame_folder, open_movie
from napari_gnnseg.io.registry import write_labels

LayerData = tuple[Any, dict[str, Any], str]
_SAVED_FROM_NAPARI: dict[str, Any] = {
    "holds": "labels",
    "command": "napari",
    "inputs": {},
    "model": None,
    "options": {},
}
_AT_ONCE = 1 << 28
"""Bytes. Less is read into memory, where it is quick to browse and can be painted on."""
_MOST_SERIES = 100
"""Each layer makes napari slower, and a plate may hold thousands of series."""


def get_reader(path: str | list[str]) -> Any:
    """Return `read_layers` for what it can open, and None for anything else, which another plugin may then take."""
    return read_layers if isinstance(path, str) and _can_open(Path(path)) else None


def _can_open(path: Path) -> bool:
    """Return whether the path holds images in a known format. A damaged file counts, so that its error is shown."""
    try:
        with naming(path):
            if is_frame_folder(path):
                return bool(frames_in(path))
            if path.is_dir():
                return open_movie(path) is not None
            file_format = BY_SUFFIX.get(path.suffix.lower())
            if file_format is None or not file_format.recognises(path):
                return False
            return file_format is not HDF5 or bool(HDF5.list_images(path))
    except ValueError:
        return False


def read_layers(path: str) -> list[LayerData]:
    """Return a layer for each channel of each image in a file, such as its series or an HDF5 file's datasets."""
    file = Path(path)
    with naming(file):
        images = format_of(file).list_images(file) if file.is_file() else []
    if len(images) <= 1:
        return [_layer(images[0][1] if images else file, file.stem, None, _AT_ONCE)]
    if format_of(file).has_series and len(images) > _MOST_SERIES:
        warnings.warn(
            f"{file.name} holds {len(images)} series, and the first {_MOST_SERIES} are shown. "
            "For another, pass series= to gs.segment, or --series to the command.",
            stacklevel=1,
        )
        images = images[:_MOST_SERIES]
    layers = [_layer(part, f"{file.stem} {name}", series, _AT_ONCE // len(images)) for name, part, series in images]
    if format_of(file).has_series:
        # The channels of unrelated series would blend. napari selects the last layer, so that series is the one shown.
        for _, options, _ in layers[:-1]:
            options["visible"] = False
    return layers


def _holds_labels(path: Path, file: ImageFile) -> bool:
    if file.data.dtype.kind not in "biu":
        return False
    # napari takes wide integers for labels too.
    is_wide = file.data.dtype.itemsize >= 4 and "C" not in (file.axes or "")
    return file.provenance is not None or is_wide or format_of(path).is_labels(path, file)


def _with_colour_last(file: ImageFile) -> ImageFile:
    """Move RGB(A) planes to the last axis, as napari needs. Three planes of over 8 bits are left as stains."""
    if not (file.opacity and file.axes == "CYX" and (file.data.dtype == np.uint8 or file.data.shape[0] == 4)):
        return file
    levels = [_sliceable(one) for one in (file.data, *file.coarser)]
    data, *coarser = (one.transpose(1, 2, 0) for one in levels)
    return replace(file, data=data, axes="YXC", coarser=tuple(coarser))


def _layer(path: Path, name: str, series: int | None, at_once: int) -> LayerData:
    """Return the data, options and type of one image's layer. It stays lazy if it has over ``at_once`` bytes."""
    file = open_movie(path, series=series)
    labels, file = _holds_labels(path, file), _with_colour_last(file)
    shape, dtype = file.data.shape, file.data.dtype
    # Four channels that the file names are four stains, as they are for `segment`.
    colours = (3, 4) if file.axes is None or file.opacity else (3,)
    rgb = not labels and len(shape) > 2 and shape[-1] in colours and (file.axes or "C").endswith("C")
    if file.channel_names not in (None, COLOURS[:3]) and len(file.channel_names or ()) == shape[-1]:
        rgb = False  # Stains that have names are shown one by one, wherever their axis is.
    axes = file.axes or "YXC"[: 2 + rgb].rjust(len(shape), "?")
    levels = [file.data, *file.coarser]
    if not file.coarser and np.prod(shape) * dtype.itemsize <= at_once:
        levels = [np.asarray(file.data)]
    options: dict[str, Any] = {"name": name, "multiscale": len(levels) > 1} | ({} if labels else {"rgb": rgb})
    if "C" in axes and not rgb and not labels:
        levels = [_sliceable(one) for one in levels]
        options |= {"channel_axis": axes.index("C"), "name": _layer_names(file, name, series, shape[axes.index("C")])}
    metadata = {
        "series": series,
        "provenance": file.recording(None).provenance,
        "parents": file.parents,
        "orientation": file.orientation if file.orientation != 1 else None,
    }
    options["metadata"] = {key: value for key, value in metadata.items() if value is not None}
    options |= _geometry(file, axes if labels else axes.replace("C", ""))
    return levels if len(levels) > 1 else levels[0], options, "labels" if labels else "image"


def _layer_names(file: ImageFile, name: str, series: int | None, count: int) -> list[str]:
    """Return the channels' own names, after the image's ``name`` if it is one of several. Others get a number."""
    if file.channel_names is not None and len(file.channel_names) == count:
        return [own if series is None else f"{name} {own}" for own in file.channel_names]
    return [f"{name} {n + 1}" for n in range(count)]


def _sliceable(array: Any) -> Any:
    """Wrap a lazy array in dask, so that napari can take a channel from it without reading the pixels."""
    if isinstance(array, np.ndarray):
        return array
    import dask.array

    return dask.array.from_array(
        array, (*[1] * (array.ndim - 2), 2048, 2048), name=False, meta=np.empty(0, array.dtype)
    )


def _geometry(file: ImageFile, axes: str) -> dict[str, Any]:
    """Return the options that place a layer in napari's world. An unknown axis, ``?``, gets napari's default name."""
    scale, translate, units = file.geometry(axes)
    names = tuple(str(place - len(axes)) if letter == "?" else letter.lower() for place, letter in enumerate(axes))
    return {
        "scale": scale,
        "translate": translate,
        "units": tuple(unit or "pixel" for unit in units),
        "axis_labels": names,
    }


def write_layer(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    """Save a Labels layer with its calibration and parents.

    The last unnamed axis counts as Z, and the one before it as T. Labels with parents are a movie, so theirs has a T.
    """
    layer = _as_layer(data, attributes)
    parents = parents_of(layer)
    if layer.ndim > 5:
        raise ValueError(f"cannot write {path}: the layer has {layer.ndim} axes, and the limit is 5")
    axes = layer_axes(layer) or ("TYX" if parents is not None and layer.ndim == 3 else "ITZYX"[-layer.ndim :])
    target = Path(path) if Path(path).suffix.lower() in STACK_SUFFIXES else Path(f"{path}.tif")
    provenance = attributes.get("metadata", {}).get("provenance") or _SAVED_FROM_NAPARI
    write_labels(target, replace(layer_file(layer, axes), provenance=provenance, compact=True).recording(parents))
    return [str(target)]


def export_layer(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    """Export the tracks of a Labels layer. napari's dialog has asked before a file is replaced."""
    from napari_gnnseg.measuring.exporting import export

    return [str(export(_as_layer(data, attributes), path, overwrite=True))]


def _as_layer(data: Any, attributes: dict[str, Any]) -> SimpleNamespace:
    """Turn what napari gives a writer into an object that reads like the layer."""
    arrays = {name: np.asarray(attributes[name], float) for name in ("scale", "translate")}
    return SimpleNamespace(**attributes | arrays | {"data": data, "ndim": len(data.shape)})
