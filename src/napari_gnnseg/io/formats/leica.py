"""Leica's LIF. liffile finds its XML and its blocks of pixels, which are uncompressed and so are memory-mapped."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from liffile import LifFile

from napari_gnnseg.io.formats.acquisitions import RGB, Acquisition, Place
from napari_gnnseg.io.image_file import channels_named

_AXES = {1: "X", 2: "Y", 3: "Z", 4: "T", 5: "emission", 6: "rotation", 9: "excitation", 10: "tile", 11: "loop"}
_SPECTRA = ("emission", "excitation")
_RED_GREEN_BLUE = ["1", "2", "3"]
_DESCRIPTION = "Data/Image/ImageDescription"


class Axis(NamedTuple):
    """One axis of an image. Its ``origin`` and ``step`` are in metres or seconds, and its ``stride`` is in bytes."""

    size: int = 1
    stride: int = 0
    origin: float = 0
    step: float = 0


class Channel(NamedTuple):
    """The byte of the file at which a channel's first pixel lies, and the type of its pixels."""

    start: int
    dtype: np.dtype


def acquisitions_in(path: Path) -> list[Acquisition]:
    """Describe each image of a LIF file, in the order of the project's tree."""
    found = []
    with LifFile(path) as file:
        for name, image in _images(file.xml_element.findall("Element")[0]):
            block = file.memory_blocks[image.findall("Memory")[0].attrib["MemoryBlockID"]]
            if block.offset + block.size > path.stat().st_size:
                raise EOFError(f"the pixels of {name} end after the file does")
            if block.size:
                found.append(_acquisition(path, name, image, block.offset))
    return found


def _images(folder: Element, prefix: str = "") -> Iterator[tuple[str, Element]]:
    """Yield the images under a folder, with their paths. liffile's own list may drop images that share a name."""
    for child in folder.findall("Children/Element"):
        name = prefix + child.get("Name", "")
        if child.find(_DESCRIPTION) is not None:
            yield name, child
        yield from _images(child, f"{name}/")


def _acquisition(path: Path, name: str, image: Element, start: int) -> Acquisition:
    axes = {"Y": Axis(), "X": Axis()} | dict(map(_axis, image.findall(f"{_DESCRIPTION}/Dimensions/*")))
    described = image.findall(f"{_DESCRIPTION}/Channels/*")
    is_rgb = sorted(one.get("ChannelTag", "") for one in described) == _RED_GREEN_BLUE
    if is_rgb:
        described.sort(key=lambda one: one.attrib["ChannelTag"])
    channels = [Channel(start + int(one.attrib["BytesInc"]), _dtype(one)) for one in described]
    names = {axis: _wavelengths(axes[axis]) for axis in _SPECTRA if axis in axes}
    # A sweep of wavelengths with one detector is a set of channels.
    if len(channels) == 1 and names:
        swept = next(iter(names))
        sweep, (detector,) = axes.pop(swept), channels
        channels = [detector._replace(start=detector.start + n * sweep.stride) for n in range(sweep.size)]
        channel_names = names.pop(swept) if sweep.size > 1 else None
    else:
        channel_names = channels_named(map(_channel_name, described))
    return Acquisition(
        name,
        {axis: one.size for axis, one in axes.items()} | {RGB if is_rgb else "C": len(channels)},
        np.result_type(*(one.dtype for one in channels)),
        partial(_read, path, axes, channels),
        {axis: abs(axes[axis].step) * 1e6 for axis in "ZYX" if axis in axes},
        axes.get("T", Axis()).step or None,
        {**names, "C": channel_names},
    )


def _axis(dimension: Element) -> tuple[str, Axis]:
    """Return an axis with its name. Its length runs from the middle of the first pixel to that of the last."""
    values = dimension.attrib
    size, number = int(values["NumberOfElements"]), int(values["DimID"])
    is_calibrated = size > 1 and values.get("Unit") in ("m", "s")
    step = float(values["Length"]) / (size - 1) if is_calibrated else 0
    return _AXES.get(number, f"axis {number}"), Axis(size, int(values["BytesInc"]), float(values["Origin"]), step)


def _dtype(channel: Element) -> np.dtype:
    kind = "f" if channel.get("DataType") == "1" else "u"
    width = next(width for width in (1, 2, 4, 8) if 8 * width >= int(channel.attrib["Resolution"]))
    return np.dtype(f"<{kind}{width}")


def _channel_name(channel: Element) -> str | None:
    """Return the name of the channel's dye, or else that of the colour in which it is shown."""
    dye = channel.findtext("ChannelProperty[Key='DyeName']/Value") or ""
    return dye.removeprefix("Leica/") or channel.get("LUTName")


def _wavelengths(sweep: Axis) -> tuple[str, ...]:
    return tuple(f"{(sweep.origin + n * sweep.step) * 1e9:.4g} nm" for n in range(sweep.size))


def _read(
    path: Path, axes: dict[str, Axis], channels: list[Channel], place: Place, step: int, rows: slice, columns: slice
) -> np.ndarray:
    """Return a part of a plane."""
    stored, y, x = np.memmap(path, np.uint8, "r"), axes["Y"], axes["X"]
    skipped = sum(place[axis] * one.stride for axis, one in axes.items())

    def part(channel: Channel) -> np.ndarray:
        plane = np.ndarray((y.size, x.size), channel.dtype, stored, channel.start + skipped, (y.stride, x.stride))
        return plane[rows, columns].copy()

    return np.stack([part(one) for one in channels], axis=-1) if RGB in place else part(channels[place["C"]])
