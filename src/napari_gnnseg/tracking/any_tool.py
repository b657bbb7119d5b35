"""`link`, which tracks the labels or the points of any tool."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.memory import check_memory
from napari_gnnseg.core.progress import Report, reporting
from napari_gnnseg.core.tracked import Parents, carrying, mothers_of, with_parents
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.layers import is_layer
from napari_gnnseg.io.lazy import Frames, transposed
from napari_gnnseg.io.points import Points, is_table, points_of
from napari_gnnseg.io.source import space_spacing
from napari_gnnseg.tracking.label_stack import LabelStack
from napari_gnnseg.tracking.lineage import Lineage
from napari_gnnseg.tracking.steps import LinkStep, steps_of_points

_FIELD = 1000
"""Points may be in any unit, so they are scaled to a field of this many pixels."""
_LONGEST_PAUSE = 20
"""A longer time without any point counts as this many frames, which no link spans."""


def link(
    labels: Any,
    *,
    image: Any = None,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    progress: bool | Report = True,
) -> tuple[Any, Parents]:
    """Follow the objects of any tool through a movie, and find their divisions.

    Parameters
    ----------
    labels : array, napari layer, DataFrame or path
        A movie of labels, whose ids need not agree from frame to frame. In a mask with only one value besides 0, each
        connected piece is an object. Or points: a table with the columns t, (z,) y and x, an array of shape (n, 3) or
        (n, 4), or a Points layer.
    image : array, napari layer or path, optional
        The movie of the labels, with any channels last or where ``axes`` has a ``C``. With it, brightness counts too.
    axes : str, optional
        The default is that of the file or layer, or else ``"TYX"`` or ``"TZYX"``. For an array of points, it names the
        columns.
    spacing : sequence of float, optional
        A pixel's size along each spatial axis. The default is that of the file or layer.
    progress : bool or callable
        As for `segment`.

    Returns
    -------
    labels : array or DataFrame
        The same objects as uint32, with one id for each track. At a division, both daughters get new ids. A table is
        returned with the columns ``track`` and ``parent``. Other points get their track as a new first column, for
        ``viewer.add_tracks(points, graph=parents)``. Points stay in their order.
    parents : dict
        For each daughter's id, a list with her mother's.

    See Also
    --------
    tracks : The paths of linked labels.
    export : Write tracks for other programs.

    Examples
    --------
    >>> import numpy as np
    >>> import napari_gnnseg as gs
    >>> labels = np.zeros((3, 32, 32), int)
    >>> for t, label in enumerate([5, 9, 2]):
    ...     labels[t, 10:20, 10 + t : 20 + t] = label
    >>> linked, parents = gs.link(labels)
    >>> linked[:, 15, 15].tolist(), parents
    ([1, 1, 1], {})
    """
    labels = np.asarray(labels) if isinstance(labels, list | tuple) else labels
    with reporting(progress) as report:
        if are_points(labels):
            if image is not None:
                raise ValueError("image is given, but points have no outline to measure it in. Leave it out.")
            return _link_points(points_of(labels, axes), spacing, report)
        stack = LabelStack.of(labels, axes, spacing).movie().with_image(image)
        check_memory(stack.layout, "labels", "Run gnnseg link, which writes the labels frame by frame")
        linked = link_stack(stack, report)
        return in_memory(linked, report), linked.parents or {}


def are_points(given: Any) -> bool:
    """Return whether ``given`` is a table, a Points layer, or an array with the columns t, (z,) y and x."""
    if is_layer(given):
        return hasattr(given, "symbol")
    shape: Any = getattr(given, "shape", ())
    return is_table(given) or (len(shape) == 2 and shape[1] in (3, 4))


def link_stack(stack: LabelStack, report: Report) -> ImageFile:
    """Link a movie of labels. The result records the parents, and its frames are renamed as they are read."""
    layout = stack.layout
    if _is_mask(stack, report):
        stack = replace(stack, ids=_lazy(layout, partial(_pieces, stack)))
    lineage = _lineage(stack.steps(range(layout.count)), layout.count, layout.space_shape, stack.spacing, report)
    data = _lazy(layout, lambda t: lineage.relabel(t, stack.read(t)))
    return replace(stack.metadata, data=carrying(data, lineage.parents)).recording(lineage.parents)


def in_memory(linked: ImageFile, report: Report) -> np.ndarray:
    """Read all the frames of `link_stack` into an array that carries their parents."""
    labels = np.empty(linked.data.shape, np.uint32)
    layout = Layout(labels.shape, str(linked.axes))
    for t in range(layout.count):
        report("write", t, layout.count)
        labels[layout.index_of(t)] = linked.data[layout.index_of(t)]
    return with_parents(labels, linked.parents or {})


def _lineage(
    steps: Iterable[LinkStep], count: int, shape: Sequence[int], spacing: Sequence[float], report: Report
) -> Lineage:
    """Run the linker on ``count`` frames, and report how far it has read."""
    from napari_gnnseg.tracking import linking

    done = 0

    def counted() -> Iterator[LinkStep]:
        nonlocal done
        for done, step in enumerate(steps):
            report("link", done, count)
            yield step

    return linking.link(counted(), shape, spacing, tick=lambda: report("link", done, count))


def _is_mask(stack: LabelStack, report: Report) -> bool:
    """Return whether the labels only tell objects from the background. Most show otherwise in their first frame."""
    if stack.recorded is not None:
        return False
    values: set[int] = set()
    for t in range(stack.layout.count):
        report("read", t, stack.layout.count)
        for box in stack.boxes:
            values.update(stack.runs(t, box).ids.tolist())
            if len(values - {0}) > 1:
                return False
    return True


def _pieces(stack: LabelStack, t: int) -> np.ndarray:
    """Label a mask's pieces. Pixels that meet at a corner are apart, so that the thinnest line parts two cells."""
    return ndimage.label(stack.read(t), output=np.uint32)[0]


