"""A zip for ImageJ's ROI Manager, through roifile: a ROI for each object in each plane."""

import zipfile
from pathlib import Path

import numpy as np
from roifile import ROI_TYPE, ImagejRoi

from napari_gnnseg.io.exports.exported import MARK, Exported
from napari_gnnseg.io.exports.planes import numbered, planes_of
from napari_gnnseg.io.exports.tracing import Ring, outlines_of

_MOVE, _LINE, _CLOSE = 0, 1, 4
_SHORT = np.iinfo(np.int16).max
"""The largest coordinate of a plain ROI that all versions of ImageJ read."""


def write(path: Path, exported: Exported) -> None:
    """Write the ROIs. Each is named by its id, and by its frame and slice as ImageJ counts them, from 1."""
    layout = exported.layout
    with zipfile.ZipFile(path, "w") as archive:
        archive.comment = MARK.encode()
        for plane in planes_of(exported):
            t, z = plane.frame + 1 if layout.count > 1 else 0, plane.z + 1 if "Z" in layout.space else 0
            for (_, label), pieces in zip(numbered(plane, exported), outlines_of(plane), strict=True):
                roi = _roi([ring for piece in pieces for ring in piece])
                roi.name = f"{label}" + (f"-t{t}" if t else "") + (f"-z{z}" if z else "")
                # ImageJ takes the planes of a stack with one axis for slices, whatever they are.
                if t and z:
                    roi.t_position, roi.z_position = t, z
                else:
                    roi.position = t or z
                archive.writestr(f"{roi.name}.roi", roi.tobytes())


def is_own(path: Path) -> bool:
    """Return whether ``path`` is a zip that we wrote. One that ImageJ has saved again has lost our comment."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return archive.comment == MARK.encode()


def _roi(rings: list[Ring]) -> ImagejRoi:
    """Return a traced polygon, or a composite shape for an object with holes or several pieces."""
    points = np.array([point for ring in rings for point in ring[:-1]], np.int32)
    (left, top), (right, bottom) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
    roi = ImagejRoi(left=left, top=top, right=right, bottom=bottom)
    if len(rings) == 1 and max(right, bottom, len(points)) <= _SHORT:
        roi.roitype, roi.n_coordinates, roi.integer_coordinates = ROI_TYPE.TRACED, len(points), points - (left, top)
        return roi
    steps: list[int] = []
    for first, *others in rings:
        steps += _MOVE, *first, *(number for point in others for number in (_LINE, *point)), _CLOSE
    roi.roitype, roi.shape_roi_size, roi.multi_coordinates = ROI_TYPE.RECT, len(steps), np.array(steps, np.float32)
    return roi
