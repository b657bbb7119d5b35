"""The public functions that turn labels into tables."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_gnnseg.core.arrays import check_ids
from napari_gnnseg.core.axes import axes_of_image, check_mask_axes, with_channels
from napari_gnnseg.core.boxes import Box
from napari_gnnseg.core.labels import Runs, Sums, moments, objects_of
from napari_gnnseg.core.layout import Layout
from napari_gnnseg.io.arrays import array_like, file_of
from napari_gnnseg.io.layers import is_layer, layer_axes, layer_file
from napari_gnnseg.io.source import space_spacing, warn_of_unknown_depth
from napari_gnnseg.tracking.linking import find_parents
from napari_gnnseg.tracking.steps import LinkStep, steps_of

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
        ``mean_intensity_0`` and so on for each channel.

    Examples
    --------
    >>> import napari_gnnseg as gs
    >>> gs.measure([[0, 7, 7], [0, 7, 7]], spacing=(2, 2))[["label", "y", "x", "area"]]
       label    y    x  area
    0      7  1.0  3.0  16.0
    """
    import pandas as pd

    if image is None:
        labels = file_of(labels, ids=True, series=series) or labels
    ids, axes, layout, steps = _read(labels, axes, spacing, movie=False)
    file = None if image is None else file_of(image, series=series)
    values = None if image is None else array_like(file or image)
    axes = with_channels(axes, file.axes if file else None)
    letters = axes if values is None else axes_of_image(tuple(values.shape), layout.shape, axes)

    def sums_in(index: int, box: Box) -> Sums:
        runs = _runs(ids, layout, index, box)
        found = moments(runs, box)
        if values is None:
            return found
        part, columns = layout.read(values, index, box, letters), [found.values]
        for channel in np.moveaxis(part, -1, 0) if "C" in letters else [part]:
            known = np.isfinite(channel)
            parts = np.where(known, channel, 0), known
            columns += [runs.total(np.add.reduceat(x.ravel(), runs.starts, dtype=float)) for x in parts]
        return Sums(found.keys, np.column_stack(columns))

    tables = []
    for index in range(layout.count):
        sums = Sums.of([sums_in(index, box) for box in layout.boxes()])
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
    return pd.concat(tables, ignore_index=True)


def tracks(
    labels: Any, *, axes: str | None = None, spacing: Sequence[float] | None = None
) -> tuple[np.ndarray, dict[int, list[int]]]:
    """Return the objects' paths and their parents, for ``viewer.add_tracks(points, graph=parents)``.

    Parameters
    ----------
    labels : array, napari layer or path
        A movie of labels in which each object keeps its id, as in the result of `segment`.
    axes : str, optional
        ``"TYX"`` or ``"TZYX"`` by default.
    spacing : sequence of float, optional
        A pixel's size along each spatial axis. It helps to detect divisions in an anisotropic stack.

    Returns
    -------
    points : (n, 4) or (n, 5) array
        The id, the frame and the centroid in pixels, sorted by id and frame.
    parents : dict
        For each daughter's id, a list with its parent's. An object has divided if it ends where two like ones begin.

    See Also
    --------
    measure : A table of each object's size and brightness.

    Examples
    --------
    >>> import napari_gnnseg as gs
    >>> gs.tracks([[[0, 1, 1, 0]], [[0, 2, 3, 0]]])[1]
    {2: [1], 3: [1]}
    """
    ids, axes, layout, steps = _read(labels, axes, spacing, movie=True)
    if "T" not in axes or layout.count > layout.length:
        raise ValueError(f"axes is {axes!r}. Pass the labels of one movie, with a T and no I.")
    boxes = layout.boxes()

    def frames_in(box: Box) -> Iterator[np.ndarray]:
        return (check_ids(layout.read(ids, t, box), "labels") for t in range(layout.count))

    found = [LinkStep.of(parts) for parts in zip(*[list(steps_of(frames_in(box), box)) for box in boxes], strict=True)]
    frames = [objects_of(Sums(step.labels, step.moments), steps) for step in found]
    rows = [np.column_stack([one.ids, np.full(len(one.ids), t), one.centres / steps]) for t, one in enumerate(frames)]
    points = np.vstack(rows)
    if "Z" in axes and "Z" not in layout.space:
        points = np.insert(points, 2, 0, axis=1)
    return points[np.lexsort((points[:, 1], points[:, 0]))], find_parents(found, layout.space_shape, steps)


def _runs(ids: Any, layout: Layout, index: int, box: Box) -> Runs:
    return Runs(check_ids(layout.read(ids, index, box), "labels"))


def _read(
    labels: Any, axes: str | None, spacing: Sequence[float] | None, *, movie: bool
) -> tuple[Any, str, Layout, tuple[float, ...]]:
    layer, file = labels if is_layer(labels) else None, file_of(labels, ids=True)
    ids = array_like(file or labels, "labels")
    if axes is None:
        axes = layer_axes(layer) if layer is not None else file.axes if file else None
    if axes is None and not movie and len(ids.shape) > 2:
        raise ValueError(
            f"labels has shape {ids.shape}, so its first axis could be depth or time. Pass axes: ZYX or TYX."
        )
    axes = check_mask_axes(tuple(ids.shape), axes, "labels")
    layout = Layout(tuple(ids.shape), axes.replace("C", ""))
    metadata = file if layer is None else layer_file(layer, layout.axes)
    if spacing is None and metadata is not None:
        warn_of_unknown_depth(metadata, layout)
        spacing = metadata.steps(layout.axes)
    return ids, axes, layout, space_spacing(spacing, layout)
