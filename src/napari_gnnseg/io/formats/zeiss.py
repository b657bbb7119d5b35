"""Zeiss's CZI, through czifile. A scene is put together from its tiles as they are read."""

import math
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from czifile import CziFile

from napari_gnnseg.io.formats.acquisitions import RGB, Acquisition, Place, typical_interval
from napari_gnnseg.io.formats.zeiss_tiles import Tile, read_tile, tiles_in
from napari_gnnseg.io.image_file import channels_named

_AXES = {"B": "block", "V": "view", "I": "illumination", "R": "rotation", "H": "phase", "T": "T", "C": "C", "Z": "Z"}
_DIMENSIONS = "Metadata/Information/Image/Dimensions"


class Scene:
    """The tiles of one scene, sorted by their plane and their level of the pyramid.

    ``reduction`` is the factor by which each level is smaller than the one before.
    """

    def __init__(self, path: Path, tiles: list[Tile], reduction: int) -> None:
        finest = [tile for tile in tiles if tile.extent == tile.shape[:2]]
        if not finest:
            raise NotImplementedError("it has no pixels at its stated resolution. Export it as OME-TIFF.")
        self._path, self._samples = path, min(finest[0].shape[-1], 3)
        self.dtype = np.result_type(*{tile.dtype for tile in finest})
        corners = np.array([(tile.place["Y"], tile.place["X"]) for tile in finest])
        self._top, self._left = corners.min(0).tolist()
        height, width = ((corners + [tile.extent for tile in finest]).max(0) - corners.min(0)).tolist()
        self.indices = {axis: sorted({tile.place.get(letter, 0) for tile in finest}) for letter, axis in _AXES.items()}
        self.sizes = {axis: len(indices) for axis, indices in self.indices.items()} | {"Y": height, "X": width}
        if self._samples == 3:
            self.sizes[RGB] = 3
        self._planes: dict[int, dict[tuple[int, ...], list[Tile]]] = defaultdict(dict)
        for tile in tiles:
            plane = tuple(tile.place.get(letter, 0) for letter in _AXES)
            self._planes[_step(tile, reduction)].setdefault(plane, []).append(tile)
        complete = [step for step, planes in self._planes.items() if step and len(planes) >= len(self._planes[1])]
        self.steps = tuple(sorted(complete))

    def read(self, place: Place, step: int, rows: slice, columns: slice) -> np.ndarray:
        """Return a part of a plane, from the tiles that reach into it. Where there is none, it is 0."""
        height, width = rows.stop - rows.start, columns.stop - columns.start
        part = np.zeros((height, width, self._samples), self.dtype)
        plane = tuple(indices[place[axis]] for axis, indices in self.indices.items())
        for tile in self._planes[step].get(plane, ()):
            top = (tile.place["Y"] - self._top) // step - rows.start
            left = (tile.place["X"] - self._left) // step - columns.start
            if -tile.shape[0] < top < height and -tile.shape[1] < left < width:
                pixels = read_tile(self._path, tile)[max(-top, 0) : height - top, max(-left, 0) : width - left]
                part[max(top, 0) :, max(left, 0) :][: pixels.shape[0], : pixels.shape[1]] = pixels
        return part if self._samples == 3 else part[..., 0]


def _step(tile: Tile, reduction: int) -> int:
    """Return the width of a tile's pixels, or 0 if it belongs to no level."""
    if tile.extent == tile.shape[:2]:
        return 1
    level = round(math.log(max(tile.extent) / max(tile.shape[:2]), reduction))
    return reduction**level if level > 0 else 0


def acquisitions_in(path: Path) -> list[Acquisition]:
    """Describe each scene of a CZI file. Its grey channels and its colour channels are separate acquisitions."""
    with CziFile(path) as file:
        tiles = tiles_in(file)
        xml = ElementTree.fromstring(file.metadata() or "<none/>")
        attachments = file.attachments() if file.header.attachment_directory_position else ()
        times = [one.data() for one in attachments if one.attachment_entry.name == "TimeStamps"]
    # The list of tiles may lie before them, and so survive when the end of the file is lost.
    read_tile(path, max(tiles, key=lambda tile: tile.entry.file_position))
    groups = defaultdict(list)
    for tile in tiles:
        groups[tile.place.get("S", 0), tile.shape[-1] > 1].append(tile)
    scene_names = {one.get("Index"): one.get("Name") for one in xml.findall(f"{_DIMENSIONS}/S/Scenes/Scene")}
    channel_names = dict(enumerate(one.get("Name") for one in xml.findall(f"{_DIMENSIONS}/Channels/Channel")))
    distances = xml.findall("Metadata/Scaling/Items/Distance")
    spacing = {one.attrib["Id"]: float(one.findtext("Value") or 0) * 1e6 for one in distances}
    spacing = {axis: size for axis, size in spacing.items() if axis in ("Z", "Y", "X")}
    planned = float(xml.findtext(f"{_DIMENSIONS}/T/Positions/Interval/Increment") or 0)
    interval = typical_interval(times[0] if times else []) or planned or None
    reduction = max(int(xml.findtext(f"{_DIMENSIONS}/S//MinificationFactor") or 0), 2)
    found = []
    for (number, _), own in sorted(groups.items()):
        scene = Scene(path, own, reduction)
        name = scene_names.get(str(number)) or f"scene {number}"
        names = {"C": channels_named(map(channel_names.get, scene.indices["C"]))}
        found.append(Acquisition(name, scene.sizes, scene.dtype, scene.read, spacing, interval, names, scene.steps))
    return found
