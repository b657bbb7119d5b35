"""The public functions that turn labels into tables."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_gnnseg.core.boxes import Box
from napari_gnnseg.core.labels import Sums, moments, objects_of
from napari_gnnseg.core.progress import Report, silent
from napari_gnnseg.core.tracked import Parents, mothers_of
from napari_gnnseg.io.arrays import file_of
from napari_gnnseg.tracking.label_stack import LabelStack

if TYPE_CHECKING:
    import pandas as pd


def measure(
    labels: Any,
    *,
    image: Any = None,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    series: int | None = None,
) -> "pd.DataFrame":
    """Measure the position, size and brightness of each object in each frame.

    Parameters
    ----------
    labels : array, napari layer or path
        Ids, with 0 for the background. It is read part by part, so it may be larger than memory.
    image : array, napari layer or path, optional
        The intensities, in the shape of ``labels``, or with channels last or where ``axes`` has a ``C``.
    axes : str, optional
        As for `segment`. It may be left out for a flat image, or a layer whose axes have names.
    spacing : sequence of float, optional
        A pixel's size along each spatial axis. Lengths, areas and volumes come out in its unit. The default is
        that of the labels' file or layer.
    series : int, optional
        Which image to take from a TIFF that holds several: from ``image``, or without one from ``labels``.

    Returns
    -------
    DataFrame
        One row for each object in each frame, with these columns:
        ``label``; ``i`` and ``t`` where there are such axes; the centroid ``z``, ``y``, ``x``; ``area`` or ``volume``;
        ``diameter``, of a disc or ball of that size; and with an image, ``mean_intensity``, or one
        ``mean_intensity_0`` and so on for each channel. A movie's table ends with ``parent``, which is the id of
        the track's mother as in `tracks`, or 0.

    Examples
    --------
    >>> import napari_gnnseg as gs
    >>> gs.measure([[0, 7, 7], [0, 7, 7]], spacing=(2, 2))[["label", "y", "x", "area"]]
       label    y    x  area
    0      7  1.0  3.0  16.0
    """
    if image is None:
        labels = file_of(labels, ids=True, series=series) or labels
    stack = LabelStack.of(labels, axes, spacing, movie=False)
    return table_of(stack.with_image(image, series))[0]


def table_of(stack: LabelStack) -> "tuple[pd.DataFrame, Parents]":
    """Return the table of `measure`, and the parents in it."""
    import pandas as pd

    layout, steps, letters = stack.layout, stack.spacing, stack.image_axes

    def sums_in(index: int, box: Box) -> Sums:
        runs = stack.runs(index, box)
        found = moments(runs, box)
        if stack.image is None:
            return found
        part, columns = stack.intensities(index, box), [found.values]
        for channel in np.moveaxis(part, -1, 0) if "C" in letters else [part]:
            known = np.isfinite(channel)
            parts = np.where(known, channel, 0), known
            columns += [runs.total(np.add.reduceat(x.ravel(), runs.starts, dtype=float)) for x in parts]
        return Sums(found.keys, np.column_stack(columns))

    tables = []
    for index in range(layout.count):
        sums = Sums.of([sums_in(index, box) for box in stack.boxes])
        found, (clip, t) = objects_of(sums, steps), divmod(index, layout.length)
        columns: dict[str, Any] = {"label": found.ids}
        columns |= {letter.lower(): at for letter, at in (("I", clip), ("T", t)) if letter in layout.axes}
        columns |= dict(zip(layout.space.lower(), found.centres.T, strict=True))
        columns |= {"area" if len(steps) == 2 else "volume": found.sizes, "diameter": found.diameters}
        shades = sums.values[:, 1 + len(steps) :].T
        for number, (totals, counts) in enumerate(zip(shades[::2], shades[1::2], strict=True)):
            name = f"mean_intensity_{number}" if "C" in letters else "mean_intensity"
            columns[name] = totals / np.where(counts > 0, counts, np.nan)
        tables.append(pd.DataFrame(columns))
    parents: Parents = {}
    for first in range(0, layout.count, layout.length) if "T" in layout.axes else ():
        parents |= stack.parents([one["label"].to_numpy() for one in tables[first : first + layout.length]], first)
    table = pd.concat(tables, ignore_index=True)
    if "T" in layout.axes:
        table["parent"] = mothers_of(table["label"].to_numpy(), parents)
    return table, parents


def tracks(
    labels: Any, *, axes: str | None = None, spacing: Sequence[float] | None = None
) -> tuple[np.ndarray, dict[int, list[int]]]:
    """Return the objects' paths and their parents, for ``viewer.add_tracks(points, graph=parents)``.

    Parameters
    ----------
    labels : array, napari layer or path
        A movie of labels in which each object keeps its id, as in the result of `segment` or `link`.
    axes : str, optional
        ``"TYX"`` or ``"TZYX"`` by default.
    spacing : sequence of float, optional
        A pixel's size along each spatial axis. It helps to detect divisions in an anisotropic stack.

    Returns
    -------
    points : (n, 4) or (n, 5) array
        The id, the frame and the centroid in pixels, sorted by id and frame.
    parents : dict
        For each daughter's id, a list with its parent's. They are those that the labels carry, as the results of
        `segment` and `link` and their files do. For any other labels, the linker finds the divisions.

    See Also
    --------
    measure : A table of each object's size and brightness.

    Examples
    --------
    >>> import napari_gnnseg as gs
    >>> gs.tracks([[[0, 1, 1, 0]], [[0, 0, 1, 1]]])[0].tolist()
    [[1.0, 0.0, 0.0, 1.5], [1.0, 1.0, 0.0, 2.5]]
    """
    return tracks_of(LabelStack.of(labels, axes, spacing).movie())


def tracks_of(stack: LabelStack, report: Report = silent) -> tuple[np.ndarray, Parents]:
    """Return the points and parents of `tracks`, and ``report`` each frame."""
    ids, rows = [], []
    for t in range(stack.layout.count):
        report("measure", t, stack.layout.count)
        sums = Sums.of([moments(stack.runs(t, box), box) for box in stack.boxes])
        found = objects_of(sums, [1.0] * len(stack.spacing))
        ids.append(found.ids)
        rows.append(np.column_stack([found.ids, np.full(len(found.ids), t), found.centres]))
    points = np.vstack(rows)
    if "Z" in stack.axes and "Z" not in stack.layout.space:
        points = np.insert(points, 2, 0, axis=1)
    return points[np.lexsort((points[:, 1], points[:, 0]))], stack.parents(ids)
