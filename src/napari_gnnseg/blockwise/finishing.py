"""From each frame's own labels to the result: ids that hold through the stack, and the pyramid."""

import itertools
from functools import partial

import numpy as np

from napari_gnnseg.blockwise.executor import Workers
from napari_gnnseg.blockwise.job import Job, open_table, save_table
from napari_gnnseg.blockwise.normalised_frame import NormalisedFrame
from napari_gnnseg.blockwise.statistics import Survey
from napari_gnnseg.core.boxes import Box, boxes, whole_box
from napari_gnnseg.core.progress import ticking
from napari_gnnseg.core.threads import Tick
from napari_gnnseg.core.tracked import Parents
from napari_gnnseg.io.formats.ome_zarr import shrink
from napari_gnnseg.segmentation.graph import joined_clips
from napari_gnnseg.tracking.linking import link
from napari_gnnseg.tracking.steps import LinkStep, steps_of

_FRAMES_TO_A_TASK = 8


def renumber(workers: Workers, largest: list[int]) -> tuple[int, Parents]:
    """Link each clip's objects through time, and give no two clips one id. Returns the number of ids, and parents."""
    layout = workers.job.plan.source.layout
    if layout.length > 1:
        clips = (_link(workers, range(first, first + layout.length)) for first in range(0, layout.count, layout.length))
    else:
        clips = (([np.arange(count + 1)], Parents()) for count in largest)
    tables, parents = joined_clips(clips)
    used = max(int(table.max()) for table in tables)
    if used >= 1 << 32:
        raise ValueError(f"image has {used:,} objects, which is more than 32 bits hold. Pass fewer frames.")
    save_table(workers.job.folder / "ids.npy", np.concatenate(tables).astype(np.uint32))
    starts = np.cumsum([0, *map(len, tables)]).tolist()
    workers.map("write", _relabel, [(t, starts[t], box) for t in range(layout.count) for box in layout.boxes()])
    return used, parents


def _link(workers: Workers, clip: range) -> tuple[list[np.ndarray], Parents]:
    """Return for each frame of a clip a table from its labels to ids that hold through time, and their parents."""
    plan, source = workers.job.plan, workers.job.plan.source
    parts = source.layout.boxes() if plan.can_split_frames else [whole_box(source.layout.space_shape)]
    # A box must be normalised as its whole frame is.
    surveyed = {index: Survey(workers, index).frame for index in clip} if len(parts) > 1 else {}
    spans = [clip[start : start + _FRAMES_TO_A_TASK] for start in range(0, len(clip), _FRAMES_TO_A_TASK)]
    items = [(span, box, [surveyed[index] for index in span if surveyed]) for span in spans for box in parts]
    found = iter(workers.map("link", _steps, items))
    by_frame = (one for _ in spans for one in zip(*itertools.islice(found, len(parts)), strict=True))
    steps = map(LinkStep.of, ticking(by_frame, partial(workers.report, "link", 0, 1)))
    lineage = link(steps, source.layout.space_shape, source.spacing)
    return lineage.tables, lineage.parents


def _steps(job: Job, item: tuple[range, Box, list[NormalisedFrame]], tick: Tick) -> list[LinkStep]:
    """Measure the objects in one box of some frames, and their overlaps with those of the frame before.

    Unless the box is the whole frame, the item has each frame's normalisation.
    """
    (span, box, surveyed), source = item, job.plan.source
    layout = source.layout
    before = int(span[0] % layout.length > 0)
    frames = (layout.read(job.frames, index, box) for index in ticking(range(span[0] - before, span.stop), tick))
    pictures = (frame.read(source, box)[0] for frame in surveyed) if surveyed else map(job.plan.picture, span)
    # The frame before is there only for its overlaps, so it needs no picture.
    return list(steps_of(frames, box, itertools.chain([None] * before, pictures)))[before:]


def _relabel(job: Job, item: tuple[int, int, Box], tick: Tick) -> None:
    """Write the final ids of one box of a frame."""
    (index, start, box), layout = item, job.plan.source.layout
    at, labels = layout.place(
        index, open_table(job.folder / "ids.npy")[start:][layout.read(job.frames, index, box)], box
    )
    job.levels[0][at] = labels


def build_pyramid(workers: Workers) -> None:
    """Fill each coarser level of the result from the one before it."""
    for level, coarse in enumerate(workers.job.levels[1:]):
        workers.map(
            "pyramid", _shrink, [(level, box) for box in boxes(coarse.shape, workers.job.plan.source.layout.axes)]
        )


def _shrink(job: Job, item: tuple[int, Box], tick: Tick) -> None:
    level, box = item
    shrink(job.levels[level], job.levels[level + 1], job.plan.source.layout.axes, box)
