"""Reading a napari layer's pixels, axes and calibration, without importing napari or Qt."""

from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from napari_gnnseg.core.axes import SPATIAL
from napari_gnnseg.core.tracked import parents_of
from napari_gnnseg.io.formats import TIFF, format_of
from napari_gnnseg.io.formats.tiff import pixel_proportions
from napari_gnnseg.io.image_file import UNITS, ImageFile, in_one_unit, letter_of, seconds, symbol_of
from napari_gnnseg.io.lazy import naming


def is_layer(image: object) -> bool:
    """Return whether ``image`` is a napari layer, or a `snapshot` of one."""
    return all(hasattr(image, name) for name in ("data", "multiscale", "axis_labels"))


def layer_data(layer: Any, level: int = 0) -> Any:
    """Return the layer's array, or that of one ``level`` if it is a pyramid."""
    # Converting a whole pyramid to an array would give its coarsest level.
    return layer.data[level] if layer.multiscale else layer.data


def snapshot(layer: Any, level: int = 0) -> Any:
    """Return one level of ``layer`` as it is now, as a layer-like object that another thread can read safely."""
    return SimpleNamespace(
        data=layer_data(layer, level),
        multiscale=False,
        scale=layer_scale(layer) * (layer.downsample_factors[level] if level else 1),
        rgb=getattr(layer, "rgb", False),
        metadata={"orientation": layer_orientation(layer), "parents": parents_of(layer)},
        **{name: getattr(layer, name) for name in ("name", "axis_labels", "ndim", "translate", "units")},
    )


def layer_orientation(layer: Any) -> int:
    """Return the EXIF orientation. Our reader puts it in the metadata, and napari's leaves it in the file."""
    if (recorded := getattr(layer, "metadata", {}).get("orientation", 0)) in range(1, 9):
        return int(recorded)
    if (path := _opened_by_napari(layer)) is not None:
        with suppress(ValueError), naming(path):  # The file may be gone, or be a URL.
            return format_of(path).orientation(path)
    return 1


def layer_scale(layer: Any) -> np.ndarray:
    """Return the layer's scale. An image that napari's reader left without one gets its TIFF's, in pixel widths."""
    path, is_image = _opened_by_napari(layer), hasattr(layer, "rgb")
    if path is not None and is_image and format_of(path) is TIFF and set(layer.scale) == {1}:
        with suppress(ValueError), naming(path):
            return np.array(pixel_proportions(path, tuple(layer_data(layer).shape))[: layer.ndim])
    return layer.scale


def _opened_by_napari(layer: Any) -> Path | None:
    """Return the layer's file, if it was opened by napari's own reader, which keeps only the pixels."""
    source: Any = getattr(layer, "source", None)
    return Path(source.path) if getattr(source, "path", None) and source.reader_plugin == "napari" else None


def placement(layer: Any) -> tuple[tuple[float, ...], ...]:
    """Return the shape, scale and translation, which are equal for layers that can be channels of one image."""
    return tuple(layer_data(layer).shape), tuple(layer.scale), tuple(layer.translate)


def layer_axes(layer: Any) -> str | None:
    """Return the axes that the layer's axis labels name, or None if any is unknown. The last two default to YX."""
    defaults = ["?"] * (layer.ndim - 2) + ["Y", "X"]
    axes = "".join(letter_of(name) or d for name, d in zip(layer.axis_labels, defaults, strict=True))
    return None if "?" in axes else axes + "C" * getattr(layer, "rgb", False)


def layer_spacing(layer: Any, axes: str) -> list[float]:
    """Return the size of a pixel along each spatial axis of ``axes``."""
    return layer_file(layer, axes).steps(axes)


def layer_file(layer: Any, axes: str) -> ImageFile:
    """Return the layer's finest level with its calibration, as if it had been read from a file."""
    # An RGB layer has no scale for its last axis.
    steps, starts = (dict(zip(axes, x.tolist(), strict=False)) for x in (abs(layer_scale(layer)), layer.translate))
    names = dict(zip(axes, map(str, layer.units), strict=False))
    units = {letter: symbol_of(name) for letter, name in names.items() if letter in SPATIAL}
    unit = units["X"] if units.get("X") in UNITS else None

    def spatial(lengths: dict[str, float]) -> dict[str, float]:
        own = {letter: lengths[letter] for letter in units}
        return own if unit is None or not set(units.values()) <= set(UNITS) else in_one_unit(own, units, unit)

    # Beside a calibrated plane, a depth with no unit is only napari's default or our reader's stand-in.
    if unit is not None and units.get("Z") == "pixel" and steps["Z"] in (1, steps["X"]):
        del units["Z"]
    interval = seconds(steps.get("T"), names.get("T"))
    return ImageFile(
        layer_data(layer), axes, spatial(steps), unit, layer_orientation(layer), interval, origin=spatial(starts)
    )
