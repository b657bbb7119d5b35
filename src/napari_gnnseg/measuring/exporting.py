"""`export`, which writes objects and their tracks for other programs."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from napari_gnnseg.core.arrays import check_ids
from napari_gnnseg.core.tracked import Parents, check_parents, mothers_of, still_true
from napari_gnnseg.io.exports import check_export, write_export
from napari_gnnseg.io.exports.exported import Exported
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.layers import is_layer
from napari_gnnseg.io.points import Points, is_table, plain_name, points_of
from napari_gnnseg.measuring.inputs import Inputs
from napari_gnnseg.measuring.table import table_of
from napari_gnnseg.tracking.any_tool import spacing_of
from napari_gnnseg.tracking.label_stack import LabelStack

log = logging.getLogger("napari_gnnseg.api")
_TRACK_NAMES, _PARENT_NAMES = ("track", "trackid", "particle", "label"), ("parent", "parentid", "parenttrackid")


def export(
    labels: Any,
    path: str | PathLike[str],
    *,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    parents: Mapping[int, Any] | None = None,
    overwrite: bool = False,
) -> Path:
    """Write tracks for other programs. The file appears whole or not at all.

    Parameters
    ----------
    labels : array, napari layer, DataFrame or path
        A movie of labels in which each object keeps its id, or points with their tracks as `link` returns them.
    path : path
        A name that ends in ``.geff`` or ``.csv``. A name without a suffix gives a folder in the layout of the Cell
        Tracking Challenge.
    axes : str, optional
        As for `link`.
    spacing : sequence of float, optional
        A pixel's size along each spatial axis. Positions come out in its unit. The default is that of the labels' file
        or layer.
    parents : dict, optional
        For each daughter's id, a list with her mother's. The default is what `tracks` gives.
    overwrite : bool
        Whether an earlier export at ``path`` may be replaced. Nothing else ever is.

    Returns
    -------
    Path
        Where it was written.

    Examples
    --------
    >>> import tempfile
    >>> import napari_gnnseg as gs
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = gs.export([[[1, 1]], [[2, 3]]], f"{folder}/tracks.csv", parents={2: [1], 3: [1]})
    ...     [line.split(",")[-1] for line in path.read_text().split()]
    ['parent', '0', '1', '1']
    """
    path, given = Path(path).expanduser(), None if parents is None else check_parents(parents)
    labels = np.asarray(labels) if isinstance(labels, list | tuple) else labels
    has_points = _are_tracked_points(labels, axes)
    export_format = check_export(path, [labels], overwrite, has_labels=not has_points)
    if has_points:
        exported = _of_points(labels, spacing, given)
    else:
        stack = LabelStack.of(labels, axes, spacing)
        stack = stack.movie() if export_format.needs_movie else stack
        table, found = table_of(Inputs(stack if given is None else replace(stack, recorded=given)), lambda *_: None)
        exported = Exported(table, table, found, replace(stack.metadata, data=stack.ids))
    if given is not None and (lost := sorted(given.keys() - exported.parents.keys())):
        log.warning(
            "The parents of %s tracks, such as %s, are left out: a track is missing or out of order.",
            len(lost),
            lost[0],
        )
    if merged := [child for child, mothers in exported.parents.items() if len(mothers) > 1]:
        raise ValueError(f"parents gives track {merged[0]} several mothers. Pass at most one for each track.")
    write_export(path, exported, overwrite)
    return path


def _are_tracked_points(given: Any, axes: str | None) -> bool:
    """Return whether ``given`` is a table, a Tracks layer, or an array with the columns track, t, (z,) y and x."""
    if is_layer(given):
        if hasattr(given, "symbol"):
            raise ValueError("A Points layer has no tracks. Link it first, and export the result.")
        return hasattr(given, "graph")
    shape: Any = getattr(given, "shape", ())
    return is_table(given) or (len(shape) == 2 and shape[1] in (4, 5) and str(axes).upper() != "YX")


def _of_points(given: Any, spacing: Sequence[float] | None, parents: Parents | None) -> Exported:
    """Check points with their tracks. A table keeps all its columns as they are."""
    if is_table(given):
        points = points_of(given)
        tracks, listed = _tracks_in(points.table)
    else:
        array = np.asarray(given.data if is_layer(given) else given)
        points, tracks, listed = points_of(array[:, 1:]), _whole(array[:, 0]), {}
        if is_layer(given):
            points, listed = replace(points, scale=tuple(given.scale[1:])), check_parents(given.graph)
    parents = still_true(listed if parents is None else parents, tracks, points.times)
    objects = _objects(points, tracks, spacing).assign(parent=mothers_of(tracks, parents))
    if (twice := objects.duplicated(["label", "t"])).any():
        raise ValueError(f"Track {tracks[twice.argmax()]} has several points at one time. Link the points first.")
    table = objects.rename(columns={"label": "track"}) if points.table is None else points.table
    table = table.drop(columns="parent", errors="ignore").assign(parent=objects["parent"].to_numpy())
    return Exported(objects, table, parents, ImageFile(None))


def _objects(points: Points, tracks: np.ndarray, spacing: Sequence[float] | None) -> Any:
    """Return the points as a table with the column names of `measure`."""
    import pandas as pd

    times = points.times.astype(int) if (points.times % 1 == 0).all() else points.times
    places = dict(zip(points.space.lower(), (points.places * spacing_of(points, spacing)).T, strict=True))
    return pd.DataFrame({"label": tracks, "t": times, **places})


def _tracks_in(table: Any) -> tuple[np.ndarray, Parents]:
    """Return the track of each row of a table, and the parents that it lists."""
    # The names that `link` gives come last, so they win over any that differ from them only in case.
    columns = {plain_name(name): name for name in sorted(table.columns, key=lambda name: name in ("track", "parent"))}
    track, parent = (
        next((columns[name] for name in own if name in columns), None) for own in (_TRACK_NAMES, _PARENT_NAMES)
    )
    if track is None:
        raise ValueError("The table has no column track. Link its points first, and export the result.")
    tracks = _whole(table[track].to_numpy())
    mothers = np.zeros_like(tracks) if parent is None else _whole(table[parent].fillna(0).clip(lower=0).to_numpy())
    return tracks, check_parents(dict(zip(tracks.tolist(), mothers.tolist(), strict=True)))


def _whole(ids: np.ndarray) -> np.ndarray:
    if ids.dtype.kind not in "iuf" and len(ids):
        raise ValueError("The tracks' ids are not numbers. Link the points first, and export the result.")
    return check_ids(ids, "The column of tracks") if len(ids) else ids.astype(int)
