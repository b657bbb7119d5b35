"""The Graph Exchange File Format, through geff: a node for each object in each frame, and an edge for each link."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from geff import GeffMetadata
from geff.core_io import write_arrays

from napari_gnnseg.io.exports.exported import Exported
from napari_gnnseg.io.image_file import UNITS, ImageFile


def write(path: Path, exported: Exported) -> None:
    """Write the graph. Its nodes are numbered from 1, by track and then by time."""
    objects = exported.objects.sort_values(["label", "t"]).drop(columns=["parent", "i"], errors="ignore")
    labels = objects["label"].to_numpy()
    tracks, firsts, rows, counts = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
    first = dict(zip(tracks.tolist(), firsts.tolist(), strict=True))
    last = dict(zip(tracks.tolist(), (firsts + counts - 1).tolist(), strict=True))
    goes_on = np.flatnonzero(labels[1:] == labels[:-1])
    divisions = np.array([(last[mother], first[child]) for child, (mother,) in exported.parents.items()], int)
    edges = np.vstack([np.column_stack([goes_on, goes_on + 1]), divisions.reshape(-1, 2)])

    in_time = tracks[np.argsort(objects["t"].to_numpy()[firsts], kind="stable")].tolist()
    # A slash in a channel's name would make a group within the store.
    columns = {re.sub(r'[/\\:*?"<>|]', "_", name): objects[name].to_numpy() for name in objects}
    for name, ids in _tracklets_and_lineages(in_time, exported).items():
        columns[name] = np.array([ids[track] for track in tracks.tolist()], np.uint64)[rows]
    metadata = GeffMetadata.model_validate(
        {
            "directed": True,
            "axes": _axes([name for name in "tzyx" if name in objects], exported.labels),
            "node_props_metadata": {},
            "edge_props_metadata": {},
            "track_node_props": {"tracklet": "track_id", "lineage": "lineage_id"},
            "extra": {"gnnseg": {"holds": "tracks"}},
        }
    )
    properties: Any = {name: {"values": values, "missing": None} for name, values in columns.items()}
    write_arrays(
        path, np.arange(1, len(labels) + 1, dtype=np.uint64), properties, (edges + 1).astype(np.uint64), {}, metadata
    )


def is_own(path: Path) -> bool:
    """Return whether ``path`` is a store that we wrote, to which no other array or group has been added."""
    try:
        store = zarr.open_group(path, mode="r")
        return "gnnseg" in store.attrs["geff"]["extra"] and set(store) == {"nodes", "edges"}
    except (ValueError, OSError, LookupError, TypeError):
        return False


def _tracklets_and_lineages(tracks: list[int], exported: Exported) -> dict[str, dict[int, int]]:
    """Name the tracklet and the family of each of ``tracks``, in which mothers come before their daughters.

    GEFF's tracklets end only at divisions, so an only daughter goes on with her mother's.
    """
    daughters = Counter(mother for (mother,) in exported.parents.values())
    tracklets, lineages = dict[int, int](), dict[int, int]()
    for track in tracks:
        mother = exported.parents.get(track, [None])[0]
        tracklets[track] = tracklets[mother] if mother is not None and daughters[mother] == 1 else track
        lineages[track] = track if mother is None else lineages[mother]
    return {"track_id": tracklets, "lineage_id": lineages}


def _axes(names: list[str], labels: ImageFile) -> list[dict[str, Any]]:
    """Describe the axes. Time is in frames, and positions are in the unit of the spacing."""
    time: dict[str, Any] = {"name": "t", "type": "time"}
    if labels.data is not None:
        time["unit"] = "frame"
    if labels.interval is not None:
        time |= {"scale": labels.interval, "scaled_unit": "second"}
    unit = UNITS[labels.unit][0] if labels.unit is not None and labels.unit in UNITS else None
    return [time, *({"name": name, "type": "space", "unit": unit} for name in names[1:])]
