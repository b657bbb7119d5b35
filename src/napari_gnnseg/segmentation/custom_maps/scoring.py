"""Score a graph from the caller's own boundaries, affinities or superpixels.

The region MPGNN understands only its own model's predictions. So here an edge's probability of being cut is the mean
along the contact between its two superpixels.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from scipy import ndimage

from graph_ops import EdgeList, contacts
from napari_gnnseg.core.blocks import Block, split
from napari_gnnseg.models.heads.predictions import PixelPredictions
from napari_gnnseg.segmentation.custom_maps.contrast import cut_level, noise_of, stretched
from napari_gnnseg.segmentation.custom_maps.long_range import (
    LongRange,
    long_range_edges,
    long_range_superpixels,
    mended,
)
from napari_gnnseg.segmentation.inference import BlockProgress, FrameInference
from napari_gnnseg.segmentation.methods import LIFTING_RADIUS, by_pixels, stitch
from napari_gnnseg.segmentation.painters import painter
from napari_gnnseg.segmentation.problem import Edges, MulticutProblem, boundary_map_of
from napari_gnnseg.segmentation.region_graph import join, summarise
from napari_gnnseg.segmentation.scale import resize
from napari_gnnseg.segmentation.superpixels import BACKGROUND

# The distance from a boundary, in pixels, at which the depth is a half.
_HALF_DEPTH = 4


def cuts_of_boundaries(boundaries: np.ndarray) -> np.ndarray:
    """Return cut probabilities (ndim, *shape). An edge is cut if either of its pixels is on a boundary."""
    return np.stack([ndimage.maximum_filter1d(boundaries, 2, axis, origin=-1) for axis in range(boundaries.ndim)])


def cuts_of_affinities(affinities: Sequence[np.ndarray], directions: Sequence[int]) -> np.ndarray:
    """Return cut probabilities from one map for each axis. Its direction is -1 if it looks at the pixel before."""
    cut = np.zeros((len(affinities), *affinities[0].shape), np.float32)
    for axis, (plane, direction) in enumerate(zip(affinities, directions, strict=True)):
        within = slice(1, None) if direction < 0 else slice(-1)
        np.moveaxis(cut[axis], axis, 0)[:-1] = 1 - np.moveaxis(plane, axis, 0)[within]
    return cut


def score_custom_maps(
    cut: np.ndarray | None,
    far: LongRange | None,
    superpixels: np.ndarray | None,
    inference: FrameInference | None,
    rgb8: np.ndarray,
    spacing: Sequence[float],
    method: str,
    step: BlockProgress,
) -> MulticutProblem:
    """Return the multicut problem of one image or volume.

    A model's ``inference`` gives the foreground, and also the ``cut`` probabilities if the caller has none. The
    long-range maps ``far`` add lifted edges.
    """
    found, inside = (cut, None) if inference is None else _cuts_of_model(inference, rgb8.shape[:-1])
    cut = found if cut is None else cut
    assert cut is not None
    labels = None if superpixels is None else _renumbered(superpixels, inside, step)
    if far is not None:
        return _by_long_range(cut, far, inside, labels, spacing, step)
    labels = _watershed(cut, inside, spacing, step) if labels is None else labels
    pairs, lengths, means, mean_squares = _mean_contacts(cut, labels)
    # With a model, the outlines of the objects are no contacts, so the strength of the map's boundaries is unknown.
    level = cut_level(means, lengths, noise_of(cut, lengths, means, mean_squares)) if inference is None else 0.5
    cut, means = stretched(cut, level), stretched(means, level)
    if method == "regions":
        graph = EdgeList.from_pairs(pairs, int(labels.max()) + 1)
        return _problem(Edges(graph, torch.from_numpy(means), torch.from_numpy(lengths)), None, labels, cut, inside)
    # A thick boundary would fall into single pixels, so only its watershed line is kept.
    cut = cut * [np.diff(labels, axis=axis, append=0) != 0 for axis in range(len(cut))]
    return by_pixels(cut, inside, rgb8, step, lift=LIFTING_RADIUS * (method == "lifted"))


def _cuts_of_model(inference: FrameInference, shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the model's cut probabilities and its foreground, resized to ``shape``.

    The boundaries are thickened, so that they also meet superpixels that are a little off.
    """
    cut, inside = stitch(inference.grid, inference.blocks())
    thick = [resize(3 * ndimage.uniform_filter1d(plane, 3, axis), shape) for axis, plane in enumerate(cut)]
    return np.clip(thick, 0, 1), None if inside is None else resize(inside.astype(np.float32), shape) > 0.5


def _renumbered(given: np.ndarray, inside: np.ndarray | None, step: BlockProgress) -> np.ndarray:
    """Return the caller's superpixels numbered from 0. Those that lie mostly outside the foreground are dropped."""
    step(0, 1)
    superpixels = np.unique(given, return_inverse=True)[1].reshape(given.shape).astype(np.int32)
    if inside is None:
        return superpixels
    kept = 2 * np.bincount(superpixels.ravel(), inside.ravel()) > np.bincount(superpixels.ravel())
    return np.where(kept, np.cumsum(kept) - 1, BACKGROUND).astype(np.int32)[superpixels]


def _mean_contacts(cut: np.ndarray, superpixels: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the superpixels that touch, the length of each contact, and the means of ``cut`` and its square there."""
    pairs, sums = contacts(superpixels, lambda axis, at: np.vander(cut[axis][at], 3, increasing=True))
    lengths, cuts, squares = sums.T
    return pairs, lengths, cuts / lengths, squares / lengths


def _by_long_range(
    given: np.ndarray,
    far: LongRange,
    inside: np.ndarray | None,
    superpixels: np.ndarray | None,
    spacing: Sequence[float],
    step: BlockProgress,
) -> MulticutProblem:
    """Return the lifted problem on the caller's ``superpixels``, or on those that all the maps give."""
    step(0, 3)
    cut = mended(given, far)
    step(1, 3)
    if superpixels is None:
        superpixels = long_range_superpixels(cut, far, inside, spacing)
    base, lifted = long_range_edges(superpixels, given, cut, far, partial(step, 2, 3))
    return _problem(base, lifted, superpixels, cut, inside)


def _problem(
    base: Edges, lifted: Edges | None, superpixels: np.ndarray, cut: np.ndarray, inside: np.ndarray | None
) -> MulticutProblem:
    sizes = None if inside is None else np.bincount(superpixels[superpixels != BACKGROUND])
    return MulticutProblem(base, lifted, painter(superpixels), sizes, len(cut), boundary_map=boundary_map_of(cut))


def _watershed(cut: np.ndarray, inside: np.ndarray | None, spacing: Sequence[float], step: BlockProgress) -> np.ndarray:
    """Return the superpixels of the cut probabilities."""
    return join(cut.shape[1:], (summarise(*found) for found in _blocks(cut, inside, spacing, step)))[0]


def _blocks(
    cut: np.ndarray, inside: np.ndarray | None, spacing: Sequence[float], step: BlockProgress
) -> Iterator[tuple[Block, PixelPredictions]]:
    """Yield each block with the caller's maps in the form of a model's predictions."""
    blocks = split(cut.shape[1:])
    for done, block in enumerate(blocks):
        step(done, len(blocks))
        part = cut[:, *block.outer]
        free = part.max(0) < 0.5
        distance = ndimage.distance_transform_edt(free, np.divide(spacing, min(spacing))).astype(np.float32)
        foreground = None if inside is None else inside[block.outer]
        yield block, PixelPredictions(part, [], None, distance / (distance + _HALF_DEPTH), foreground)
