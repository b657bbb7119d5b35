"""The work on one block of a frame: its superpixels, its part of the region graph, and its labels."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from napari_gnnseg.blockwise.job import Job, open_table, save
from napari_gnnseg.blockwise.normalised_frame import NormalisedFrame, matching
from napari_gnnseg.core.blocks import ALIGNMENT
from napari_gnnseg.core.boxes import Box, grown, shape_of, within
from napari_gnnseg.core.threads import Tick
from napari_gnnseg.io.formats.ome_zarr import open_array
from napari_gnnseg.segmentation.inference import Scale
from napari_gnnseg.segmentation.outlines import enlarge_box, nodes_needed
from napari_gnnseg.segmentation.region_graph import Tables, block_edges, summarise
from napari_gnnseg.segmentation.scale import resize
from napari_gnnseg.segmentation.superpixels import shifted
from napari_gnnseg.segmentation.upsample import upsample

# In grid nodes: how far a photograph's boundary at full size depends on what is around it.
_SNAP_REACH = 3


@dataclass(frozen=True)
class Tiled:
    """A frame in blocks, and the files of its unfinished work."""

    image: NormalisedFrame
    scale: Scale
    folder: Path

    def path(self, stage: str, block: int) -> Path:
        """Return the file of one stage of a block."""
        return self.folder / stage / f"{block}.npz"

    def tables(self, block: int) -> Tables:
        """Open a block's part of the region graph. Only the tables that are used are read."""
        return np.load(self.path("regions", block))

    @property
    def firsts(self) -> Path:
        """A table of each block's first node, and last the number of all nodes."""
        return self.folder / "firsts.npy"

    @property
    def objects(self) -> Path:
        """A table of each node's label, and last a 0 for the background."""
        return self.folder / "objects.npy"

    def superpixels(self) -> Any:
        """Open the zarr array of superpixels, which are numbered within each block. No chunk is in two blocks."""
        sides = self.scale.blocks.sides
        chunks = (ALIGNMENT, *sides[1:]) if len(sides) == 3 else sides
        return open_array(self.folder / "superpixels", self.scale.grid, np.int32, chunks)


def infer_block(job: Job, item: tuple[Tiled, int], tick: Tick) -> None:
    """Run the pixel network on a block, and save its superpixels and its part of the region graph."""
    frame, number = item
    if frame.path("regions", number).exists():  # A worker was lost just after it had finished this block.
        return
    scale, block = frame.scale, frame.scale.blocks[number]
    rgb8, holes = frame.image.scaled(job.plan.source, [scale.stride * side for side in scale.grid], scale.pixels(block))
    _, labels, tables = summarise(*job.model.head.predict(scale.block_input(block, rgb8, tick)))
    known = tables["sums"][:, 0]
    if holes is not None:
        shares = 1 - resize(holes, shape_of(block.outer))[block.inner] / np.float32(255)
        known = np.bincount(labels.ravel() + 1, shares.ravel(), len(known) + 1)[1:]
    frame.superpixels()[block.core] = labels
    save(frame.path("regions", number), count=len(known), known=known, **tables)


def connect(job: Job, item: tuple[Tiled, int], tick: Tick) -> None:
    """Save a block's edges, including those that lead into the next blocks."""
    frame, number = item
    pairs, contacts = block_edges(frame.scale.blocks, number, frame.tables, open_table(frame.firsts))
    save(frame.path("connect", number), pairs=pairs, contacts=contacts)


def paint(job: Job, item: tuple[Tiled, Box], tick: Tick) -> None:
    """Write the labels of a box of the frame's pixels."""
    (frame, box), source = item, job.plan.source
    grid, shape = frame.scale.grid, source.layout.space_shape
    objects = open_table(frame.objects)
    if grid == shape or job.model.config.takes_volumes:
        labels = enlarge_box(objects[_nodes(frame, nodes_needed(box, grid, shape))], box, grid, shape)
        missing = frame.image.read(source, box)[1] if frame.image.holes else None
    else:
        spans = zip(box, grid, shape, strict=True)
        under = tuple(slice(s.start * count // size, math.ceil(s.stop * count / size)) for s, count, size in spans)
        around, pixels = matching(grown(under, [1, _SNAP_REACH, _SNAP_REACH][-len(grid) :], grid), grid, shape)
        rgb8, missing = frame.image.read(source, pixels)
        labels = objects[upsample(_nodes(frame, around), rgb8)[within(box, pixels)]]
        missing = None if missing is None else missing[within(box, pixels)]
    if missing is not None:
        labels[missing] = 0
    at, labels = source.layout.place(frame.image.index, labels, box)
    job.frames[at] = labels


def _nodes(frame: Tiled, box: Box) -> np.ndarray:
    """Return the region graph's node for each grid node in ``box``."""
    nodes, firsts, blocks = frame.superpixels()[box], open_table(frame.firsts), frame.scale.blocks
    for number in blocks.touching(box):
        spans = zip(blocks[number].core, box, strict=True)
        shared = within(tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in spans), box)
        nodes[shared] = shifted(nodes[shared], firsts[number])
    return nodes
