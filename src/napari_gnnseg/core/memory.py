"""Estimating the memory that a segmentation needs, and refusing what the machine cannot hold."""

import math
from contextlib import suppress
from pathlib import Path

import psutil

from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.options import MAX_PIXELS, MAX_RESULT, MAX_TOTAL

LIBRARIES = 800_000_000
"""Bytes, with a model loaded."""
# Bytes for each pixel of the frame that is being worked on, and of each of the others.
WORKED_ON, _KEPT, _LABELS = 20, 9, 4
_LIMIT_FILES = {"": "/sys/fs/cgroup{}/memory.max", "memory": "/sys/fs/cgroup/memory{}/memory.limit_in_bytes"}
STREAM = 'Pass out="labels.zarr" to stream the labels to disk'


class TooLarge(ValueError):
    """The work does not fit in memory."""


def machine_memory() -> int:
    """Return the machine's memory in bytes, or the limit of the container or cluster job that this runs in."""
    limits = [psutil.virtual_memory().total]
    with suppress(OSError):
        for _, kind, group in (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()):
            for level in (Path(group), *Path(group).parents) if kind in _LIMIT_FILES else ():
                with suppress(OSError, ValueError):
                    limits.append(int(Path(_LIMIT_FILES[kind].format(level)).read_bytes()))
    return min(limits)


def check_memory(layout: Layout, keeps: str = "all", advice: str = STREAM, *, to_read: int = 0) -> None:
    """Raise `TooLarge` if the work would not fit in memory.

    ``keeps`` says what is held of finished frames: "all", only the "labels", or "nothing". ``to_read`` is the number
    of bytes per pixel of an input that is not in memory yet.
    """
    frame, total = math.prod(layout.space_shape), math.prod(layout.shape)
    each, most = {"all": (_KEPT, MAX_TOTAL), "labels": (_LABELS, MAX_RESULT), "nothing": (0, math.inf)}[keeps]
    needed = LIBRARIES + WORKED_ON * frame + each * (total - frame) + to_read * (total if keeps == "all" else frame)
    if frame > MAX_PIXELS:
        limit = f"the limit in memory is {MAX_PIXELS:,} in an image or volume"
    elif total > most:
        limit = f"the limit in memory is {most:,}"
    elif needed > (room := machine_memory()):
        limit = f"this machine has {room / 1e9:,.1f} GB"
    else:
        return
    raise TooLarge(
        f"image has {total:,} pixels, which would need about {needed / 1e9:,.0f} GB, and {limit}. "
        f"{advice}, or take a part of the image or a coarser level."
    )
