"""COCO's JSON for instances: an image for each plane, and a run-length mask for each object in it."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from napari_gnnseg.io.exports.exported import Exported
from napari_gnnseg.io.exports.json_files import is_own_json, write_json
from napari_gnnseg.io.exports.planes import numbered, planes_of
from napari_gnnseg.io.movies import frame_paths, is_frame_folder

is_own = is_own_json


def write(path: Path, exported: Exported) -> None:
    """Write the images, one category and the annotations. Each annotation has its object's id as ``label``."""
    members = {"info": {}, "licenses": [], "categories": [{"id": 1, "name": "object"}], "images": _images(exported)}
    write_json(path, members, "annotations", _annotations(exported))


def _images(exported: Exported) -> list[dict[str, Any]]:
    """Describe each plane. Those of one file share its name, and differ in their ``frame`` or ``z``."""
    layout, path = exported.layout, exported.image_path
    *depth, height, width = layout.space_shape
    files = frame_paths(path) if is_frame_folder(path) else []
    names = [one.name for one in files] if len(files) == layout.count else [path.name] * layout.count
    return [
        {"id": number, "file_name": names[frame], "height": height, "width": width}
        | ({"frame": frame} if layout.count > 1 else {})
        | ({"z": z[0]} if z else {})
        for number, (frame, *z) in enumerate(np.ndindex(layout.count, *depth), 1)
    ]


def _annotations(exported: Exported) -> Iterator[dict[str, Any]]:
    (height, width), ids = exported.layout.space_shape[-2:], count(1)
    for image_id, plane in enumerate(planes_of(exported, transposed=True), 1):
        bounds = np.searchsorted(plane.objects, np.arange(len(plane.ids) + 1))
        # COCO counts the pixels down the columns, and lists the lengths of the gaps and the runs in turn.
        changes = np.column_stack([plane.starts, plane.stops]) + height * plane.rows[:, None]
        for number, label in numbered(plane, exported):
            runs = slice(bounds[number], bounds[number + 1])
            counts = np.diff([0, *changes[runs].ravel().tolist(), height * width]).tolist()
            left, right = int(plane.rows[runs.start]), int(plane.rows[runs.stop - 1]) + 1
            top, bottom = int(plane.starts[runs].min()), int(plane.stops[runs].max())
            yield {
                "id": next(ids),
                "image_id": image_id,
                "category_id": 1,
                "label": label,
                "iscrowd": 0,
                "area": sum(counts[1::2]),
                "bbox": [left, top, right - left, bottom - top],
                "segmentation": {"size": [height, width], "counts": _without_empty_runs(counts)},
            }


def _without_empty_runs(counts: list[int]) -> list[int]:
    """Join the runs that go on from the foot of one column to the head of the next."""
    joined = counts[:2]
    for gap, run in zip(counts[2::2], [*counts[3::2], 0], strict=True):
        if gap:
            joined += gap, run
        else:
            joined[-1] += run
    return joined if joined[-1] else joined[:-1]
