"""scikit-image's properties, measured on a crop around each object so that the labels may be lazy."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from napari_gnnseg.core.boxes import Box, grown, shape_of, within
from napari_gnnseg.core.columns import INTENSITY, SHAPE
from napari_gnnseg.measuring import perimeters
from napari_gnnseg.measuring.inputs import Inputs
from napari_gnnseg.measuring.sums import Bounds

_STATISTICS: dict[str, Any] = {"max": np.max, "mean": np.mean, "median": np.median, "min": np.min, "std": np.std}
_OF_THE_HULL = ("area_convex", "feret_diameter_max", "solidity")
_LARGEST_CROP = 1 << 28
_MOST_CROPPED, _MOST_TIMES_OVER = 1 << 30, 100
"""The crops together may have so many pixels, or else cover the frame so many times."""
Crop = tuple[int, np.ndarray, list[np.ndarray]]
"""An object's row, its mask, and each channel in the same box."""


def region_columns(inputs: Inputs, index: int, bounds: Bounds, tick: Callable[[int], None]) -> dict[str, dict]:
    """Return the columns of each of scikit-image's properties that ``inputs`` asks for, in the frame at ``index``.

    ``tick`` is called with the number of objects that are done.
    """
    of_shape, of_intensity = ([name for name in inputs.properties if name in kind] for kind in (SHAPE, INTENSITY))
    suffixes, spacing = inputs.image.suffixes if inputs.image and of_intensity else [], inputs.labels.spacing
    keys = [(name, "") for name in of_shape] + [(name, suffix) for suffix in suffixes for name in of_intensity]

    def measure(mask: np.ndarray, channels: list[np.ndarray], corner: np.ndarray) -> list[Any]:
        values = _shape_values(of_shape, mask, corner, spacing)
        for channel in channels:
            values += _intensity_values(of_intensity, mask, channel, corner, spacing)
        return values

    # A small cube gives each property's shape and type, also if there are no objects.
    cube = np.ones((2,) * len(spacing), bool)
    examples = map(np.asarray, measure(cube, [cube] * len(suffixes), np.zeros(len(spacing), int)))
    whole = ("bbox", "euler_number", "num_pixels")
    arrays = [
        np.zeros((len(bounds.ids), *example.shape), int if name in whole else float)
        for (name, _), example in zip(keys, examples, strict=True)
    ]
    with np.errstate(divide="ignore", invalid="ignore"):  # An object that is all dark has no weighted centroid.
        for done, (row, mask, channels) in enumerate(_crops(inputs, index, bounds, with_image=bool(suffixes))):
            tick(done)
            for array, value in zip(arrays, measure(mask, channels, bounds.starts[row]), strict=True):
                array[row] = value
    columns: dict[str, dict] = {name: {} for name, _ in keys}
    for (name, suffix), array in zip(keys, arrays, strict=True):
        for element in np.ndindex(array.shape[1:]):
            columns[name]["-".join([name, *map(str, element)]) + suffix] = array[(slice(None), *element)]
    return columns


def _crops(inputs: Inputs, index: int, bounds: Bounds, *, with_image: bool) -> Iterator[Crop]:
    """Yield each object. Those that begin in one part of the frame are read together, unless they reach far out."""
    labels, shape = inputs.labels, inputs.labels.layout.space_shape
    _check_crops(bounds, shape)
    sides = shape_of(labels.boxes[0])
    parts = np.ravel_multi_index(tuple((bounds.starts // sides).T), np.ceil(np.divide(shape, sides)).astype(int))
    order = np.argsort(parts, kind="stable")
    rows_by_part = np.split(order, np.searchsorted(parts[order], range(1, len(labels.boxes))))
    for part, rows in zip(labels.boxes, rows_by_part, strict=True):
        reach = [span.stop for span in grown(part, [side // 4 for side in sides], shape)]
        is_near = (bounds.stops[rows] <= reach).all(axis=1)
        for group in filter(len, [rows[is_near], *rows[~is_near, None]]):
            outer = _box(bounds.starts[group].min(axis=0), bounds.stops[group].max(axis=0))
            ids = labels.read(index, outer)
            channels = inputs.image.read(index, outer) if inputs.image and with_image else []
            for row in group.tolist():
                box = within(_box(bounds.starts[row], bounds.stops[row]), outer)
                yield row, ids[box] == bounds.ids[row], [channel[box] for channel in channels]


def _box(starts: np.ndarray, stops: np.ndarray) -> Box:
    return tuple(map(slice, starts.tolist(), stops.tolist()))


def _check_crops(bounds: Bounds, shape: Sequence[int]) -> None:
    """Refuse objects whose boxes would not fit in memory, or would take far longer than their pixels."""
    sizes = (bounds.stops - bounds.starts).prod(axis=1, dtype=float)
    remedy = "Leave out scikit-image's properties, or measure a part of the image."
    if sizes.max(initial=0) > _LARGEST_CROP:
        raise ValueError(
            f"The box around object {bounds.ids[sizes.argmax()]} has {sizes.max():,.0f} pixels, "
            f"and the limit is {_LARGEST_CROP:,}. {remedy}"
        )
    if sizes.sum() > max(_MOST_CROPPED, _MOST_TIMES_OVER * math.prod(shape)):
        raise ValueError(
            f"The boxes around the objects cover the image {sizes.sum() / math.prod(shape):,.0f} times, as if pieces "
            f"far apart shared an id, and the limit is {_MOST_TIMES_OVER}. {remedy}"
        )


def _region(mask: np.ndarray, intensities: np.ndarray | None, spacing: Sequence[float]) -> Any:
    from skimage.measure import regionprops

    return regionprops(mask.view(np.uint8), intensities, spacing=spacing)[0]


def _shape_values(names: list[str], mask: np.ndarray, corner: np.ndarray, spacing: Sequence[float]) -> list[Any]:
    """Measure a ``mask`` whose first pixel lies at ``corner``."""
    region: Any = _region(mask, None, spacing) if names else None

    def value(name: str) -> Any:
        if name == "bbox":
            return [*corner, *(corner + mask.shape)]
        if name == "centroid":
            return region.centroid + corner * spacing
        if name.startswith("perimeter") and spacing[0] != spacing[1]:
            return getattr(perimeters, name)(mask, spacing)
        if name in _OF_THE_HULL and mask.ndim == 3 and np.linalg.matrix_rank(region.coords - region.coords[0]) < 3:
            return np.nan  # scikit-image finds no hull of a flat object in a volume.
        return _value(region, name)

    return [value(name) for name in names]


def _intensity_values(
    names: list[str], mask: np.ndarray, channel: np.ndarray, corner: np.ndarray, spacing: Sequence[float]
) -> list[Any]:
    """Measure one ``channel`` under a ``mask``, without the pixels that are NaN or infinite."""
    known = mask & np.isfinite(channel)
    pixels = channel[known].astype(float)
    if not len(pixels):
        return [np.nan] * len(names)
    is_weighted = any("weighted" in name for name in names)
    region: Any = _region(mask, np.where(known, channel, 0), spacing) if is_weighted else None

    def value(name: str) -> Any:
        if name.startswith("intensity_"):
            return _STATISTICS[name.removeprefix("intensity_")](pixels)
        return region.centroid_weighted + corner * spacing if name == "centroid_weighted" else _value(region, name)

    return [value(name) for name in names]


def _value(region: Any, name: str) -> Any:
    """Return a property. scikit-image gives Hu's moments only without a spacing, but the normalised ones with any."""
    if name.endswith("_hu"):
        from skimage.measure import moments_hu

        return moments_hu(region[name.replace("_hu", "_normalized")])
    return region[name]
