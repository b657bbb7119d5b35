"""GeoJSON as QuPath imports it: a detection for each object in each plane, in pixels, with its measurements."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from napari_gnnseg.io.exports.exported import Exported
from napari_gnnseg.io.exports.json_files import is_own_json, write_json
from napari_gnnseg.io.exports.planes import numbered, planes_of
from napari_gnnseg.io.exports.tracing import outlines_of

is_own = is_own_json


def write(path: Path, exported: Exported) -> None:
    """Write a collection of features, each named by its object's id."""
    write_json(path, {"type": "FeatureCollection"}, "features", _features(exported))


def _features(exported: Exported) -> Iterator[dict[str, Any]]:
    table, length = exported.objects, exported.layout.length
    names, values, ids = list(table), table.to_numpy(float), table["label"].to_numpy()
    frames = np.zeros(len(table), int) + np.asarray(table.get("i", 0)) * length + np.asarray(table.get("t", 0))
    for plane in planes_of(exported):
        first, last = np.searchsorted(frames, [plane.frame, plane.frame + 1])
        rows = first + np.searchsorted(ids[first:last], plane.ids)
        for (number, label), pieces in zip(numbered(plane, exported), outlines_of(plane), strict=True):
            kind, coordinates = ("Polygon", pieces[0]) if len(pieces) == 1 else ("MultiPolygon", pieces)
            # QuPath counts from 0, and the channel -1 stands for all.
            place = {"c": -1, "z": plane.z, "t": plane.frame}
            measured = zip(names, values[rows[number]].tolist(), strict=True)
            properties = {
                "objectType": "detection",
                "name": str(label),
                "measurements": {name: value for name, value in measured if math.isfinite(value)},
            }
            geometry = {"type": kind, "coordinates": coordinates, "plane": place}
            yield {"type": "Feature", "geometry": geometry, "properties": properties}
