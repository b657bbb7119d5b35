"""Summing a block's predictions over its superpixels, and joining the blocks into one region graph."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

import cv2
import numba
import numpy as np
import torch
from scipy import sparse

from graph_ops import EdgeValues, contacts, merge_edges
from napari_gnnseg.core.blocks import Block, Tiling
from napari_gnnseg.core.boxes import shape_of
from napari_gnnseg.core.sharing import together
from napari_gnnseg.models.heads.predictions import PixelPredictions
from napari_gnnseg.models.region_net import Regions
from napari_gnnseg.segmentation.superpixels import BACKGROUND, block_superpixels, shifted

NODE_TABLES = ("seeds", "sums", "descriptors")
_PLACE_VALUES = {2: np.array([1 << 31, 1]), 3: np.array([1 << 42, 1 << 21, 1])}


Tables = Mapping[str, np.ndarray]
"""A block's part of the region graph, as a dict or as an ``.npz`` file. Its N superpixels are numbered from 0.

``seeds``
    (N,): a number for each superpixel's seed, which is the same in all the blocks that have a part of it.
``sums``
    (N, 1 + ndim + maps + 1): the number of grid nodes, and the sums of their positions, appearance and cuts.
``descriptors``
    (N, C): the sums of the descriptors.
``pairs``, ``contacts``
    (2, E) and (E, 1 + `CONTACT`): the superpixels that touch, the length of each contact, and the sums along it.
``first0``, ``last0``, ...
    The superpixels on the two sides of the core along each axis.
``face0``, ...
    For each axis that has a next block, the rows of ``contacts`` for the grid edges that lead into it.
"""


class BlockRegions(NamedTuple):
    """All that is kept of a block's predictions."""

    block: Block
    superpixels: np.ndarray
    tables: Tables


def summarise(block: Block, predictions: PixelPredictions) -> BlockRegions:
    """Find the superpixels of a block's core, and sum the predictions over them and their contacts."""
    inner = block.inner
    labels, seeds, cut = block_superpixels(predictions, inner)
    count = int(labels.max()) + 1
    along = _edge_values(predictions._replace(cut=cut), inner)
    descriptors, (pairs, touching), moments, *sums = together(
        partial(_sum_descriptors, predictions, inner, labels, count),
        partial(contacts, labels, along),
        partial(_moments, labels.reshape(-1, *labels.shape[-2:]), count),
        *(partial(_sum_over, labels, [x[inner]], count) for x in predictions.appearance),
        partial(_sum_over, labels, cut[:, *inner], count),
    )
    places = moments[:, -labels.ndim :] + moments[:, :1] * [span.start for span in block.core]
    tables = {
        "seeds": (seeds + [span.start for span in block.outer]) @ _PLACE_VALUES[labels.ndim],
        "sums": np.column_stack([moments[:, 0], places, *sums]),
        "descriptors": descriptors,
        "pairs": pairs,
        "contacts": touching,
    }
    for axis, (core, outer) in enumerate(zip(block.core, block.outer, strict=True)):
        tables[f"first{axis}"], tables[f"last{axis}"] = labels.take(0, axis), labels.take(-1, axis)
        if core.stop < outer.stop:
            at = list(np.indices(labels.take([0], axis).shape).reshape(labels.ndim, -1))
            at[axis] += labels.shape[axis] - 1
            tables[f"face{axis}"] = along(axis, tuple(at))
    return BlockRegions(block, labels, tables)


