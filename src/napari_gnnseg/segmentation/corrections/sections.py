"""Cutting the square sections that the outliner sees out of a frame."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_gnnseg.core.boxes import Box, shape_of
from napari_gnnseg.segmentation.corrections.evidence import Evidence
from napari_gnnseg.segmentation.corrections.outliner import FIELD, Section


def box_around(
    evidence: Evidence, centre: Sequence[float], diameter: float, normal: int = 0
) -> tuple[Box, list[tuple[int, int]]]:
    """Return the box of a section within the frame, and its `Section.margins`.

    In a volume the section lies across the axis ``normal``, along which the box is one pixel thick.
    """
    box, margins = [], []
    for axis, (at, step, size) in enumerate(zip(centre, evidence.spacing, evidence.shape, strict=True)):
        middle = round(at)
        if len(centre) == 3 and axis == normal:
            box.append(slice(middle, middle + 1))
            continue
        reach = max(round(FIELD * diameter / step / 2), 2)
        box.append(slice(max(middle - reach, 0), min(middle + reach + 1, size)))
        margins.append((max(reach - middle, 0), max(middle + reach + 1 - size, 0)))
    return tuple(box), margins


def section_of(
    evidence: Evidence, box: Box, margins: Any, taken: np.ndarray, stroke: np.ndarray, normal: int = 0
) -> Section:
    """Return the section in a `box_around`. ``taken`` has the box's shape, and ``stroke`` has points of the frame."""
    drawn = np.zeros(shape_of(box), bool)
    places = stroke - [span.start for span in box]
    drawn[*places[((places >= 0) & (places < drawn.shape)).all(1)].T] = True
    if evidence.missing is not None:
        taken = taken | evidence.missing[box]
    maps = [evidence.picture(box), evidence.boundaries(box), evidence.depths(box), evidence.segments(box), taken, drawn]
    picture, boundaries, depths, segments, taken, drawn = (
        np.ascontiguousarray(x.squeeze(normal) if len(box) == 3 else x) for x in maps
    )
    return Section(picture, boundaries, depths, segments, taken, drawn, margins)
