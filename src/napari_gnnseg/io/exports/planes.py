"""Reading labels part by part into the runs of each plane, from which outlines and masks are written."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from napari_gnnseg.core.arrays import check_ids
from napari_gnnseg.core.boxes import Box
from napari_gnnseg.core.labels import Runs
from napari_gnnseg.io.exports.exported import Exported

_OBJECTS_TO_A_REPORT = 256


class Plane(NamedTuple):
    """The objects of one plane, as runs of pixels. The runs are in the order of their object, row and start."""

    frame: int
    z: int
    ids: np.ndarray
    objects: np.ndarray
    """Each run's index among the ``ids``."""
    rows: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


def planes_of(exported: Exported, *, transposed: bool = False) -> Iterator[Plane]:
    """Yield each plane, empty ones too. With ``transposed``, the runs go down the columns."""
    layout = exported.layout
    for frame in range(layout.count):
        for depths, boxes in groupby(layout.boxes(), lambda box: box[:-2]):
            parts = [_runs_in(exported, frame, box, transposed) for box in boxes]
            z, ids, rows, starts, stops = map(np.concatenate, zip(*parts, strict=True))
            span = range(depths[0].start, depths[0].stop) if depths else range(1)
            order = np.lexsort((starts, rows, ids, z))
            for depth, runs in zip(span, np.split(order, np.searchsorted(z[order], span[1:])), strict=True):
                yield _joined(frame, depth, ids[runs], rows[runs], starts[runs], stops[runs])


def numbered(plane: Plane, exported: Exported) -> Iterator[tuple[int, int]]:
    """Yield the index and the id of each of the plane's objects, and report the progress through all planes."""
    layout, count = exported.layout, len(plane.ids)
    depth = layout.space_shape[0] if "Z" in layout.space else 1
    for number, label in enumerate(plane.ids.tolist()):
        if number % _OBJECTS_TO_A_REPORT == 0:
            exported.report("export", (plane.frame * depth + plane.z) * count + number, layout.count * depth * count)
        yield number, label


def _runs_in(exported: Exported, frame: int, box: Box, transposed: bool) -> tuple[np.ndarray, ...]:
    """Return the plane, the id, the row, the start and the stop of each run in a ``box``."""
    layout = exported.layout
    if layout.count == 1:
        exported.report("read", 0, 0)
    part = check_ids(layout.read(exported.labels.data, frame, box), "labels")
    part, corner = part.reshape(-1, *part.shape[-2:]), [0, *(span.start for span in box)][-3:]
    if transposed:
        part, corner = np.ascontiguousarray(part.swapaxes(1, 2)), [corner[0], corner[2], corner[1]]
    runs = Runs(part)
    ids = runs.ids[runs.rows]
    z, rows, starts = np.array(np.unravel_index(runs.starts[ids != 0], part.shape)) + np.array(corner)[:, None]
    return z, ids[ids != 0], rows, starts, starts + runs.lengths[ids != 0]


def _joined(frame: int, z: int, ids: np.ndarray, rows: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> Plane:
    """Join the sorted runs that a seam between two parts has cut."""
    begins = np.ones(len(ids), bool)
    begins[1:] = (ids[1:] != ids[:-1]) | (rows[1:] != rows[:-1]) | (starts[1:] != stops[:-1])
    distinct, objects = np.unique(ids[begins], return_inverse=True)
    return Plane(frame, z, distinct, objects, rows[begins], starts[begins], stops[np.roll(begins, -1)])
