"""Giving each frame its labels: a large one block by block, and small ones several to a task."""

import math
import shutil
from functools import partial

import numpy as np

from napari_gnnseg.blockwise.executor import Workers
from napari_gnnseg.blockwise.job import Job, checksum_of, save, save_table
from napari_gnnseg.blockwise.solve import contract, solve_frame
from napari_gnnseg.blockwise.statistics import Survey
from napari_gnnseg.blockwise.tasks import Tiled, connect, infer_block, paint
from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.memory import WORKED_ON
from napari_gnnseg.core.threads import Tick
from napari_gnnseg.plan import Plan
from napari_gnnseg.segmentation.graph import FramewiseGraph
from napari_gnnseg.segmentation.inference import Scale, choose_scale

WHOLE = 1 << 24
"""The most pixels in a frame that is one task."""
# The number of frames that gives enough tasks without blocks, and the most pixels of small frames in one task.
_MANY, _GROUP = 8, 1 << 21


def _is_tiled(plan: Plan) -> bool:
    """Return whether each frame is shared out among several tasks."""
    if plan.network is None or not plan.can_split_frames:
        return False
    layout = plan.source.layout
    blocks = Scale(plan.network, layout.space_shape, plan.source.spacing, plan.diameter).blocks
    return math.prod(layout.space_shape) > WHOLE or (len(blocks) > 1 and layout.count < _MANY)


def label_frames(workers: Workers) -> list[int]:
    """Fill the job's ``frames``, and return each one's largest id."""
    plan = workers.job.plan
    layout = plan.source.layout
    if _is_tiled(plan):
        counts = [_by_blocks(workers, index) for index in range(layout.count)]
        workers.whole = (0, 1)
        return counts
    workers.bytes_each = max(workers.bytes_each, WORKED_ON * math.prod(layout.space_shape))
    size = max(min(_GROUP // math.prod(layout.space_shape), layout.count // (2 * _MANY)), 1)
    groups = [range(layout.count)[start : start + size] for start in range(0, layout.count, size)]
    return np.concatenate(workers.map("segment", _whole_frames, groups)).tolist()


def _whole_frames(job: Job, indices: range, tick: Tick) -> np.ndarray:
    """Segment these frames in memory and write their labels. Return the largest id of each."""
    plan, layout = job.plan, job.plan.source.layout
    frames = [plan.source.read(index) for index in indices]
    checksums = [checksum_of(values) for values, _ in frames]
    if (counts := _done_before(job, indices[0], checksums)) is not None:
        return counts
    largest = []
    for index, frame in zip(indices, frames, strict=True):
        scored = [plan.score(index, frame, lambda *_: tick())]
        graph = FramewiseGraph(Layout(layout.space_shape, layout.space), plan.source.spacing, scored, plan.prior, "")
        at, labels = layout.place(index, graph.cut(detail=job.detail))
        job.frames[at] = labels
        largest.append(labels.max())
    return _mark_done(job, indices[0], checksums, largest)


def _by_blocks(workers: Workers, index: int) -> int:
    """Segment one frame block by block and write its labels. Return its largest id."""
    job, source = workers.job, workers.job.plan.source
    workers.whole = (index, source.layout.count)
    survey = Survey(workers, index)
    checksum = survey.checksums[0]
    if (counts := _done_before(job, index, [checksum])) is not None:
        return int(counts[0])
    scale = choose_scale(job.model, survey, source.layout.space_shape, source.spacing, job.plan.diameter_of(index))
    # On other hardware the estimate of the diameter may differ, and with it the grid.
    frame = Tiled(survey.frame, scale, job.folder / "blocks" / "-".join(map(str, (index, checksum, *scale.grid))))
    frame.superpixels()
    numbers = range(len(scale.blocks))
    waiting = [(frame, number) for number in numbers if not frame.path("regions", number).exists()]
    workers.map("segment", infer_block, waiting, before=len(numbers) - len(waiting))
    sizes = [int(frame.tables(number)["count"]) for number in numbers]
    save_table(frame.firsts, np.cumsum([0, *sizes]))
    workers.map("connect", connect, [(frame, number) for number in numbers])
    filled = [number for number in numbers if sizes[number]]
    edges = sum(workers.map("score", contract, [(frame, number) for number in filled]))
    save_table(frame.objects, objects := solve_frame(job, frame, filled, edges, partial(workers.report, "solve", 0, 1)))
    workers.map("write", paint, [(frame, box) for box in source.layout.boxes()])
    _mark_done(job, index, [checksum], [objects.max()])
    shutil.rmtree(frame.folder, ignore_errors=True)
    return int(objects.max())


def _done_before(job: Job, first: int, checksums: list[int]) -> np.ndarray | None:
    """Return the largest ids of these frames, if an earlier run has labelled the same pixels."""
    if (path := job.folder / "done" / f"{first}.npz").exists():
        with np.load(path) as marker:
            if marker["checksums"].tolist() == checksums:
                return marker["largest"]
        path.unlink(missing_ok=True)
    return None


def _mark_done(job: Job, first: int, checksums: list[int], largest: list[int]) -> np.ndarray:
    save(job.folder / "done" / f"{first}.npz", checksums=checksums, largest=largest)
    return np.array(largest, int)
