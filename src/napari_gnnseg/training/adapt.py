"""Adapting a trained model to a few of the caller's labelled images."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from napari_gnnseg.api import segment
from napari_gnnseg.core.progress import Report
from napari_gnnseg.metrics.instances import matches
from napari_gnnseg.models.model import Model
from napari_gnnseg.segmentation.scale import grid_shape
from napari_gnnseg.training.crops import Crops
from napari_gnnseg.training.labelled import UNKNOWN, Labelled
from napari_gnnseg.training.loop import Run
from napari_gnnseg.training.maps import train_maps
from napari_gnnseg.training.pixels import adapt_pixels

# Larger objects are shrunk to this many cells.
_LARGEST = 44
_HELD_OUT = 5
_LEAST_OBJECTS = 4


def adapt(base: Model, examples: Sequence[Labelled], run: Run, *, sparse: bool, background: bool) -> Model:
    """A copy of ``base`` whose pixel stage has learned from ``examples``. A few images are too few for the rest."""
    model = copy.deepcopy(base)
    training, held = _hold_out(examples)
    if base.config.head == "gnn":
        zooms = [
            base.config.stride * grid_shape(x.labels.shape[1:], base.config)[1] / x.labels.shape[2] for x in training
        ]
        adapt_pixels(model, Crops(training, 256, zooms), run, sparse=sparse)
    else:
        diameter = float(np.nanmedian([example.diameter for example in examples]))
        zoom = max(min(_LARGEST / diameter, 1), 0.01)
        model.config = replace(base.config, background=background, scale=zoom, diameter=max(zoom * diameter, 1))
        side = min(math.ceil(zoom * max(max(x.labels.shape[1:]) for x in training) / 16) * 16, 128)
        crops = Crops(training, side, [zoom] * len(training))
        teacher = base if sparse else None
        train_maps(model, crops, run, rate=1.5e-3, teacher=teacher)
    run.report("validate", 0, 1)
    scored = held or [(example, 0.0) for example in examples]
    name = ("recall" if sparse else "AP50") + (" on held-out objects" if held else " on the training objects")
    scores = {
        f"{name}, {when}": _score(one, scored, sparse, run.report) for when, one in (("before", base), ("after", model))
    }
    model.config = replace(model.config, validation=scores)
    return model


def _hold_out(examples: Sequence[Labelled]) -> tuple[list[Labelled], list[tuple[Labelled, float]]]:
    """The examples to learn from; and those to score, each with the X from which its objects were held out."""
    if len(examples) >= _HELD_OUT:
        held = [index % _HELD_OUT == _HELD_OUT - 1 for index in range(len(examples))]
        training = [example for example, out in zip(examples, held, strict=True) if not out]
        if any(example.diameter > 0 for example in training):
            return training, [(example, 0.0) for example, out in zip(examples, held, strict=True) if out]
    # Too few to spare one, so the right-hand fifth of the objects of the last is spared.
    last = examples[-1]
    ids, places = _places(last.labels)
    if len(ids) < _LEAST_OBJECTS:
        return list(examples), []
    spared = math.ceil(len(ids) / _HELD_OUT)
    start = float(np.sort(places)[[-spared - 1, -spared]].mean())
    if not (places < start).any():
        return list(examples), []
    hidden = np.isin(last.labels, ids[places >= start]) | (
        (last.labels == 0) & (np.arange(last.labels.shape[2]) >= start)
    )
    return [*examples[:-1], replace(last, labels=np.where(hidden, UNKNOWN, last.labels))], [(last, start)]


def _places(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The objects' ids, and the middles of their boxes along X."""
    boxes = {name: box[-1] for name, box in enumerate(ndimage.find_objects(labels.clip(0)), 1) if box}
    return np.array(list(boxes), int), np.array([(span.start + span.stop) / 2 for span in boxes.values()])


def _score(model: Model, held: Sequence[tuple[Labelled, float]], sparse: bool, report: Report) -> float:
    hits = total = 0
    for example, start in held:
        labels = segment(
            example.picture,
            axes="ZYXC",
            spacing=example.spacing,
            model=model,
            device=str(model.device),
            progress=lambda _, done, count: report("validate", done, count),
        ).astype(np.int32)
        truth = example.labels.clip(0)
        labels[(example.labels == UNKNOWN).all((1, 2))] = 0
        found, true = matches(labels, truth)
        claimed, wanted = (ids[places >= start] for ids, places in map(_places, (labels, truth)))
        hits += int(np.isin(wanted, true).sum())
        total += len(wanted) + (0 if sparse else len(np.setdiff1d(claimed, found)))
    return round(hits / total, 3) if total else 1.0
