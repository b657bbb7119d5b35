"""OME-Zarr, through zarr. Versions 0.1 to 0.5 are read, and 0.4, which most tools know, is written."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numcodecs import Blosc
from numpy.typing import DTypeLike

from napari_gnnseg.core.boxes import Box, boxes, chunk_shape
from napari_gnnseg.io.image_file import NO_UNITS, ImageFile, axes_named, channels_named, in_one_unit, seconds, symbol_of
from napari_gnnseg.io.lazy import Stored, transposed

# A viewer shows a plane of this side at once. Larger ones get a pyramid, which napari cannot paint on.
_COARSEST = 4096
_PROVENANCE = "gnnseg"
_OWN_ORDER = "gnnseg_axes"
"""The attribute with the order of the axes as they were given, if the specification made us store them in another."""
_TYPES = {"T": "time", "I": "index", "C": "channel", "Z": "space", "Y": "space", "X": "space"}
"""The kind of each axis, in the order that the specification demands."""


def read_zarr(place: Path | zarr.Group, *_: object) -> ImageFile:
    """Open an OME-Zarr image with all its levels, or a plain zarr array."""
    name = place.resolve() if isinstance(place, Path) else str(place.store_path)
    node = zarr.open(name, mode="r") if isinstance(place, Path) else place

    def stored(array: Any) -> Stored:
        return Stored(name, array.shape, array.dtype, array.__getitem__)

    if isinstance(node, zarr.Array):
        names = getattr(node.metadata, "dimension_names", None) or ome_attributes(node).get("_ARRAY_DIMENSIONS", ())
        return ImageFile(stored(node), axes_named(names))
    if "bioformats2raw.layout" in ome_attributes(node) and "0" in node and "1" not in node:
        node = node["0"]
    if not (pyramids := ome_attributes(node).get("multiscales")):
        raise ValueError(f"it is a group and no image; name one in it, of {', '.join(sorted(node)[:9]) or 'none'}")
    pyramid = pyramids[0]
    levels = [stored(node[level["path"]]) for level in pyramid["datasets"]]
    image = ImageFile(levels[0], coarser=tuple(levels[1:]), provenance=node.attrs.get(_PROVENANCE))
    image = replace(image, channel_names=_channel_names(node))
    if (axes := axis_letters(pyramid)) is None:
        return image
    own_order = node.attrs.get(_OWN_ORDER, axes)
    data, *coarser = (transposed(level, axes, own_order, name) for level in levels)
    return _calibrated(replace(image, data=data, axes=own_order, coarser=tuple(coarser)), pyramid, axes)


def _channel_names(group: Any) -> tuple[str, ...] | None:
    """Return the labels that the image's settings for viewers give its channels."""
    channels = (ome_attributes(group).get("omero") or {}).get("channels") or ()
    return channels_named(channel.get("label") for channel in channels)


def ome_attributes(node: Any) -> Any:
    """Return the OME metadata of a group, which since version 0.5 lie under a key of their own."""
    return node.attrs.get("ome", node.attrs)


