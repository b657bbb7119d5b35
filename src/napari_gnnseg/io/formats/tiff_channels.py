"""The names of a TIFF's channels, from OME's or ImageJ's metadata."""

from typing import Any
from xml.etree import ElementTree

from tifffile import TiffFile, TiffPageSeries

from napari_gnnseg.io.image_file import channels_named


def channel_names_of(tiff: TiffFile, series: TiffPageSeries) -> tuple[str, ...] | None:
    """Return the name of each channel of a ``series``, or None if the file gives none."""
    if series.kind == "ome":
        images = ElementTree.fromstring(tiff.ome_metadata or "").findall("{*}Image")
        channels = images[tiff.series.index(series)].findall("{*}Pixels/{*}Channel")
        return channels_named(channel.get("Name") or channel.get("Fluor") for channel in channels)
    if series.kind == "imagej":
        return _from_labels(tiff.imagej_metadata or {})
    return None


def _from_labels(metadata: dict[str, Any]) -> tuple[str, ...] | None:
    """ImageJ labels each plane. The labels name the channels if all the labelled planes of a channel agree."""
    count, labels = metadata.get("channels", 1), metadata.get("Labels", [])
    if count == 1 or isinstance(labels, str):
        return None
    # Any further lines of a label hold the plane's metadata.
    titles = [label.partition("\n")[0] for label in labels]
    by_channel = [set(titles[channel::count]) - {""} for channel in range(count)]
    if any(len(own) > 1 for own in by_channel):
        return None
    return channels_named(min(own, default=None) for own in by_channel)
