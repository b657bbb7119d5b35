"""`tracks`, which turns a movie of labels into paths and parents."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_gnnseg.core.labels import Sums, moments, objects_of
from napari_gnnseg.core.progress import Report, silent
from napari_gnnseg.core.tracked import Parents
from napari_gnnseg.tracking.label_stack import LabelStack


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
