"""Superpixels: connected patches of the pixel grid that no likely boundary crosses."""

import math
from functools import partial

import bioimage_cpp as bic
import cv2
import numpy as np
from scipy import ndimage, sparse

from graph_ops import contacts
from napari_gnnseg.core import boxes
from napari_gnnseg.core.boxes import Box, grown, shape_of, within
from napari_gnnseg.core.sharing import spread, together
from napari_gnnseg.models.heads.predictions import FLOOD_MARGIN, FOREGROUND_LEVEL, PixelPredictions
from napari_gnnseg.segmentation.watershed import watershed

BACKGROUND = -1
_SEED_SIGMA = 0.8
_SEED_WINDOW = 3
_RIDGE_SIGMA = 0.6
_PEAK_WINDOW = 5
# A larger flood outgrows the processor's cache, so it is done in pieces.
_FLOOD_NODES = 5 << 18
# Within a plane, superpixels count as one object if the mean cut probability between them is below this.
_WEAK = 0.2


def superpixels(cut: np.ndarray, spacing: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Run a watershed on the edges' ``cut`` probabilities (ndim, *shape).

    Returns the labels, from 0 without gaps, and the place of each one's seed. ``spacing`` thins the seeds, as
    `PixelPredictions.seed_spacing` describes.
    """
    height = ndimage.gaussian_filter(cut.sum(0), _SEED_SIGMA)
    # Edges that run along a boundary are not cut. Without the height, slivers one node wide would flood along them.
    ridges = ndimage.gaussian_filter(cut, _RIDGE_SIGMA, axes=range(1, cut.ndim)) + height
    seeds = height == ndimage.minimum_filter(height, _SEED_WINDOW)
    if spacing is not None:
        at = np.array(np.nonzero(seeds))[:, np.argsort(height[seeds], kind="stable")]
        squares = np.ravel_multi_index((*at // spacing[*at], spacing[*at]), (*seeds.shape, spacing.max() + 1))
        seeds[:] = False
        seeds[*at[:, np.unique(squares, return_index=True)[1]]] = True
    markers, places = _markers(seeds)
    labels = bic.segmentation.watershed_from_affinities(-ridges, np.eye(len(cut), dtype=int).tolist(), markers)
    return labels.astype(np.int32) - 1, places


def block_superpixels(predictions: PixelPredictions, core: Box) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the superpixels of the ``core`` of a block.

    Returns
    -------
    labels : array
        The superpixel of each node of the core, or `BACKGROUND`.
    seeds : array
        (N, ndim): the place of each superpixel's seed. It may lie in the halo, and is then shared with the next block.
    cut : array
        The block's cut probabilities. In a layered stack, those between the planes are filled in, in place.
    """
    cut, depth = predictions.cut, predictions.depth
    if depth is None:
        labels, seeds = superpixels(cut[:, *core], predictions.seed_spacing)
        return labels, seeds + [span.start for span in core], cut
    inside = None if predictions.foreground is None else predictions.foreground > FOREGROUND_LEVEL
    if not predictions.layered:
        return *_in_pieces(cut, depth, inside, core), cut
    planes = np.empty(shape_of(core), np.int32)
    places, objects, count = [], [], 0
    for z in range(core[0].start, len(depth)):
        labels, seeds = _in_pieces(cut[1:, z], depth[z], None if inside is None else inside[z], core[1:])
        objects.append(_flat_objects(labels, cut[1:, z][:, *core[1:]]))
        if z < core[0].stop:
            planes[z - core[0].start] = shifted(labels, count)
            places.append(np.insert(seeds, 0, z, axis=1))
            count += len(seeds)
        if len(objects) > 1:
            cut[0, z - 1][core[1:]] = 1 - _overlap(objects.pop(0), objects[0])
    return planes, np.concatenate(places), cut


def shifted(labels: np.ndarray, first: int) -> np.ndarray:
    """Return superpixels numbered from ``first`` in place of 0. The background stays as it is."""
    return np.where(labels == BACKGROUND, BACKGROUND, labels + int(first))


def _in_pieces(
    cut: np.ndarray, depth: np.ndarray, inside: np.ndarray | None, core: Box
) -> tuple[np.ndarray, np.ndarray]:
    """Flood the ``core`` in pieces. Each has a margin, or boundaries near its sides would move onto them."""
    if depth.size <= _FLOOD_NODES and shape_of(core) == depth.shape:
        return _around_peaks(cut, depth, inside)
    sides, labels = list(shape_of(core)), np.empty(shape_of(core), np.int32)
    while math.prod(sides) > _FLOOD_NODES:
        sides[int(np.argmax(sides))] = math.ceil(max(sides) / 2)
    pieces = list(boxes.divide(core, sides))

    def flood(piece: Box) -> np.ndarray:
        """Fill in the piece's own labels, and return the node of each one's seed, or -1 if it is not in the piece."""
        around = grown(piece, [FLOOD_MARGIN[depth.ndim]] * depth.ndim, depth.shape)
        own, seeds = _around_peaks(cut[:, *around], depth[around], None if inside is None else inside[around])
        labels[within(piece, core)] = own = own[within(piece, around)]
        used = np.bincount(own.ravel() + 1, minlength=len(seeds) + 1)[1:] > 0
        return np.where(used, np.ravel_multi_index(tuple((seeds + [s.start for s in around]).T), depth.shape), -1)

    keys = spread(flood, pieces)
    used_seeds = np.unique(np.append(np.concatenate(keys), -1))

    def renumber(index: int) -> None:
        table = np.append(np.searchsorted(used_seeds, keys[index]) - 1, BACKGROUND).astype(np.int32)
        own = labels[within(pieces[index], core)]
        own[...] = table[own]

    spread(renumber, range(len(pieces)))
    return labels, np.column_stack(np.unravel_index(used_seeds[1:], depth.shape))


def _around_peaks(cut: np.ndarray, depth: np.ndarray, inside: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Grow one superpixel from each peak of ``depth``, so that a round object needs only one or two."""
    level = _smooth(depth - cut.sum(0))
    if inside is not None:
        np.copyto(level, -len(cut) - 1, where=~inside)
    affinities, (markers, places) = together(partial(_affinities, cut, level), partial(_peaks, level, inside))
    return watershed(affinities, markers, inside) - 1, places


def _affinities(cut: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Return the mean level of each edge's ends, less its ``cut``.

    Both ends count alike, so each node joins its highest neighbour. Otherwise slivers flood along a boundary.
    """
    affinities, half = -cut, level / 2
    for axis, plane in enumerate(affinities):
        first, second = ((slice(None),) * axis + (part,) for part in (slice(-1), slice(1, None)))
        plane[first] += half[first] + half[second]
    return affinities


def _peaks(level: np.ndarray, inside: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the `_markers` of the highest nodes ``inside``."""
    peaks = level == _highest_nearby(level)
    return _markers(peaks if inside is None else peaks & inside)


def _markers(seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the connected patches of ``seeds`` from 1, and return the place of each one's first node too."""
    markers, at = bic.segmentation.label(seeds, connectivity=1), np.flatnonzero(seeds)
    first = at[np.unique(markers.ravel()[at], return_index=True)[1]]
    return markers, np.column_stack(np.unravel_index(first, seeds.shape))


def _smooth(x: np.ndarray) -> np.ndarray:
    """Blur an image or volume with OpenCV, which is ten times as fast as scipy at this."""
    if x.ndim == 2:
        return cv2.GaussianBlur(x, (5, 5), 1.0)
    planes = np.stack([_smooth(plane) for plane in x])
    return cv2.GaussianBlur(planes.reshape(len(planes), -1), (1, 5), 1.0).reshape(x.shape)


def _highest_nearby(x: np.ndarray) -> np.ndarray:
    """Apply a maximum filter to an image or volume."""
    window = np.ones((_PEAK_WINDOW, _PEAK_WINDOW), np.uint8)
    if x.ndim == 2:
        return cv2.dilate(x, window)
    planes = np.stack([_highest_nearby(plane) for plane in x])
    return cv2.dilate(planes.reshape(len(planes), -1), window[:, :1].copy()).reshape(x.shape)


def _flat_objects(labels: np.ndarray, cut: np.ndarray) -> np.ndarray:
    """Merge one plane's superpixels into rough objects. The background is one of them."""
    pairs, sums = contacts(labels, lambda axis, at: np.column_stack([np.ones(len(at[0])), cut[axis][at]]))
    u, v = pairs[:, sums[:, 1] < _WEAK * sums[:, 0]]
    graph = sparse.coo_array((np.ones(len(u)), (u, v)), shape=(labels.max() + 2,) * 2)
    return sparse.csgraph.connected_components(graph, directed=False)[1][labels]


def _overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return at each pixel the share of the smaller of its two objects that the other one covers."""
    u, v = first.ravel(), second.ravel()
    starts = np.flatnonzero(np.append(True, (u[1:] != u[:-1]) | (v[1:] != v[:-1])))
    u, v, runs = u[starts], v[starts], np.diff(starts, append=first.size)
    which = np.unique(u.astype(np.int64) << 32 | v, return_inverse=True)[1]
    shares = np.bincount(which, runs)[which] / np.minimum(np.bincount(u, runs)[u], np.bincount(v, runs)[v])
    return shares.repeat(runs).reshape(first.shape)
