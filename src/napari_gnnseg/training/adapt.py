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

# An image with larger objects is shrunk until they are this many pixels wide.
_LARGEST = 44
# One in this many examples, or objects, is held out for scoring.
_HELD_OUT = 5
_LEAST_OBJECTS = 4
_CROP_SIDE = 128


def _adapt_gnn(model: Model, examples: Sequence[Labelled], run: Run, sparse: bool) -> None:
    """Train on crops at the zoom at which the model would see each image."""
    shapes = [example.labels.shape[1:] for example in examples]
    zooms = [model.config.stride * grid_shape(shape, model.config)[1] / shape[1] for shape in shapes]
    adapt_pixels(model, Crops(examples, 256, zooms), run, sparse=sparse)


def _adapt_maps(model: Model, examples: Sequence[Labelled], run: Run, background: bool, teacher: Model | None) -> None:
    """Train at one zoom, which suits the size of the labelled objects and which the model then keeps."""
    diameter = float(np.nanmedian([example.diameter for example in examples]))
    zoom = max(min(_LARGEST / diameter, 1), 0.01)
    model.config = replace(model.config, background=background, scale=zoom, diameter=max(zoom * diameter, 1))
    longest = max(max(example.labels.shape[1:]) for example in examples)
    crops = Crops(examples, min(math.ceil(zoom * longest / 16) * 16, _CROP_SIDE), [zoom] * len(examples))
    train_maps(model, crops, run, rate=1.5e-3, teacher=teacher)


def adapt(base: Model, examples: Sequence[Labelled], run: Run, *, sparse: bool, background: bool) -> Model:
    """Return a copy of ``base`` whose pixel stage has learned from ``examples``, with its validation scores.

    The region stage stays as it is, because a few images are too few to train it.
    """
    model = copy.deepcopy(base)
    training, held = _hold_out(examples)
    if base.config.takes_volumes:
        _adapt_maps(model, training, run, background, teacher=base if sparse else None)
    else:
        _adapt_gnn(model, training, run, sparse)
    run.report("validate", 0, 1)
    scored = held or [(example, 0.0) for example in examples]
    name = ("recall" if sparse else "AP50") + (" on held-out objects" if held else " on the training objects")
    scores = {
        f"{name}, {when}": _score(one, scored, sparse, run.report) for when, one in (("before", base), ("after", model))
    }
    model.config = replace(model.config, validation=scores)
    return model


def _hold_out(examples: Sequence[Labelled]) -> tuple[list[Labelled], list[tuple[Labelled, float]]]:
    """Split the examples into those to train on and those to score.

    Each example to score comes with an X coordinate. Only the objects to the right of it were held out.
    """
    if len(examples) >= _HELD_OUT:
        held = [index % _HELD_OUT == _HELD_OUT - 1 for index in range(len(examples))]
        training = [example for example, out in zip(examples, held, strict=True) if not out]
        if any(example.diameter > 0 for example in training):
            return training, [(example, 0.0) for example, out in zip(examples, held, strict=True) if out]
    # There are too few examples to hold one out, so hide the rightmost fifth of the objects in the last one.
    last = examples[-1]
    ids, places = _places(last.labels)
    if len(ids) < _LEAST_OBJECTS:
        return list(examples), []
    spared = math.ceil(len(ids) / _HELD_OUT)
    start = float(np.sort(places)[[-spared - 1, -spared]].mean())
    if not (places < start).any():
        return list(examples), []
    hidden_background = (last.labels == 0) & (np.arange(last.labels.shape[2]) >= start)
    hidden = np.isin(last.labels, ids[places >= start]) | hidden_background
    return [*examples[:-1], replace(last, labels=np.where(hidden, UNKNOWN, last.labels))], [(last, start)]


def _places(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the objects' ids, and the middles of their boxes along X."""
    boxes = {label: box[-1] for label, box in enumerate(ndimage.find_objects(labels.clip(0)), 1) if box}
    return np.array(list(boxes), int), np.array([(span.start + span.stop) / 2 for span in boxes.values()])


def _score(model: Model, held: Sequence[tuple[Labelled, float]], sparse: bool, report: Report) -> float:
    """Return the AP50 on the held-out objects, or their recall if the labels are sparse."""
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
