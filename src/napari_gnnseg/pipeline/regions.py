"""Summing a block's evidence over its superpixels, and joining the blocks into one region graph."""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
import torch
from scipy import sparse

from graph_ops.graphs import contacts, merge_edges
from napari_gnnseg.models.region_net import Regions
from napari_gnnseg.pipeline.blocks import Block
from napari_gnnseg.pipeline.pixel_stage import Evidence
from napari_gnnseg.pipeline.superpixels import superpixels


class Part(NamedTuple):
    """All that is kept of a block. Superpixels are numbered from 0 within it."""

    block: Block
    superpixels: np.ndarray
    sums: np.ndarray
    """(N, 3 + `APPEARANCE`): the number of cells, and the sums of their positions and their appearance."""
    descriptors: np.ndarray
    pairs: np.ndarray
    contacts: np.ndarray
    """(E, 1 + `CONTACT`): each contact's length, and the sums of the evidence along it."""
    faces: list[np.ndarray]
    """Per axis, that evidence for the edges that lead into the next block."""


def summarise(block: Block, evidence: Evidence) -> Part:
    """The superpixels of the block's core, and its part of the region graph."""
    inner = block.inner
    cut = evidence.cut[:, *inner]
    labels = superpixels(cut)
    rows, columns = np.mgrid[inner].reshape(2, -1)
    flat, ones = labels.ravel(), np.ones(labels.size, np.float32)

    def pool(values: np.ndarray, stride: int) -> np.ndarray:
        at = rows // stride * values.shape[1] + columns // stride
        table = values.reshape(-1, values.shape[2])
        return sparse.csr_array((ones, (flat, at)), shape=(flat.max() + 1, len(table))) @ table

    shape = evidence.cut.shape[1:]
    colour = cv2.cvtColor(cv2.resize(evidence.picture, shape[::-1], interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2Lab)
    lab = (colour - np.float32(128)) / np.array([64, 24, 24], np.float32)
    texture = np.abs(cv2.Laplacian(lab[..., 0], -1))
    sums = pool(np.dstack([np.ones(shape), *np.mgrid[block.outer], lab, texture, evidence.cut.sum(0)]), 1)

    # Annotators place one boundary a cell or two apart, which spreads its probability over several edges.
    spread = np.stack([cv2.GaussianBlur(plane, (5, 5), 1.0)[inner] for plane in evidence.cut])
    along = np.stack([np.ones_like(cut), cut, cut**2, np.log(cut + 1e-4), spread], axis=-1)
    faces = [along[axis].take(-1, axis) for axis in range(labels.ndim)]
    return Part(block, labels, sums, pool(evidence.descriptors, 2), *contacts(labels, along), faces)


def join(shape: tuple[int, ...], parts: Iterable[Part]) -> tuple[np.ndarray, Regions]:
    """The superpixel of each cell of the whole grid, and the graph of those superpixels."""
    parts = list(parts)
    labels = np.empty(shape, np.int32)
    edges, first = [], 0
    for part in parts:
        labels[part.block.core] = part.superpixels + first
        edges.append((*(part.pairs + first), part.contacts))
        first += len(part.sums)
    for part in parts:
        core = part.block.core
        for axis, face in enumerate(part.faces):
            if (seam := core[axis].stop) < shape[axis]:
                before, after = (labels[*core[:axis], at, *core[axis + 1 :]].ravel() for at in (seam - 1, seam))
                edges.append((before, after, face.reshape(len(before), -1)))
    pairs, along = merge_edges(*map(np.concatenate, zip(*edges, strict=True)))
    sums = np.concatenate([part.sums for part in parts])
    sizes, means = sums[:, 0], sums[:, 1:] / sums[:, :1]
    descriptors = np.concatenate([part.descriptors for part in parts]) / sums[:, :1]
    fields = sizes, means[:, :2], means[:, 2:], descriptors, along[:, 0], along[:, 1:] / along[:, :1]
    return labels, Regions(torch.from_numpy(pairs), *(torch.from_numpy(field).float() for field in fields))