def described_axes(pyramid: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the name, and maybe the type and unit, of each axis. Versions before 0.4 give only names, or nothing."""
    return [{"name": one} if isinstance(one, str) else one for one in pyramid.get("axes", "tczyx")]


def axis_letters(pyramid: dict[str, Any]) -> str | None:
    """Return the letters of the stored axes, if their names and types leave none in doubt."""
    by_type = {"time": "t", "channel": "c"}
    return axes_named(by_type.get(one.get("type", ""), one["name"]) for one in described_axes(pyramid))


def scale_and_shift(pyramid: dict[str, Any], level: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the size of a level's pixels and the place of its first, along each stored axis."""
    count = len(described_axes(pyramid))
    scale, shift = np.ones(count), np.zeros(count)
    for owner in (pyramid["datasets"][level], pyramid):
        for change in owner.get("coordinateTransformations") or ():
            scale = scale * change.get("scale", 1)
            shift = shift * change.get("scale", 1) + change.get("translation", 0)
    return scale, shift


def _calibrated(image: ImageFile, pyramid: dict[str, Any], axes: str) -> ImageFile:
    """Return the image with the pixel sizes, frame interval and position that the pyramid gives."""
    scale, shift = (dict(zip(axes, values.tolist(), strict=True)) for values in scale_and_shift(pyramid, 0))
    named = zip(axes, (one.get("unit") or "" for one in described_axes(pyramid)), strict=True)
    units = {letter: symbol_of(unit) for letter, unit in named if symbol_of(unit) not in NO_UNITS}
    unit, length_units = units.get("X"), {letter: units[letter] for letter in "ZYX" if letter in units}
    spacing = {letter: scale[letter] for letter in axes if letter in "ZYX" and scale[letter] > 0}
    origin = {letter: shift[letter] for letter in axes if letter in "ZYX"}
    if unit is not None:
        # The format demands a scale for every axis, so writers give an axis of unknown size a stand-in and no unit.
        stand_ins = (1, scale["X"])
        spacing = {letter: size for letter, size in spacing.items() if letter in units or size not in stand_ins}
        spacing, origin = in_one_unit(spacing, length_units, unit), in_one_unit(origin, length_units, unit)
    elif all(size == 1 for size in spacing.values()):
        spacing = {}
    interval = seconds(scale.get("T"), units.get("T"))
    return replace(image, spacing=spacing or None, unit=unit, interval=interval, origin=origin)


def holds_labels(path: Path, *_: object) -> bool:
    """Return whether the path is an OME-Zarr label image, by whichever tool."""
    try:
        return "image-label" in ome_attributes(zarr.open_group(path, mode="r"))
    except (ValueError, OSError):
        return False


def check_replaceable(path: Path) -> None:
    """Refuse to replace a store that holds anything but labels."""
    if path.is_dir() and any(path.iterdir()) and not holds_labels(path):
        raise ValueError(f"cannot write {path}: it holds something other than labels. Pass another name.")


def stored_order(axes: str) -> str:
    """Return the ``axes`` in the order in which OME-Zarr stores them."""
    return "".join(letter for letter in _TYPES if letter in axes)


def open_array(path: Path, shape: tuple[int, ...], dtype: DTypeLike, chunks: tuple[int, ...]) -> zarr.Array:
    """Return the array at ``path``, which is made if there is none."""
    return zarr.open_array(
        path,
        mode="a",
        shape=shape,
        dtype=np.dtype(dtype),
        chunks=chunks,
        fill_value=0,
        zarr_format=2,
        compressor=Blosc("lz4"),
        dimension_separator="/",
    )


def open_levels(path: Path, shape: tuple[int, ...], dtype: DTypeLike, axes: str) -> list[zarr.Array]:
    """Return the arrays of a pyramid, finest first. No reader sees an image until `describe_labels` is called."""
    shapes = [shape]
    while max(shapes[-1][axes.index(letter)] for letter in "YX") > _COARSEST:
        shapes.append(tuple((n + 1) // 2 if a in "YX" else n for n, a in zip(shapes[-1], axes, strict=True)))
    return [open_array(path / str(level), one, dtype, chunk_shape(one, axes)) for level, one in enumerate(shapes)]


def shrink(fine: zarr.Array, coarse: zarr.Array, axes: str, box: Box) -> None:
    """Fill a ``box`` of a level with the nearest pixels of the one before, for ids have no mean."""
    coarse[box] = fine.oindex[tuple(map(_nearest, box, fine.shape, coarse.shape))]


def _nearest(span: slice, fine_size: int, coarse_size: int) -> slice | np.ndarray:
    """Return the indices along one axis of a finer level that stand for the ``span`` of a coarser one."""
    step = round(fine_size / coarse_size)
    if step > 0 and abs(fine_size / step - coarse_size) < 1:
        return slice(step * span.start, step * span.stop, step)
    return (2 * np.arange(span.start, span.stop) + 1) * fine_size // (2 * coarse_size)


def fill_pyramid(levels: Sequence[zarr.Array], axes: str) -> None:
    """Fill each level but the finest from the one before it."""
    for fine, coarse in pairwise(levels):
        for box in boxes(coarse.shape, axes):
            shrink(fine, coarse, axes, box)


def fill_levels(levels: Sequence[zarr.Array], data: Any, axes: str) -> None:
    """Copy ``data``, which may be lazy, into the finest level, and fill the others from it."""
    for box in boxes(data.shape, axes):
        levels[0][box] = np.asarray(data[box])
    fill_pyramid(levels, axes)


def describe_labels(path: Path, image: ImageFile, axes: str, levels: int) -> None:
    """Make the arrays at ``path`` a label image with the calibration of ``image``. ``axes`` is their stored order."""
    steps, shift, units = image.geometry(axes)

    def level(number: int) -> dict[str, Any]:
        scale = [step * (2**number if letter in "YX" else 1) for letter, step in zip(axes, steps, strict=True)]
        return dataset_entry(number, scale, shift)

    fields = (
        {"name": letter.lower(), "type": _TYPES[letter], "unit": unit} for letter, unit in zip(axes, units, strict=True)
    )
    pyramid = {
        "name": "labels",
        "axes": [{key: value for key, value in one.items() if value} for one in fields],
        "datasets": [level(number) for number in range(levels)],
    }
    write_attributes(zarr.open_group(path, mode="a", zarr_format=2), pyramid, {}, image, axes)


def dataset_entry(level: int, scale: Sequence[float], shift: Sequence[float]) -> dict[str, Any]:
    """Return what a pyramid's metadata say about one of its levels."""
    changes = [
        {"type": "scale", "scale": list(map(float, scale))},
        {"type": "translation", "translation": list(map(float, shift))},
    ]
    return {"path": str(level), "coordinateTransformations": changes}


def write_attributes(
    group: zarr.Group, pyramid: dict[str, Any], image_label: dict[str, Any], labels: ImageFile, axes: str
) -> None:
    """Mark a group as a label image: of version 0.4 if it is a group of zarr's format 2, and otherwise of 0.5."""
    attributes: dict[str, Any]
    if group.metadata.zarr_format == 2:
        attributes = {"multiscales": [{"version": "0.4"} | pyramid], "image-label": {"version": "0.4"} | image_label}
    else:
        attributes = {"ome": {"version": "0.5", "multiscales": [pyramid], "image-label": image_label}}
    own_order = labels.axes or axes
    if set(own_order) <= set(axes) and list(own_order) != sorted(own_order, key=axes.index):
        attributes[_OWN_ORDER] = "".join(letter for letter in axes if letter not in own_order) + own_order
    if labels.provenance is not None:
        attributes[_PROVENANCE] = labels.provenance
    group.update_attributes(attributes)


def write_zarr(path: Path, image: ImageFile) -> None:
    """Write labels as a store of their own. `read_zarr` gives their axes back in the same order."""
    own_order = image.axes or "YX"
    axes = stored_order(own_order)
    data = transposed(image.data, own_order, axes, path)
    levels = open_levels(path, data.shape, data.dtype, axes)
    fill_levels(levels, data, axes)
    describe_labels(path, image, axes, len(levels))
