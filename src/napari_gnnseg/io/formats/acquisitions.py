"""What CZI, ND2 and LIF have in common: a file holds acquisitions, which are read plane by plane.

Each of these formats has a function that describes a file's acquisitions. This module turns them into series with our
axes, and reads those lazily.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import product
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from napari_gnnseg.io.formats import format_of
from napari_gnnseg.io.formats.series import choose_series, description
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.lazy import Stored, one_per_axis

Place = dict[str, int]
"""An index along each of some axes."""
RGB = "RGB"
"""The name of the axis of a colour camera's three samples."""


@dataclass(frozen=True)
class Acquisition:
    """A set of planes that the microscope recorded together."""

    name: str
    sizes: dict[str, int]
    """The length of each axis. Any but T, C, Z, Y, X and `RGB` is named by a word, such as "position"."""
    dtype: np.dtype
    read: Callable[[Place, int, slice, slice], np.ndarray]
    """``read(place, step, rows, columns)`` returns a part of a plane (Y, X) or (Y, X, 3), at a level of the pyramid."""
    spacing: dict[str, float]
    """In micrometres. A size that is unknown is left out, or is 0."""
    interval: float | None = None
    names: dict[str, tuple[str, ...] | None] = field(default_factory=dict)
    """The names of the entries along an axis, such as those of the channels."""
    steps: tuple[int, ...] = (1,)
    """The width of a pixel at each level of the pyramid."""


@dataclass(frozen=True)
class Series:
    """One image: an acquisition, at one place along each of the axes for which we have no letter."""

    acquisition: Acquisition
    fixed: Place

    @property
    def name(self) -> str:
        """The acquisition's name, followed by that of each fixed place."""
        words = [self.acquisition.name]
        for axis, index in self.fixed.items():
            names = self.acquisition.names.get(axis) or ()
            words.append(names[index] if index < len(names) else f"{axis} {index}")
        return " ".join(words).strip()

    def sizes(self, step: int = 1) -> dict[str, int]:
        """Return the length of each axis at a level of the pyramid. Axes of length 1 are left out, but for Y and X."""
        own = self.acquisition.sizes
        stacked = {axis: own[axis] for axis in "TCZ" if own.get(axis, 1) > 1 and axis not in self.fixed}
        plane = {axis: -(-own[axis] // step) for axis in "YX"}
        return stacked | plane | ({RGB: 3} if RGB in own else {})

    def __str__(self) -> str:
        return description(self.name, self.acquisition.dtype, tuple(self.sizes().values()))


def read_series(describe: str, path: Path, ids: bool, number: int | None) -> ImageFile:
    """Open the file's only series, or the one with this ``number``. ``describe`` is the format's function, by name."""
    series = choose_series(_series_in(describe, path), number, str)
    acquisition, sizes = series.acquisition, series.sizes()
    levels = [
        Stored(
            path,
            tuple(series.sizes(step).values()),
            acquisition.dtype,
            # Only names and numbers are sent to other processes, where the file is described again.
            partial(_read_part, describe, path.absolute(), number or 0, step),
        )
        for step in acquisition.steps
    ]
    spacing = {axis: size for axis, size in acquisition.spacing.items() if axis in sizes and size > 0}
    names = acquisition.names.get("C")
    return ImageFile(
        levels[0],
        "".join(sizes).replace(RGB, "C"),
        spacing if "X" in spacing else None,
        "µm" if "X" in spacing else None,
        interval=acquisition.interval if "T" in sizes else None,
        coarser=tuple(levels[1:]),
        opacity=RGB in sizes,
        channel_names=None if RGB in sizes else names,
    )


def list_series(describe: str, path: Path) -> list[tuple[str, Path, int | None]]:
    """Return the name, path and number of each series in the file."""
    return [(one.name or f"series {number}", path, number) for number, one in enumerate(_series_in(describe, path))]


def typical_interval(times: Any) -> float | None:
    """Return the median step between these times, or None if they do not advance."""
    step = float(np.median(np.diff(times))) if len(times) > 1 else 0.0
    return step if step > 0 else None


def _series_in(describe: str, path: Path) -> list[Series]:
    status = path.stat()
    return _described(describe, path.absolute(), (status.st_mtime_ns, status.st_size))


@lru_cache(8)
def _described(describe: str, path: Path, version: tuple[int, int]) -> list[Series]:
    """Return the series of a file. ``version`` changes with the file, which keeps the cache fresh."""
    if not format_of(path).recognises(path):
        raise ValueError(f"it is not in the format {path.suffix[1:].upper()}, although it has that suffix")
    acquisitions_in = resolve_name(f"{__package__}.{describe}")
    try:
        acquisitions = acquisitions_in(path)
    except (NotImplementedError, MemoryError, PermissionError):
        raise
    except Exception as error:
        # The libraries fail in many ways on a short file, and none of their messages says so.
        raise ValueError("it is truncated or damaged. Copy it from the microscope again.") from error
    return [series for acquisition in acquisitions for series in _divided(acquisition)]


def _divided(acquisition: Acquisition) -> Iterator[Series]:
    """Yield a series for each place along the further axes. Channels that are colour pictures count as such an axis."""
    kept = {"T", "Z", "Y", "X", RGB if RGB in acquisition.sizes else "C"}
    further = {axis: range(size) for axis, size in acquisition.sizes.items() if axis not in kept and size > 1}
    for indices in product(*further.values()):
        yield Series(acquisition, dict(zip(further, indices, strict=True)))


def _read_part(describe: str, path: Path, number: int, step: int, index: Any) -> np.ndarray:
    """Return ``series[index]``, reading only the planes that it touches, and only its box of each."""
    series = _series_in(describe, path)[number]
    acquisition, sizes = series.acquisition, series.sizes(step)
    entries = one_per_axis(index, len(sizes))
    wanted = {axis: np.arange(sizes[axis])[entry] for axis, entry in zip(sizes, entries, strict=True)}
    shape = [len(indices) for indices in wanted.values() if indices.ndim]
    part = np.empty([indices.size for indices in wanted.values()], acquisition.dtype)
    if not part.size:
        return part.reshape(shape)
    stacked = [axis for axis in sizes if axis in "TCZ"]
    rows, columns = (slice(int(wanted[axis].min()), int(wanted[axis].max()) + 1) for axis in "YX")
    first = dict.fromkeys(acquisition.sizes, 0) | series.fixed
    for at in np.ndindex(part.shape[: len(stacked)]):
        place = first | {axis: int(wanted[axis].flat[n]) for axis, n in zip(stacked, at, strict=True)}
        box = acquisition.read(place, step, rows, columns)
        box = box.take(wanted["Y"].ravel() - rows.start, 0).take(wanted["X"].ravel() - columns.start, 1)
        part[at] = box.take(wanted[RGB].ravel(), 2) if RGB in wanted else box
    return part.reshape(shape)
