"""OME-Zarr, through zarr. Versions 0.1 to 0.5 are read, and 0.4, which most tools know, is written."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numcodecs import Blosc
from numpy.typing import DTypeLike

from napari_gnnseg.boxes import Box, boxes, chunk_shape
from napari_gnnseg.formats.image_file import UNITS, ImageFile, axes_named, in_one_unit, seconds, symbol_of
from napari_gnnseg.lazy import Stored

# A viewer shows a plane of this side at once. Larger ones get a pyramid, which napari cannot paint on.
_COARSEST = 4096
_PROVENANCE = "gnnseg"
_TYPES = {"T": "time", "Z": "space", "Y": "space", "X": "space"}


def read_zarr(place: Path | zarr.Group) -> ImageFile:
    node = zarr.open(place, mode="r") if isinstance(place, Path) else place
    name = place if isinstance(place, Path) else str(place.store_path)

    def stored(array: Any) -> Stored:
        return Stored(name, array.shape, array.dtype, array.__getitem__)

    if isinstance(node, zarr.Array):
        names = getattr(node.metadata, "dimension_names", None) or _notes(node).get("_ARRAY_DIMENSIONS", ())
        return ImageFile(stored(node), axes_named(names))
    if "bioformats2raw.layout" in _notes(node) and "0" in node and "1" not in node:
        node = node["0"]
    if not (pyramids := _notes(node).get("multiscales")):
        raise ValueError(f"it is a group and no image; name one in it, of {', '.join(sorted(node)[:9]) or 'none'}")
    pyramid = pyramids[0]
    data, *coarser = (stored(node[level["path"]]) for level in pyramid["datasets"])
    described = [{"name": one} if isinstance(one, str) else one for one in pyramid.get("axes", "tczyx")]
    by_type = {"time": "t", "channel": "c"}
    if (axes := axes_named(by_type.get(one.get("type", ""), one["name"]) for one in described)) is None:
        return ImageFile(data, coarser=tuple(coarser))
    scale, shift = np.ones(len(axes)), np.zeros(len(axes))
    for owner in (pyramid["datasets"][0], pyramid):
        for change in owner.get("coordinateTransformations", ()):
            scale, shift = scale * change.get("scale", 1), shift * change.get("scale", 1) + change.get("translation", 0)
    units = {letter: symbol_of(one["unit"]) for letter, one in zip(axes, described, strict=True) if one.get("unit")}
    lengths, unit = {letter: units[letter] for letter in "ZYX" if letter in units}, units.get("X")

    def spatial(values: np.ndarray) -> dict[str, float]:
        found = {letter: value for letter, value in zip(axes, values.tolist(), strict=True) if letter in "ZYX"}
        return found if unit is None else in_one_unit(found, lengths, unit)

    interval = seconds(float(scale[axes.index("T")]), units.get("T")) if "T" in axes else None
    provenance = node.attrs.get(_PROVENANCE)
    return ImageFile(data, axes, spatial(scale), unit, 1, interval, spatial(shift), tuple(coarser), False, provenance)


def holds_labels(path: Path) -> bool:
    try:
        return "image-label" in _notes(zarr.open_group(path, mode="r"))
    except (ValueError, OSError):
        return False


def _notes(node: Any) -> Any:
    return node.attrs.get("ome", node.attrs)


def open_array(path: Path, shape: tuple[int, ...], dtype: DTypeLike, chunks: tuple[int, ...]) -> zarr.Array:
    """The array at ``path``, which is made if there is none."""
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
    """The arrays of a pyramid, finest first. It is no image to any reader until `describe` has been called."""
    shapes = [shape]
    while max(shapes[-1][axes.index(letter)] for letter in "YX") > _COARSEST:
        shapes.append(tuple((n + 1) // 2 if a in "YX" else n for n, a in zip(shapes[-1], axes, strict=True)))
    return [open_array(path / str(level), one, dtype, chunk_shape(one, axes)) for level, one in enumerate(shapes)]


def shrink(fine: zarr.Array, coarse: zarr.Array, axes: str, box: Box) -> None:
    """Fill a ``box`` of a level with every other pixel of the one before, for ids have no mean."""
    spans = zip(box, axes, strict=True)
    coarse[box] = fine[tuple(slice(2 * s.start, 2 * s.stop, 2) if a in "YX" else s for s, a in spans)]


def fill_pyramid(levels: list[zarr.Array], axes: str) -> None:
    for fine, coarse in pairwise(levels):
        for box in boxes(coarse.shape, axes):
            shrink(fine, coarse, axes, box)


def describe(path: Path, image: ImageFile, axes: str, levels: int) -> None:
    named = dict.fromkeys("ZYX", UNITS[image.unit][0]) if image.unit is not None and image.unit in UNITS else {}
    units = named | ({"T": "second"} if image.interval else {})
    steps, origin = (image.spacing or {}) | {"T": image.interval or 1.0}, image.origin or {}

    def level(number: int) -> dict[str, Any]:
        scale = [float(steps.get(letter, 1) * (2**number if letter in "YX" else 1)) for letter in axes]
        shift = {"type": "translation", "translation": [float(origin.get(letter, 0)) for letter in axes]}
        return {"path": str(number), "coordinateTransformations": [{"type": "scale", "scale": scale}, shift]}

    fields = ({"name": letter.lower(), "type": _TYPES.get(letter), "unit": units.get(letter)} for letter in axes)
    pyramid = {
        "version": "0.4",
        "name": "labels",
        "axes": [{key: value for key, value in one.items() if value} for one in fields],
        "datasets": [level(number) for number in range(levels)],
    }
    notes: Any = {"multiscales": [pyramid], "image-label": {"version": "0.4"}}
    if image.provenance is not None:
        notes[_PROVENANCE] = image.provenance
    zarr.open_group(path, mode="a", zarr_format=2).attrs.update(notes)


def write_zarr(path: Path, image: ImageFile) -> None:
    axes = image.axes or "YX"
    levels = open_levels(path, image.data.shape, image.data.dtype, axes)
    for box in boxes(image.data.shape, axes):
        levels[0][box] = np.asarray(image.data[box])
    fill_pyramid(levels, axes)
    describe(path, image, axes, len(levels))