def _lazy(layout: Layout, frame: Any) -> Any:
    """Return an array with this ``layout``, whose frames are computed by ``frame(t)`` when they are read."""
    axes = "T" + "".join(letter for letter in "IZYX" if letter in layout.axes)
    shape = tuple(layout.shape[layout.axes.index(letter)] for letter in axes)

    def read(start: int) -> Iterator[np.ndarray]:
        return (frame(t).reshape(shape[1:]) for t in range(start, layout.count))

    return transposed(Frames(shape, np.uint32, read), axes, layout.axes, "labels")


def _link_points(points: Points, spacing: Sequence[float] | None, report: Report) -> tuple[Any, Parents]:
    """Return the points with their tracks, in the form in which they came, and the parents."""
    places = points.places * spacing_of(points, spacing)
    tracks, parents = np.zeros(len(places), int), Parents()
    if len(places):
        places -= places.min(0)
        if points.space == "ZYX" and not places[:, 0].any():  # Many tools give flat data a Z of 0.
            places = places[:, 1:]
        places *= _FIELD / (places.max() or 1)
        frames = _frames_of(points.times)
        order = np.argsort(frames, kind="stable")
        by_frame = np.split(places[order], np.cumsum(np.bincount(frames))[:-1])
        shape = (np.ceil(places.max(0)).astype(int) + 1).tolist()
        lineage = _lineage(steps_of_points(by_frame), len(by_frame), shape, [1.0] * len(shape), report)
        tracks[order], parents = np.concatenate(lineage.ids), lineage.parents
    if points.table is None:
        return np.column_stack([tracks, points.times, points.places]), parents
    return points.table.assign(track=tracks, parent=mothers_of(tracks, parents)), parents


def spacing_of(points: Points, spacing: Sequence[float] | None) -> tuple[float, ...]:
    """Check the ``spacing`` of points. The default is the scale of their layer, or 1."""
    layout = Layout((2,) * len(points.space), points.space)
    return space_spacing(points.scale if spacing is None else spacing, layout)


def _frames_of(times: np.ndarray) -> np.ndarray:
    """Number the frames from 0. Times may be in any unit, for their usual step counts as one frame."""
    distinct, rows = np.unique(times, return_inverse=True)
    steps = np.diff(distinct)
    usual = np.quantile(steps, 0.5, method="lower") if len(steps) else 1
    return np.cumsum([0, *np.clip(np.round(steps / usual), 1, _LONGEST_PAUSE)]).astype(int)[rows]
