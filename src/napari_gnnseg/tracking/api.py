"""The public functions that turn labels into tables."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_gnnseg.axes import axes_of_image, check_mask_axes
from napari_gnnseg.inputs import Layout, array_like, check_ids, numbers, space_spacing
from napari_gnnseg.layers import is_layer, layer_axes, layer_data, layer_spacing
from napari_gnnseg.tracking.divisions import Sightings
from napari_gnnseg.tracking.objects import Runs, objects_of

if TYPE_CHECKING:
    import pandas as pd


def measure(
    labels: Any, *, image: Any = None, axes: str | None = None, spacing: Sequence[float] | None = None
) -> "pd.DataFrame":
    """A table with one row for each object in each frame.

    Parameters
    ----------
    labels : array or napari layer
    image : array or napari layer, optional
        In the shape of ``labels``, or with channels last or where ``axes`` has a ``C``.
    axes : str, optional
        As for `segment`. It may be left out for a flat image, or a layer whose axes have names.
    spacing : sequence of float, optional
        A pixel's size along each spatial axis. Lengths, areas and volumes come out in its unit.

    Returns
    -------
    DataFrame
        ``label``; ``i`` and ``t`` where there are such axes; the centroid ``z``, ``y``, ``x``; ``area`` or ``volume``;
        ``diameter``, of a disc or ball of that size; and with an image, ``mean_intensity``, or one
        ``mean_intensity_0`` and so on for each channel.

    Examples
    --------
    >>> import napari_gnnseg as gs
    >>> gs.measure([[0, 7, 7], [0, 7, 7]], spacing=(2, 2))[["label", "y", "x", "area"]]
       label    y    x  area
    0      7  1.0  3.0  16.0
    """
    import pandas as pd

    ids, axes, steps = _read(labels, axes, spacing, movie=False)
    layout = Layout(ids.shape, axes.replace("C", ""))
    pictures = None
    if image is not None:
        values = numbers(array_like(layer_data(image) if is_layer(image) else image))
        letters = axes_of_image(values.shape, ids.shape, axes)
        pictures = layout.frames_of(
            np.moveaxis(values, letters.index("C"), -1) if "C" in letters else values[..., None]
        )
    tables = []
    for index, frame in enumerate(layout.frames_of(ids)):
        runs = Runs(frame)
        found = objects_of(runs, steps)
        clip, t = divmod(index, layout.length)
        columns: dict[str, Any] = {"label": found.ids}
        columns |= {letter.lower(): at for letter, at in (("I", clip), ("T", t)) if letter in layout.axes}
        columns |= dict(zip(layout.space.lower(), found.centres.T, strict=True))
        columns |= {"area" if frame.ndim == 2 else "volume": found.sizes, "diameter": found.diameters}
        for number, channel in enumerate([] if pictures is None else np.moveaxis(pictures[index], -1, 0)):
            name = f"mean_intensity_{number}" if "C" in letters else "mean_intensity"
            known = np.isfinite(channel)
            sums, counts = (
                runs.total(np.add.reduceat(x.ravel(), runs.starts, dtype=float))
                for x in (np.where(known, channel, 0), known)
            )
            columns[name] = sums / np.where(counts > 0, counts, np.nan)
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def tracks(
    labels: Any, *, axes: str | None = None, spacing: Sequence[float] | None = None
) -> tuple[np.ndarray, dict[int, list[int]]]:
    """The objects' paths and their parents, for ``viewer.add_tracks(points, graph=parents)``.

    Parameters
    ----------
    labels : array or napari layer
        Whose ids persist over time, as those of `segment` do.
    axes : str, optional
        ``"TYX"`` or ``"TZYX"`` by default.
    spacing : sequence of float, optional
        That of `segment`. It helps to tell divisions in an anisotropic stack.

    Returns
    -------
    points : (n, 4) or (n, 5) array
        The id, the frame and the centroid in pixels, sorted by id and frame.
    parents : dict
        For each daughter's id, a list with its parent's. An object has divided if it ends where two like ones begin.

    Examples
    --------
    >>> import napari_gnnseg as gs
    >>> gs.tracks([[[0, 1, 1, 0]], [[0, 2, 3, 0]]])[1]
    {2: [1], 3: [1]}
    """
    ids, axes, steps = _read(labels, axes, spacing, movie=True)
    layout = Layout(ids.shape, axes.replace("C", ""))
    if "T" not in axes or math.prod(ids.shape) > layout.length * math.prod(layout.space_shape):
        raise ValueError(f"axes is {axes!r}. Pass the labels of one movie, with a T and no I.")
    frames = [objects_of(Runs(frame), steps) for frame in layout.frames_of(ids)]
    rows = [np.column_stack([one.ids, np.full(len(one.ids), t), one.centres / steps]) for t, one in enumerate(frames)]
    points, extent = np.vstack(rows), np.multiply(np.subtract(layout.space_shape, 1), steps)
    if "Z" in axes and "Z" not in layout.space:
        points = np.insert(points, 2, 0, axis=1)
    return points[np.lexsort((points[:, 1], points[:, 0]))], Sightings(frames, extent).parents()


def _read(
    labels: Any, axes: str | None, spacing: Sequence[float] | None, *, movie: bool
) -> tuple[np.ndarray, str, tuple[float, ...]]:
    layer = labels if is_layer(labels) else None
    ids = numbers(array_like(labels if layer is None else layer_data(layer), "labels"), "labels")
    axes = layer_axes(layer) if axes is None and layer is not None else axes
    if axes is None and not movie and ids.ndim > 2:
        raise ValueError(
            f"labels has shape {ids.shape}, so its first axis could be depth or time. Pass axes: ZYX or TYX."
        )
    axes = check_mask_axes(ids.shape, axes, "labels")
    layout = Layout(ids.shape, axes.replace("C", ""))
    if spacing is None and layer is not None:
        spacing = layer_spacing(layer, layout.axes)
    return check_ids(ids, "labels"), axes, space_spacing(spacing, layout)
