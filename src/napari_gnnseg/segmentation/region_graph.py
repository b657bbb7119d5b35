"""Summing a block's evidence over its superpixels, and joining the blocks into one region graph."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numba
import numpy as np
import torch
from scipy import sparse

from graph_ops.graphs import EdgeValues, contacts, merge_edges
from napari_gnnseg.core.blocks import Block
from napari_gnnseg.models.region_net import Regions
from napari_gnnseg.segmentation.predictions import PixelPredictions
from napari_gnnseg.segmentation.superpixels import BACKGROUND, block_superpixels

_PLACE_VALUES = {2: np.array([1 << 31, 1]), 3: np.array([1 << 42, 1 << 21, 1])}


class BlockRegions(NamedTuple):
    """All that is kept of a block. Superpixels are numbered from 0 within it."""

    block: Block
    superpixels: np.ndarray
    seeds: np.ndarray
    """(N,): a number for each one's seed, which is the same in all the blocks that have a part of it."""
    sums: np.ndarray
    """(N, 1 + ndim + `APPEARANCE`): the number of cells, and the sums of their positions and their appearance."""
    descriptors: np.ndarray
    pairs: np.ndarray
    contacts: np.ndarray
    """(E, 1 + `CONTACT`): each contact's length, and the sums of the evidence along it."""
    faces: dict[int, np.ndarray]
    """Per axis that has a next block, that evidence for the edges that lead into it."""


def summarise(block: Block, evidence: PixelPredictions) -> BlockRegions:
    """The superpixels of the block's core, and its part of the region graph."""
    inner = block.inner
    labels, seeds = block_superpixels(evidence, inner)
    volume = labels.reshape(-1, *labels.shape[-2:])
    count = int(labels.max()) + 1
    moments = _moments(volume, count)
    places = moments[:, -labels.ndim :] + moments[:, :1] * [span.start for span in block.core]
    maps = (np.ascontiguousarray(x[inner], np.float32) for x in (*evidence.appearance, evidence.cut.sum(0)))
    sums = np.column_stack([moments[:, 0], places, *(_sum_over(labels.ravel(), x.ravel(), count) for x in maps)])

    descriptors = np.zeros((count, 0), np.float32)
    if evidence.descriptors is not None:
        rows, columns = np.mgrid[inner].reshape(2, -1) // 2
        table = evidence.descriptors.reshape(-1, evidence.descriptors.shape[2])
        cells = np.ones(labels.size, np.float32), (labels.ravel(), rows * evidence.descriptors.shape[1] + columns)
        descriptors = sparse.csr_array(cells, shape=(count, len(table))) @ table

    along, faces = _edge_evidence(evidence, inner), {}
    for axis, (core, outer) in enumerate(zip(block.core, block.outer, strict=True)):
        if core.stop < outer.stop:
            at = list(np.indices(labels.take([0], axis).shape).reshape(labels.ndim, -1))
            at[axis] += labels.shape[axis] - 1
            faces[axis] = along(axis, tuple(at))
    keys = (seeds + [span.start for span in block.outer]) @ _PLACE_VALUES[labels.ndim]
    return BlockRegions(block, labels, keys, sums, descriptors, *contacts(labels, along), faces)


def _edge_evidence(evidence: PixelPredictions, inner: tuple[slice, ...]) -> EdgeValues:
    def along(axis: int, within: tuple[np.ndarray, ...]) -> np.ndarray:
        at = tuple(index + span.start for index, span in zip(within, inner, strict=True))
        cuts = evidence.cut[axis]
        cut = cuts[at]
        # A boundary's place is uncertain by a cell or two, which spreads its probability over several edges.
        if evidence.depth is None:
            extra = cut**2, cv2.GaussianBlur(cuts, (5, 5), 1.0)[at]
        else:
            before, after = (
                (*at[:axis], (at[axis] + s).clip(0, cuts.shape[axis] - 1), *at[axis + 1 :]) for s in (-1, 1)
            )
            spread = cut if evidence.layered and axis == 0 else np.minimum(cuts[before] + cut + cuts[after], 1)
            extra = spread, np.minimum(evidence.depth[at], evidence.depth[after])
        return np.column_stack([np.ones_like(cut), cut, extra[0], np.log(cut + 1e-4), extra[1]])

    return along


def join(
    shape: Sequence[int], parts: Iterable[BlockRegions], steps: Sequence[float] | None = None
) -> tuple[np.ndarray, Regions]:
    """The superpixel of each cell of the whole grid, and the graph of those superpixels. Cells measure ``steps``."""
    labels = np.empty(shape, np.int32)
    kept, edges, first = [], [], 0
    for part in parts:
        labels[part.block.core] = np.where(part.superpixels == BACKGROUND, BACKGROUND, part.superpixels + first)
        edges.append((*(part.pairs + first), part.contacts))
        kept.append(part._replace(superpixels=np.empty(0)))
        first += len(part.sums)
    for part in kept:
        core = part.block.core
        for axis, face in part.faces.items():
            seam = core[axis].stop
            before, after = (labels[*core[:axis], at, *core[axis + 1 :]].ravel() for at in (seam - 1, seam))
            edges.append((before, after, face))
    sums, descriptors = np.concatenate([x.sums for x in kept]), np.concatenate([x.descriptors for x in kept])
    tables = sums, descriptors, *merge_edges(*map(np.concatenate, zip(*edges, strict=True)))
    if len(kept) > 1:
        names, _, tables = unite(np.concatenate([part.seeds for part in kept]), *tables)
        labels = np.append(names, BACKGROUND).astype(np.int32)[labels]
    return labels, means(*tables, steps, len(shape))


def unite(
    seeds: np.ndarray, sums: np.ndarray, descriptors: np.ndarray, pairs: np.ndarray, along: np.ndarray
) -> tuple[np.ndarray, np.ndarray, tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """Make one node of those with one seed. Gives each old node's new one, each new one's first old one, and sums."""
    _, firsts, which = np.unique(seeds, return_index=True, return_inverse=True)
    firsts, names = np.unique(firsts[which], return_inverse=True)
    members = sparse.csr_array(
        (np.ones(len(names), np.float32), (names, np.arange(len(names)))), (len(firsts), len(names))
    )
    return names, firsts, (members @ sums, members @ descriptors, *merge_edges(names[pairs[0]], names[pairs[1]], along))


def means(
    sums: np.ndarray,
    descriptors: np.ndarray,
    pairs: np.ndarray,
    along: np.ndarray,
    steps: Sequence[float] | None,
    ndim: int,
) -> Regions:
    """From the sums that a `BlockRegions` has."""
    sizes, (centres, appearance) = sums[:, 0], np.hsplit(sums[:, 1:] / sums[:, :1], [ndim])
    centres = centres if steps is None else centres * steps / steps[-1]
    fields = sizes, centres, appearance, descriptors / sums[:, :1], along[:, 0], along[:, 1:] / along[:, :1]
    return Regions(torch.from_numpy(pairs), *(torch.from_numpy(field).float() for field in fields))


@numba.njit(cache=True, nogil=True)
def _moments(labels: np.ndarray, count: int) -> np.ndarray:
    """Each label's number of cells, and the sums of their Z, Y and X."""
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


@numba.njit(cache=True, nogil=True)
def _sum_over(labels: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """As ``bincount`` would, without its copies in 64 bits."""
    sums = np.zeros(count)
    for at in range(len(labels)):
        if labels[at] >= 0:
            sums[labels[at]] += values[at]
    return sums
