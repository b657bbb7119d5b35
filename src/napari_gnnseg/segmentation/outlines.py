"""Carrying objects from the pixel grid back to the image's own pixels, with smooth outlines.

The grid is enlarged along one axis after another. Between two nodes of different objects, the outline goes where the
two objects' masks are equal once they are blurred. The pixel at a node's centre always keeps that node's label. So
thin parts survive, connected objects stay connected, and those that touched still touch.
"""

import math
from collections.abc import Sequence

import numba
import numpy as np

from napari_gnnseg.core.boxes import Box, grown, whole_box

# In grid nodes: the Gaussian that blurs the masks, and where it is cut off.
_SIGMA, _RADIUS = 2.0, 5


def nodes_needed(box: Box, grid: Sequence[int], shape: Sequence[int]) -> Box:
    """Return the part of the ``grid`` on which the outlines in a ``box`` of an image of ``shape`` depend."""
    spans = zip(box, grid, shape, strict=True)
    under = tuple(slice(s.start * count // size, math.ceil(s.stop * count / size)) for s, count, size in spans)
    return grown(under, [0 if count == size else _RADIUS + 1 for count, size in zip(grid, shape, strict=True)], grid)


def enlarge(labels: np.ndarray, shape: Sequence[int], objects: np.ndarray | None = None) -> np.ndarray:
    """Enlarge the ``labels`` of a grid to ``shape``, which is no smaller along any axis.

    If the labels are parts of objects, ``objects[label]`` says of which. The outlines are then the objects' own.
    """
    return enlarge_box(labels, whole_box(shape), labels.shape, shape, objects)


def enlarge_box(
    labels: np.ndarray, box: Box, grid: Sequence[int], shape: Sequence[int], objects: np.ndarray | None = None
) -> np.ndarray:
    """Return a ``box`` of what `enlarge` makes of a whole ``grid``, from the ``labels`` of only the `nodes_needed`."""
    if tuple(grid) == tuple(shape):
        return labels
    if len(grid) == 2:
        return enlarge_box(labels[None], (slice(0, 1), *box), (1, *grid), (1, *shape), objects)[0]
    nodes = nodes_needed(box, grid, shape)
    radii = [_RADIUS * (count < size) for count, size in zip(grid, shape, strict=True)]
    masks = np.pad(labels if objects is None else objects[labels], np.transpose([radii, radii]), mode="edge")
    # For each axis, where the entries of `labels` lie among the nodes. They are pixels once that axis is enlarged.
    places = [np.arange(count, dtype=float) for count in labels.shape]
    for axis in np.flatnonzero(radii).tolist():
        zoom, pixels = shape[axis] / grid[axis], np.arange(box[axis].start, box[axis].stop)
        centres = (np.arange(nodes[axis].start, nodes[axis].stop) + 0.5) * zoom
        larger = np.empty((*labels.shape[:axis], len(pixels), *labels.shape[axis + 1 :]), labels.dtype)
        across = tuple(_windows(places[other], radii[other]) for other in range(3) if other != axis)
        lines, masks_along, larger_lines = (np.moveaxis(x, axis, -1) for x in (labels, masks, larger))
        _enlarge_lines(lines, objects, masks_along, across, centres, pixels[0], larger_lines)
        labels = larger
        places[axis] = ((pixels + 0.5) / zoom - 0.5).clip(0, grid[axis] - 1) - nodes[axis].start
    return labels


def _windows(places: np.ndarray, radius: int) -> tuple[np.ndarray, np.ndarray]:
    """Return where the blur's window around each place starts in the padded masks, and its weights."""
    nearest = np.floor(places + 0.5).astype(int)
    distances = (nearest - places)[:, None] + np.arange(-radius, radius + 1)
    weights = np.exp(-0.5 * (distances / _SIGMA) ** 2)
    if radius:
        # A plain Gaussian would shrink round objects. Negative flanks that cancel its variance keep their size.
        second, fourth = ((weights * distances**power).sum(1, keepdims=True) for power in (2, 4))
        weights *= fourth - second * distances**2
    return nearest, weights / weights.sum(1, keepdims=True)


_ALONG = _windows(np.zeros(1), _RADIUS)[1][0]


@numba.njit(cache=True, nogil=True)
def _enlarge_lines(
    lines: np.ndarray,
    objects: np.ndarray | None,
    masks: np.ndarray,
    across: tuple[tuple[np.ndarray, np.ndarray], ...],
    centres: np.ndarray,
    first_pixel: int,
    out: np.ndarray,
) -> None:
    """Enlarge ``lines`` along their last axis into ``out``. The nodes' ``centres`` are in pixels of the whole image."""
    (planes, plane_weights), (rows, row_weights) = across
    for z, y in np.ndindex(lines.shape[:2]):
        start = 0
        for x in range(lines.shape[2] - 1):
            label, following = lines[z, y, x], lines[z, y, x + 1]
            if label == following:
                continue
            own, other = (label, following) if objects is None else (objects[label], objects[following])
            share = _crossing(masks[planes[z] :, rows[y] :, x:], plane_weights[z], row_weights[y], own, other)
            stop = int(centres[x] + share * (centres[x + 1] - centres[x]) + 0.5)
            stop = min(max(stop, int(centres[x]) + 1), int(centres[x + 1]))
            stop = max(stop - first_pixel, 0)
            out[z, y, start:stop] = label
            start = stop
        out[z, y, start:] = lines[z, y, -1]


@numba.njit(cache=True, nogil=True)
def _crossing(masks: np.ndarray, plane_weights: np.ndarray, row_weights: np.ndarray, own: int, other: int) -> float:
    """Return where the outline lies, from 0 at a node of ``own`` to 1 at the next node, which is of ``other``."""
    if own == other:
        return 0.5
    # By how much each of the two blurred masks exceeds the other one at its own node.
    own_lead = other_lead = 0.0
    for x in range(len(_ALONG) + 1):
        difference = 0.0
        for z in range(len(plane_weights)):
            for y in range(len(row_weights)):
                sign = int(masks[z, y, x] == own) - int(masks[z, y, x] == other)
                difference += plane_weights[z] * row_weights[y] * sign
        if x < len(_ALONG):
            own_lead += _ALONG[x] * difference
        if x > 0:
            other_lead -= _ALONG[x - 1] * difference
    # The blur would wipe out a thin part. There the lead is negative, and its size gives the part about its own width.
    return (abs(own_lead) + 1e-6) / (abs(own_lead) + abs(other_lead) + 2e-6)
