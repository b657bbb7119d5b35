"""Turn long-range affinities into the lifted edges of a graph of superpixels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from scipy.special import expit, logit

from graph_ops import EdgeList, merge_edges, pair_keys
from napari_gnnseg.segmentation.custom_maps.basins import basins
from napari_gnnseg.segmentation.custom_maps.contrast import cut_level, stretched
from napari_gnnseg.segmentation.custom_maps.pair_sums import PairSums
from napari_gnnseg.segmentation.problem import Edges

# A longer step than this jumps over thin objects, and so does not tell where a boundary lies.
_LONGEST_MENDING = 5
_LEAST_TRUST = 0.01
_CLIP = 1e-3


class LongRange(NamedTuple):
    """The maps of one image or volume that compare more than direct neighbours."""

    offsets: np.ndarray
    """(K, ndim): map ``k`` compares each pixel with the one at ``offsets[k]`` from it."""
    cuts: np.ndarray
    """(K, *shape): the probability, in 8 bits, that the two are in different objects."""

    def ends(self, k: int) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
        """Return the boxes of the first and of the second pixels of those pairs of a map that lie in the image."""
        steps = list(zip(self.offsets[k].tolist(), self.cuts.shape[1:], strict=True))
        first = tuple(slice(max(-step, 0), size - max(step, 0)) for step, size in steps)
        second = tuple(slice(max(step, 0), size - max(-step, 0)) for step, size in steps)
        return first, second


def mended(cut: np.ndarray, far: LongRange) -> np.ndarray:
    """Return the ``cut`` probabilities of direct neighbours, averaged with what the long-range maps imply for them.

    If two neighbours are in different objects, all longer steps across them are cut too. So the least of those steps'
    probabilities shows a boundary where the short-range map has a hole.
    """
    result, lengths = cut.copy(), np.abs(far.offsets)
    for axis in range(len(cut)):
        along = np.flatnonzero((lengths[:, axis] == lengths.sum(1)) & (lengths[:, axis] <= _LONGEST_MENDING))
        if not len(along):
            continue
        shortest = along[lengths[along, axis].argmin()]
        steps = np.moveaxis(far.cuts[shortest][far.ends(shortest)[0]], axis, 0)
        implied = np.full(cut.shape[1:], 255, np.uint8)
        for start in range(lengths[shortest, axis]):
            crossed = np.moveaxis(implied, axis, 0)[start : start + len(steps)]
            np.minimum(crossed, steps, out=crossed)
        np.moveaxis(implied, axis, 0)[-1] = 0
        result[axis] += implied / np.float32(255)
        result[axis] /= 2
    return result


def long_range_superpixels(
    cut: np.ndarray, far: LongRange, inside: np.ndarray | None, spacing: Sequence[float]
) -> np.ndarray:
    """Return superpixels that grow from the pixels that all maps put farthest from a boundary."""
    height = np.zeros(cut.shape[1:], np.float32)
    for k, values in enumerate(far.cuts):
        first, second = far.ends(k)
        height[first] += values[first]
        height[second] += values[first]
    height /= 2 * 255 * len(far.cuts)
    for axis, plane in enumerate(cut):
        height += plane
        np.moveaxis(height, axis, 0)[1:] += np.moveaxis(plane, axis, 0)[:-1]
    level = ndimage.gaussian_filter(height / -2, np.divide(min(spacing), spacing), truncate=2)
    if inside is not None:
        level[~inside] = -np.inf
    return basins(cut, level)


def long_range_edges(
    superpixels: np.ndarray, given: np.ndarray, cut: np.ndarray, far: LongRange, tick: Callable[[], None]
) -> tuple[Edges, Edges]:
    """Return the edges between superpixels that touch, and the lifted edges between the others.

    ``given`` has the short-range cut probabilities as the caller gave them, and ``cut`` has them `mended`.
    """
    sums_of, count = PairSums(superpixels, tick), int(superpixels.max()) + 1
    touching, near_sums = sums_of(cut, np.eye(len(cut), dtype=int), np.ones(superpixels.shape, np.float32))
    reached, far_sums = sums_of(far.cuts, far.offsets, _trust(given))
    weights = np.concatenate([near_sums[:, 0], far_sums[:, 0]])
    means = (np.concatenate([near_sums[:, 1], far_sums[:, 1] / 255]) / weights).clip(_CLIP, 1 - _CLIP)
    is_far = slice(len(near_sums), None)
    means = stretched(means, cut_level(means[is_far], weights[is_far]))
    # Superpixels that touch get one edge, whose cost is the sum of the short-range and the long-range cost.
    u, v = np.concatenate([touching, reached], axis=1)
    pairs, sums = merge_edges(u, v, np.column_stack([weights, weights * logit(means)]))
    is_base = np.isin(pair_keys(*pairs), pair_keys(*touching), assume_unique=True)

    def edges(kept: np.ndarray) -> Edges:
        weight, evidence = sums[kept].T
        graph = EdgeList.from_pairs(pairs[:, kept], count)
        return Edges(graph, torch.from_numpy(expit(evidence / weight)), torch.from_numpy(weight))

    return edges(is_base), edges(~is_base)


def _trust(cut: np.ndarray) -> np.ndarray:
    """Return how much each pixel's pairs count. One on a membrane is cut off from every object, even from its own."""
    strongest = cut.max(0)
    for axis, plane in enumerate(cut):
        after = np.moveaxis(strongest, axis, 0)[1:]
        np.maximum(after, np.moveaxis(plane, axis, 0)[:-1], out=after)
    return (1 - strongest) ** 2 + np.float32(_LEAST_TRUST)
