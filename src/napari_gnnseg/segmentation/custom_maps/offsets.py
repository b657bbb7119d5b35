"""Check the offsets that say which two pixels each map of affinities compares."""

from typing import Any

import numpy as np

from napari_gnnseg.core.layout import Layout

Offset = tuple[int, ...]


def check_offsets(offsets: Any, layout: Layout, count: int) -> list[Offset]:
    """Return the offsets of ``count`` maps as whole numbers, which follow the spatial axes in the image's order."""
    letters = spatial_axes(layout)
    sizes = [layout.shape[layout.axes.index(letter)] for letter in letters]
    example = [list(offset) for offset in nearest_offsets(layout)]
    try:
        rows = [np.asarray(offset, float) for offset in offsets]
    except (TypeError, ValueError):
        raise TypeError(f"offsets is {offsets!r}. Pass a list with one offset for each map, like {example}.") from None
    for row in rows:
        found = f"offsets has [{', '.join(f'{step:g}' for step in row.ravel())}]"
        if row.shape != (len(letters),) or not np.array_equal(row, row.round()):
            raise ValueError(f"{found}. Give each offset one whole number for each of {', '.join(letters)}.")
        if not row.any():
            raise ValueError(f"{found}, which compares a pixel with itself. Leave it out, together with its map.")
        if np.abs(row).sum() > 1 and (np.abs(row) >= sizes).any():
            raise ValueError(
                f"{found}, which reaches beyond the image's {tuple(sizes)} pixels along {letters}. "
                "Check the order of its axes, or leave it out, together with its map."
            )
    if len(rows) != count:
        raise ValueError(f"offsets lists {len(rows)}, but affinities has {count} maps. Pass one offset for each map.")
    return [tuple(map(int, row)) for row in rows]


def spatial_axes(layout: Layout) -> str:
    """Return the image's spatial axes in their stored order, with Z even if it has one plane."""
    return "".join(letter for letter in layout.axes if letter in "ZYX")


def nearest_offsets(layout: Layout) -> list[Offset]:
    """Return the offsets that maps have by default: to the pixel before, along each axis."""
    return [tuple(row) for row in (-np.eye(len(spatial_axes(layout)), dtype=int)).tolist()]


def in_frame(offsets: list[Offset], layout: Layout) -> list[Offset]:
    """Return the offsets along the axes of a frame. One that leads out of a single plane becomes zero."""
    order = [spatial_axes(layout).index(letter) for letter in layout.space]
    return [tuple(offset[axis] for axis in order) for offset in offsets]


def nearest_maps(offsets: list[Offset], space: str) -> list[int]:
    """Return for each axis of a frame which of its ``offsets`` leads to a direct neighbour."""
    lengths, found = np.abs(offsets), []
    for letter, unit in zip(space, np.eye(len(space), dtype=int), strict=True):
        matches = np.flatnonzero((lengths == unit).all(1))
        if not len(matches):
            raise ValueError(
                f"offsets has no step of one pixel along {letter} alone, and objects are connected by such steps. "
                "Add its map and its offset, or name that axis I to segment plane by plane."
            )
        found.append(int(matches[0]))
    return found
