"""The pixel sizes and the frame interval of a TIFF. A size that the file does not give is left out."""

import math
import re
from dataclasses import replace
from typing import Any

from tifffile import RESUNIT, TiffFile, TiffPage, TiffPageSeries, xml2dict

from napari_gnnseg.io.image_file import NO_UNITS, UNITS, ImageFile, in_one_unit, seconds, symbol_of

_INCH = 25_400
"""In micrometres, as are the values of ``_MICROMETRES``."""
_MICROMETRES = {RESUNIT.INCH: _INCH, RESUNIT.CENTIMETER: 1e4, RESUNIT.MILLIMETER: 1e3, RESUNIT.MICROMETER: 1}
_SCREEN_DPI = (72, 96, 120, 144, 192)
_PRINTER_DPI = (150, 180, 200, 240, 300, 350, 360, 400, 600, 720, 1200, 1440, 2400, 4800)
_LARGEST_PIXEL = {RESUNIT.INCH: 2.5, RESUNIT.CENTIMETER: 100}
"""Micrometres. Programs for screens and print fill in the resolution tags in these units, whatever the picture."""
_TIFFFILE_S_IMAGEJ = "1.11a"
_UNKNOWN = ImageFile(None)


def calibration_of(tiff: TiffFile, series: TiffPageSeries) -> ImageFile:
    """Return the spacing, unit and interval from the writing program's metadata, or else the resolution tags."""
    page = series.keyframe
    if series.kind == "ome":
        images = xml2dict(tiff.ome_metadata or "")["OME"]["Image"]
        return _ome((images[tiff.series.index(series)] if isinstance(images, list) else images)["Pixels"])
    metadata = (tiff.shaped_metadata or [{}])[0]
    if "PhysicalSizeX" in metadata or "TimeIncrement" in metadata:
        return _ome(metadata)
    if lsm := tiff.lsm_metadata:
        sizes = {axis: lsm.get(f"VoxelSize{axis}", 0) * 1e6 for axis in "ZYX"}
        return replace(_known(sizes, "µm"), interval=seconds(lsm.get("TimeIntervall"), "s"))
    if (stk := tiff.stk_metadata) and stk.get("SpatialCalibration"):
        return _metamorph(stk)
    if page.is_svs and (size := re.search(r"\|\s*MPP = ([\d.]+)", page.description)):
        return _known({"X": float(size[1])}, "µm")
    imagej = tiff.imagej_metadata or {}
    found = _imagej(page, imagej) if "unit" in imagej or "spacing" in imagej else _resolution(page)
    return replace(found, interval=seconds(imagej.get("finterval"), imagej.get("tunit", "s")))


def _known(sizes: dict[str, float], unit: str | None, units: dict[str, str] | None = None) -> ImageFile:
    """Keep the real sizes, in one ``unit``. Some may have other ``units``."""
    units = units or {}
    if unit is not None:
        sizes = {axis: size for axis, size in sizes.items() if units.get(axis, unit) not in NO_UNITS}
    sizes = {axis: size for axis, size in sizes.items() if 0 < size < math.inf}
    if unit is not None:
        sizes = in_one_unit(sizes, {axis: own for axis, own in units.items() if axis in sizes}, unit)
    if (side := sizes.get("X", sizes.get("Y"))) is None or (unit is None and set(sizes.values()) == {1}):
        return _UNKNOWN
    # With one side given, the pixels are square.
    return ImageFile(None, spacing={"Y": side, "X": side} | sizes, unit=unit)


def _unit(name: object) -> str | None:
    return None if name is None or (symbol := symbol_of(str(name))) in NO_UNITS else symbol


def _is_usual_dpi(dpi: float) -> bool:
    """Return whether this is a screen's or a printer's resolution, maybe rounded to whole dots per centimetre."""
    is_rounded = abs(dpi / 2.54 - round(dpi / 2.54)) < 1e-3
    return any(abs(dpi - usual) <= (2.54 if is_rounded else usual / 1000) for usual in (*_SCREEN_DPI, *_PRINTER_DPI))


def _unless_for_display(found: ImageFile) -> ImageFile:
    """Drop a pixel size that is only a screen's or a printer's resolution. Those never come with a depth."""
    if found.spacing is None or "Z" in found.spacing or found.unit not in UNITS:
        return found
    dpi = _INCH / (found.spacing["X"] * UNITS[found.unit][1] * 1e6)
    return _UNKNOWN if _is_usual_dpi(dpi) else found


def _ome(pixels: dict[str, Any]) -> ImageFile:
    sizes = {axis: float(pixels[key]) for axis in "XYZ" if (key := f"PhysicalSize{axis}") in pixels}
    units = {axis: _unit(pixels.get(f"PhysicalSize{axis}Unit", "µm")) for axis in sizes}
    found = _known(sizes, units.get("X", units.get("Y")), {axis: own or "pixel" for axis, own in units.items()})
    interval = seconds(pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"))
    return replace(_unless_for_display(found), interval=interval)


def _metamorph(metadata: dict[str, Any]) -> ImageFile:
    sizes = {axis: float(metadata.get(f"{axis}Calibration", 0)) for axis in "YX"}
    sizes["Z"] = abs(float(metadata.get("ZDistance", [0])[0]))
    return _known(sizes, _unit(metadata.get("CalibrationUnits")))


def _tag_sizes(page: TiffPage) -> dict[str, float]:
    return {axis: 1 / dots for axis, dots in zip("XY", page.resolution, strict=True) if dots > 0}


def _resolution(page: TiffPage) -> ImageFile:
    sizes = _tag_sizes(page)
    if (factor := _MICROMETRES.get(page.resolutionunit)) is None:
        return _UNKNOWN if _is_usual_dpi(page.resolution[0]) else _known(sizes, None)
    sizes = {axis: size * factor for axis, size in sizes.items()}
    if sizes.get("X", 0) > _LARGEST_PIXEL.get(page.resolutionunit, math.inf):
        return _UNKNOWN
    return _unless_for_display(_known(sizes, "µm"))


def _imagej(page: TiffPage, metadata: dict[str, Any]) -> ImageFile:
    sizes, unit = _tag_sizes(page), _unit(metadata.get("unit"))
    if unit == "inch":
        # ImageJ takes a picture's dots per inch for a calibration, and saves them as one.
        if sizes.get("X", 0) * _INCH > _LARGEST_PIXEL[RESUNIT.INCH]:
            return _UNKNOWN
        inches = sizes | {"Z": abs(metadata.get("spacing", 0))}
        return _known({axis: size * _INCH for axis, size in inches.items()}, "µm")
    if unit is None and _is_usual_dpi(page.resolution[0]):
        return _UNKNOWN
    units = {axis: symbol_of(str(metadata[key])) for axis, key in (("Y", "yunit"), ("Z", "zunit")) if key in metadata}
    found = _unless_for_display(_known(sizes | {"Z": abs(metadata.get("spacing", 0))}, unit, units))
    if found.spacing and "Z" not in found.spacing | units and _means_a_step_of_one(metadata, found.spacing["X"]):
        return replace(found, spacing=found.spacing | {"Z": 1.0})
    return found


def _means_a_step_of_one(metadata: dict[str, Any], width: float) -> bool:
    """Return whether a missing Z step means 1, which ImageJ leaves out. That must also make a likely voxel."""
    by_imagej = str(metadata.get("ImageJ")) != _TIFFFILE_S_IMAGEJ
    return by_imagej and metadata.get("slices", 1) > 1 and 1 / 20 <= width <= 1
