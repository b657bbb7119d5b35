"""The steps of `segment` with ``out``, from start to finish."""

import hashlib
import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_gnnseg.blockwise.executor import Workers
from napari_gnnseg.blockwise.finishing import build_pyramid, renumber
from napari_gnnseg.blockwise.frames import label_frames
from napari_gnnseg.blockwise.job import Job
from napari_gnnseg.core.boxes import chunk_shape
from napari_gnnseg.core.options import shipped_models
from napari_gnnseg.core.progress import Report
from napari_gnnseg.core.tracked import Parents
from napari_gnnseg.io.formats.ome_zarr import open_array
from napari_gnnseg.io.outputs.destination import Destination
from napari_gnnseg.io.outputs.provenance import Record, with_default_model
from napari_gnnseg.plan import Plan

log = logging.getLogger("napari_gnnseg.api")
# Raised whenever the files of an unfinished run change their meaning.
_VERSION = 2


def segment_blockwise(
    plan: Plan, detail: float, device: str, out: Destination, report: Report, *, in_sequence: bool
) -> Any:
    """Write the labels to ``out``, and return them as an array that reads from there.

    With ``in_sequence``, the frames go through the model in this process, one after the other, and the run cannot be
    resumed. Otherwise they are shared out as tasks.
    """
    layout = plan.source.layout
    plan.guesser.only_frame = None  # The plan is sent to every worker, and they read the pixels themselves.
    metadata = replace(plan.source.metadata, provenance=_record(plan, detail, out))
    with out.unfinished(None if in_sequence else _settings(plan, detail)) as folder:
        workers = Workers(_job(plan, detail, device, folder, out.levels(folder)), report)
        if in_sequence:
            count, parents = 0, Parents()  # Moving objects do not divide.
            for index, frame in enumerate(plan.graph(report).frames(detail=detail)):
                report("write", index, layout.count)
                at, labels = layout.place(index, frame)
                workers.job.levels[0][at], count = labels, max(count, frame.max())
        else:
            largest = label_frames(workers)
            count, parents = renumber(workers, largest) if layout.count > 1 else (largest[0], {})
        build_pyramid(workers)
        labels = out.finish(folder, metadata.recording(parents if "T" in layout.axes else None))
    log.info("%s: %s objects", out.path or "out", count)
    return labels


def _record(plan: Plan, detail: float, out: Destination) -> Record | None:
    """Return the record of this run, with the model, axes and spacing that were in the end used."""
    inputs = dict(zip(("image", "boundaries", "affinities", "superpixels"), out.inputs, strict=True))
    named = plan.name in shipped_models() or (Path(plan.name).expanduser() / "config.json").is_file()
    options = {"axes": plan.source.layout.axes, "spacing": plan.source.spacing, "series": plan.source.series}
    settings = {"channels": plan.source.picked, "method": plan.method, "detail": detail, "diameter": plan.diameter}
    record = out.record(inputs, plan.name if named else plan.network, options | settings | _offsets(plan))
    return record and with_default_model(record, plan.name)


def _offsets(plan: Plan) -> dict[str, object]:
    """Return the offsets of the caller's affinities as an entry of a record, which has none if there are none."""
    return {} if plan.given.offsets is None else {"offsets": plan.given.offsets}


def _job(plan: Plan, detail: float, device: str, folder: Path, levels: list[Any]) -> Job:
    shape, axes = plan.source.layout.shape, plan.source.layout.axes
    alone = plan.source.layout.count == 1
    frames = levels[0] if alone else open_array(folder / "frames", shape, np.uint32, chunk_shape(shape, axes))
    return Job(plan, detail, device, folder, frames, levels)


def _settings(plan: Plan, detail: float) -> dict[str, object]:
    """Return all that decides the labels, apart from the pixels, whose checksums are kept frame by frame."""
    digest = hashlib.sha256()
    weights = [] if plan.network is None else [value.cpu().numpy() for value in plan.network.state_dict().values()]
    for array in (*weights, *plan.given.arrays):
        digest.update(np.ascontiguousarray(array).data)
    return {
        "version": _VERSION,
        **asdict(plan.source.layout),
        "spacing": plan.source.spacing,
        **({} if plan.source.picked is None else {"channels": plan.source.picked}),
        **_offsets(plan),
        "model": plan.network and asdict(plan.network.config),
        "weights and maps": digest.hexdigest(),
        **{"method": plan.method, "diameter": plan.diameter, "detail": detail},
    }
