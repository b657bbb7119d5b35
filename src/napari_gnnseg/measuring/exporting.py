"""`export`, which writes objects, their outlines and their tracks for other programs."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from napari_gnnseg.core.arrays import check_ids
from napari_gnnseg.core.progress import Report, reporting, ticking
from napari_gnnseg.core.tracked import Parents, check_parents, mothers_of, still_true
from napari_gnnseg.io.exports import export_format_of
from napari_gnnseg.io.exports.exported import Exported
from napari_gnnseg.io.exports.writing import check_export, write_export
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.layers import is_layer
from napari_gnnseg.io.points import Points, is_table, plain_name, points_of
from napari_gnnseg.measuring.inputs import Inputs
from napari_gnnseg.measuring.painting import painted
from napari_gnnseg.measuring.table import part_ticker, table_of
from napari_gnnseg.tracking.any_tool import spacing_of
from napari_gnnseg.tracking.label_stack import LabelStack

log = logging.getLogger("napari_gnnseg.api")
_TRACK_NAMES, _PARENT_NAMES = ("track", "trackid", "particle", "label"), ("parent", "parentid", "parenttrackid")


def export(
    labels: Any,
    path: str | PathLike[str],
    *,
    image: Any = None,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    series: int | None = None,
    objects: Iterable[int] | None = None,
    properties: str | Iterable[str] = (),
    within: Any = None,
    parents: Mapping[int, Any] | None = None,
    overwrite: bool = False,
    progress: bool | Report = True,
) -> Path:
    """Write outlines, tables, tracks or a cut-out for other programs. The file appears whole or not at all.

    Parameters
    ----------
    labels : array, napari layer, DataFrame or path
        Ids, with 0 for the background, or points with their tracks as `link` returns them.
    path : path
        Its suffix chooses the format: ``.geojson`` for QuPath, ``.zip`` for ImageJ's ROIs, ``.json`` for COCO, ``.csv``
        for a table, ``.png`` or ``.mov`` for a cut-out with transparency, and ``.geff`` for tracks. A name without a
        suffix gives a folder in the layout of the Cell Tracking Challenge.
    image : array, napari layer, list of layers or path, optional
        The labels' image, which a cut-out needs. Tables and GeoJSON get its intensities, and COCO its file's name.
    axes : str, optional
        As for `measure`. For tables, tracks and ``.mov``, a stack whose axes have no names is a movie.
    spacing : sequence of float, optional
        A pixel's size along each spatial axis. Measurements come out in its unit, and outlines always in pixels. The
        default is that of the labels' file or layer.
    series : int, optional
        As for `measure`.
    objects : list of int, optional
        The ids to export. The default is all.
    properties, within : optional
        More measurements for a table, GEFF or GeoJSON, as for `measure`.
    parents : dict, optional
        For each daughter's id, a list with her mother's. The default is what `tracks` gives.
    overwrite : bool
        Whether an earlier export at ``path`` may be replaced. Nothing else ever is.
    progress : bool or callable
        As for `segment`.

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
    has_points = _are_tracked_points(labels, axes, path)
    kind = check_export(
        path, [labels, image, within], overwrite, has_labels=not has_points, has_image=image is not None
    )
    if has_points:
        if properties or any(one is not None for one in (image, objects, within)):
            raise ValueError("labels holds points, so image, objects, properties and within do not apply.")
        _write(path, _of_points(labels, spacing, given), given, overwrite)
        return path
    # In outlines, depth and time are kept apart, so a guess would put them in the wrong planes.
    is_movie = kind.suffix not in (".geojson", ".zip", ".json")
    options: dict[str, Any] = {"axes": axes, "spacing": spacing, "series": series, "within": within}
    inputs = Inputs.of(labels, image=image, properties=properties, movie=is_movie or given is not None, **options)
    stack = inputs.labels.movie() if kind.needs_movie else inputs.labels
    stack = stack if given is None else replace(stack, recorded=given)
    with reporting(progress) as report:
        stack = stack if objects is None else _only(stack, objects, report)
        table, found = table_of(replace(inputs, labels=stack), report) if kind.has_table else (None, given or {})
        source, image_path = inputs.image.source if inputs.image else None, _image_path(image, path)
        exported = Exported(table, table, found, replace(stack.metadata, data=stack.ids), source, image_path, report)
        _write(path, exported, given, overwrite)
    return path


def _write(path: Path, exported: Exported, given: Parents | None, overwrite: bool) -> None:
    """Write the export, after comparing its parents with those that the caller has ``given``."""
    if given is not None and (lost := sorted(given.keys() - exported.parents.keys())):
        log.warning(
            "The parents of %s tracks, such as %s, are left out: a track is missing or out of order.",
            len(lost),
            lost[0],
        )
    if merged := [child for child, mothers in exported.parents.items() if len(mothers) > 1]:
        raise ValueError(f"parents gives track {merged[0]} several mothers. Pass at most one for each track.")
    write_export(path, exported, overwrite)


def _only(stack: LabelStack, objects: Iterable[int], report: Report) -> LabelStack:
    """Return the labels with only these ``objects``. They are not copied, and stay lazy if they are."""
    ids = np.unique(list(objects) if isinstance(objects, Iterable) else [objects])
    if not ids.size or ids.dtype.kind not in "iu" or ids[0] < 1:
        raise ValueError("objects must list at least one id, and ids are whole numbers from 1 on.")
    _check_present(stack, set(ids.tolist()), report)
    return replace(stack, ids=painted(stack, [(ids, ids)] * stack.layout.count))


def _check_present(stack: LabelStack, ids: set[int], report: Report) -> None:
    """Raise unless the labels have all these ``ids``. They are read only until the last has been seen."""
    parts = product(range(stack.layout.count), stack.boxes)
    for index, box in ticking(list(parts), part_ticker(stack, "objects", report)):
        if not (ids := ids - set(stack.runs(index, box).ids.tolist())):
            return
    raise ValueError(f"The labels have no object with the id {min(ids)}. Choose among the ids that they have.")


def _image_path(image: Any, export: Path) -> Path:
    """Return the path that the ``image`` was read from, or else a name like that of the ``export``."""
    first = image[0] if isinstance(image, list) else image
    read_from = first if isinstance(first, str | PathLike) else getattr(getattr(first, "source", None), "path", None)
    return Path(read_from).expanduser() if read_from else Path(f"{export.stem}.png")


def _are_tracked_points(given: Any, axes: str | None, path: Path) -> bool:
    """Return whether ``given`` is a table, a Tracks layer, or an array with the columns track, t, (z,) y and x."""
    if is_layer(given):
        if hasattr(given, "symbol"):
            raise ValueError("A Points layer has no tracks. Link it first, and export the result.")
        return hasattr(given, "graph")
    shape: Any = getattr(given, "shape", ())
    may_be_points = str(axes).upper() != "YX" and not getattr(export_format_of(path), "needs_labels", False)
    is_narrow = len(shape) == 2 and shape[1] in (4, 5)
    return is_table(given) or (is_narrow and may_be_points)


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
        remedy = ' If the array is an image of labels, pass axes="YX".' * (points.table is None and not is_layer(given))
        raise ValueError(
            f"Track {tracks[twice.argmax()]} has several points at one time. Link the points first.{remedy}"
        )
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
