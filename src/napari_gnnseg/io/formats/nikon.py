"""Nikon's ND2, through the library nd2."""

from functools import partial
from pathlib import Path
from threading import Lock

import nd2
import numpy as np

from napari_gnnseg.io.formats.acquisitions import RGB, Acquisition, Place, typical_interval
from napari_gnnseg.io.image_file import channels_named

_AXES = {"S": RGB, "P": "position", "U": "loop"}
_WITHIN_FRAME = ("C", "Y", "X", RGB)
_TIMED_FRAMES = 16


def acquisitions_in(path: Path) -> list[Acquisition]:
    """Describe the one acquisition of an ND2 file."""
    with nd2.ND2File(path) as file:
        sizes = {"Y": 1, "X": 1} | {_AXES.get(axis, axis): size for axis, size in file.sizes.items()}
        channels = file.metadata.channels or []
        names = {"C": channels_named(one.channel.name for one in channels), "position": _position_names(file)}
        read = partial(_read, file, Lock(), sizes)
        return [Acquisition("", sizes, file.dtype, read, _spacing(file), _interval(file), names)]


def _spacing(file: nd2.ND2File) -> dict[str, float]:
    """Return the sizes that were calibrated. The library gives 1 for the others."""
    if not file.metadata.channels:
        return {}
    volume = file.metadata.channels[0].volume
    steps = zip("XYZ", volume.axesCalibration, volume.axesCalibrated, strict=True)
    return {axis: float(size) for axis, size, is_known in steps if is_known}


def _position_names(file: nd2.ND2File) -> tuple[str, ...] | None:
    points = [point for loop in file.experiment if loop.type == "XYPosLoop" for point in loop.parameters.points]
    return channels_named(point.name for point in points)


def _interval(file: nd2.ND2File) -> float | None:
    """Return the seconds between time points as they were recorded, for the planned period is often 0 or too short."""
    if "T" not in file.sizes or file.is_legacy:
        return None
    firsts = [n for n, place in enumerate(file.loop_indices) if sum(place.values()) == place["T"]]
    recorded = [n for n in firsts[:_TIMED_FRAMES] if n < file.attributes.sequenceCount]
    frames = [file.frame_metadata(n) for n in recorded]
    return typical_interval([one.channels[0].time.relativeTimeMs / 1000 for one in frames if not isinstance(one, dict)])


def _read(
    file: nd2.ND2File, lock: Lock, sizes: dict[str, int], place: Place, step: int, rows: slice, columns: slice
) -> np.ndarray:
    """Return a part of a plane. The file is open only meanwhile, so that it can be moved or deleted at other times."""
    number = 0
    for axis, size in sizes.items():
        if axis not in _WITHIN_FRAME:
            number = number * size + place[axis]
    shape = (sizes.get("C", 1), sizes["Y"], sizes["X"], *([3] if RGB in sizes else []))
    with lock, file:
        part = file.read_frame(number).reshape(shape)[place.get("C", 0), rows, columns].copy()
    # A colour camera's samples are stored with blue first, and the library leaves them so.
    return part[..., ::-1] if RGB in sizes and not file.is_legacy else part