def _sum_descriptors(
    predictions: PixelPredictions, inner: tuple[slice, ...], labels: np.ndarray, count: int
) -> np.ndarray:
    """Return the sum of the descriptors over each superpixel."""
    if (descriptors := predictions.descriptors) is None:
        return np.zeros((count, 0), np.float32)
    places = [
        np.arange(span.start, span.stop) // step
        for span, step in zip(inner, predictions.descriptor_strides, strict=True)
    ]
    tables = descriptors.reshape(-1, math.prod(descriptors.shape[-3:-1]), descriptors.shape[-1])
    firsts = places[-2] * descriptors.shape[-2]
    sums = np.zeros((count, descriptors.shape[-1]), np.float32)
    # Plane by plane, because the indices of a whole block would take more memory than its maps.
    for plane, z in zip(labels.reshape(-1, *labels.shape[-2:]), places[0] if labels.ndim == 3 else [0], strict=True):
        lengths, owners, rows = _runs(np.ascontiguousarray(plane), firsts, places[-1])
        sums += sparse.csr_array((lengths, (owners, rows)), shape=(count, tables.shape[1])) @ tables[z]
    return sums


@numba.njit(cache=True, nogil=True)
def _runs(labels: np.ndarray, firsts: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the length, label and descriptor of each run of nodes that have the same label and descriptor."""
    lengths, (owners, rows) = np.empty(labels.size, np.float32), np.empty((2, labels.size), np.int32)
    count = 0
    for y, x in np.ndindex(labels.shape):
        label, row = labels[y, x], firsts[y] + columns[x]
        if count and owners[count - 1] == label and rows[count - 1] == row:
            lengths[count - 1] += 1
        elif label != BACKGROUND:
            lengths[count], owners[count], rows[count] = 1, label, row
            count += 1
    return lengths[:count], owners[:count], rows[:count]


def _edge_values(predictions: PixelPredictions, inner: tuple[slice, ...]) -> EdgeValues:
    """Return a function that gives the columns of ``contacts`` for grid edges within the block's core."""

    def along(axis: int, within: tuple[np.ndarray, ...]) -> np.ndarray:
        at = tuple(index + span.start for index, span in zip(within, inner, strict=True))
        cuts = predictions.cut[axis]
        cut = cuts[at]
        # A boundary's place is uncertain by a node or two, which spreads its probability over several edges.
        if predictions.depth is None:
            extra = cut**2, cv2.GaussianBlur(cuts, (5, 5), 1.0)[at]
        else:
            before, after = (
                (*at[:axis], (at[axis] + s).clip(0, cuts.shape[axis] - 1), *at[axis + 1 :]) for s in (-1, 1)
            )
            spread = cut if predictions.layered and axis == 0 else np.minimum(cuts[before] + cut + cuts[after], 1)
            extra = spread, np.minimum(predictions.depth[at], predictions.depth[after])
        return np.column_stack([np.ones_like(cut), cut, extra[0], np.log(cut + 1e-4), extra[1]])

    return along


def block_edges(
    blocks: Tiling, number: int, tables_of: Callable[[int], Tables], firsts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs and contacts within a block and across its seams with the next blocks.

    The nodes of all blocks are numbered in one sequence, in which each block starts at its entry of ``firsts``.
    """
    own = tables_of(number)
    edges = [(*own["pairs"] + firsts[number], own["contacts"])]
    for axis in range(len(blocks.shape)):
        if f"face{axis}" in own:
            following = blocks.after(number, axis)
            before = shifted(own[f"last{axis}"], firsts[number])
            after = shifted(tables_of(following)[f"first{axis}"], firsts[following])
            edges.append((before.ravel(), after.ravel(), own[f"face{axis}"]))
    return merge_edges(*map(np.concatenate, zip(*edges, strict=True)))


def join(
    shape: Sequence[int], parts: Iterable[BlockRegions], steps: Sequence[float] | None = None
) -> tuple[np.ndarray, Regions]:
    """Join the blocks of a grid, given in C order. Return each grid node's superpixel, and the region graph.

    ``steps`` is a node's size along each axis of a volume.
    """
    labels = np.empty(shape, np.int32)
    blocks, tables, firsts = [], [], [0]
    for part in parts:
        labels[part.block.core] = shifted(part.superpixels, firsts[-1])
        blocks.append(part.block)
        tables.append(part.tables)
        firsts.append(firsts[-1] + len(part.tables["sums"]))
    tiling = Tiling(tuple(shape), shape_of(blocks[0].core), (0,) * len(shape))
    edges = [block_edges(tiling, number, tables.__getitem__, np.array(firsts)) for number in range(len(blocks))]
    seeds, sums, descriptors = (np.concatenate([own[name] for own in tables]) for name in NODE_TABLES)
    graph = sums, descriptors, np.hstack([pairs for pairs, _ in edges]), np.vstack([along for _, along in edges])
    if len(blocks) > 1:
        new_ids, _, graph = unite(seeds, *graph)
        labels = np.append(new_ids, BACKGROUND).astype(np.int32)[labels]
    return labels, means(*graph, steps, len(shape))


def unite(
    seeds: np.ndarray, sums: np.ndarray, descriptors: np.ndarray, pairs: np.ndarray, along: np.ndarray
) -> tuple[np.ndarray, np.ndarray, tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """Merge the nodes that share a seed, because they are parts of one superpixel in different blocks.

    Returns each old node's new id, each new node's first old one, and the four tables of the merged graph.
    """
    _, firsts, which = np.unique(seeds, return_index=True, return_inverse=True)
    firsts, new_ids = np.unique(firsts[which], return_inverse=True)
    members = sparse.csr_array(
        (np.ones(len(new_ids), np.float32), (new_ids, np.arange(len(new_ids)))), (len(firsts), len(new_ids))
    )
    return (
        new_ids,
        firsts,
        (members @ sums, members @ descriptors, *merge_edges(new_ids[pairs[0]], new_ids[pairs[1]], along)),
    )


def means(
    sums: np.ndarray,
    descriptors: np.ndarray,
    pairs: np.ndarray,
    along: np.ndarray,
    steps: Sequence[float] | None,
    ndim: int,
) -> Regions:
    """Turn the sums of `Tables` into the means that the region network takes."""
    sizes, (centres, appearance) = sums[:, 0], np.hsplit(sums[:, 1:] / sums[:, :1], [ndim])
    centres = centres if steps is None else centres * steps / steps[-1]
    fields = sizes, centres, appearance, descriptors / sums[:, :1], along[:, 0], along[:, 1:] / along[:, :1]
    return Regions(torch.from_numpy(pairs), *(torch.from_numpy(field).float() for field in fields))


@numba.njit(cache=True, nogil=True)
def _moments(labels: np.ndarray, count: int) -> np.ndarray:
    """Return each label's number of nodes, and the sums of their Z, Y and X."""
    sums = np.zeros((count, 4))
    for z, y in np.ndindex(labels.shape[:2]):
        start = 0
        for x in range(1, labels.shape[2] + 1):
            label = labels[z, y, start]
            if x == labels.shape[2] or labels[z, y, x] != label:
                if label >= 0:
                    for column, mean in enumerate((1.0, 1.0 * z, 1.0 * y, (start + x - 1) / 2)):
                        sums[label, column] += mean * (x - start)
                start = x
    return sums


def _sum_over(labels: np.ndarray, maps: Iterable[np.ndarray], count: int) -> np.ndarray:
    """Sum the total of ``maps`` by label. This goes plane by plane, so that no map of a volume is copied whole."""
    sums = np.zeros(count)
    for z in np.ndindex(labels.shape[:-2]):
        total = reduce(np.add, (x[z] for x in maps))
        _add_by_label(labels[z].ravel(), np.ascontiguousarray(total, np.float32).ravel(), sums)
    return sums


@numba.njit(cache=True, nogil=True)
def _add_by_label(labels: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    """Add ``values`` to their labels' ``sums``, as ``bincount`` would but without its 64-bit copies."""
    at = 0
    while at < len(labels):
        # Within a run of one label, the sum stays in a register.
        label = labels[at]
        total = sums[label] if label >= 0 else 0.0
        while at < len(labels) and labels[at] == label:
            total += values[at]
            at += 1
        if label >= 0:
            sums[label] = total
