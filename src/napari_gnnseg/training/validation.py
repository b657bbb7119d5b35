"""Holding labelled objects out of training, and scoring models on parts that are small enough to be quick."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from napari_gnnseg.api import segment
from napari_gnnseg.core.boxes import Box
from napari_gnnseg.core.progress import Report
from napari_gnnseg.metrics.instances import ap50, matches
from napari_gnnseg.models.model import Model
from napari_gnnseg.training.labelled import UNKNOWN, Labelled

# One in this many examples, or objects, is held out for scoring.
_HELD_OUT = 5
_LEAST_OBJECTS = 4
# The largest part of an image, and of a volume, that is scored. Its width and height are at the model's scale.
_FLAT_WINDOW, _VOLUME_WINDOW = (1, 384, 384), (32, 112, 112)
# A model that takes objects of a smaller size is still shown them at up to this many pixels.
_USUAL_DIAMETER = 32


class Trial(NamedTuple):
    """An example to score a model on."""

    example: Labelled
    held: np.ndarray
    """Its labels, with `UNKNOWN` wherever they were trained on."""


class Scores(NamedTuple):
    """The AP50, or the recall if the labels are sparse."""

    held: float
    """On the objects that were held out."""
    overall: float
    """On those and on the labelled objects around them."""


def zoom_for(model: Model, diameter: float) -> float:
    """Return the zoom that shrinks objects of this diameter to the size that suits a microscopy model."""
    return float(np.clip(max(model.config.diameter, _USUAL_DIAMETER) / diameter, 0.01, 1))


def hold_out(examples: Sequence[Labelled]) -> tuple[list[Labelled], list[Trial]]:
    """Split the examples into those to train on and those to score. With too few objects, none are to be scored."""
    if len(examples) >= _HELD_OUT:
        training = [example for index, example in enumerate(examples, 1) if index % _HELD_OUT]
        if any(example.diameter > 0 for example in training):
            return training, [Trial(example, example.labels) for example in examples[_HELD_OUT - 1 :: _HELD_OUT]]
    # There are too few examples to hold one out, so hide the rightmost fifth of the objects in the last one.
    last = examples[-1]
    ids, centres = _centres(last.labels)
    if len(ids) < _LEAST_OBJECTS:
        return list(examples), []
    places, spared = centres[:, -1], math.ceil(len(ids) / _HELD_OUT)
    start = float(np.sort(places)[[-spared - 1, -spared]].mean())
    if not (places < start).any():
        return list(examples), []
    hidden_background = (last.labels == 0) & (np.arange(last.labels.shape[2]) >= start)
    hidden = np.isin(last.labels, ids[places >= start]) | hidden_background
    rest = replace(last, labels=np.where(hidden, UNKNOWN, last.labels))
    return [*examples[:-1], rest], [Trial(last, np.where(hidden, last.labels, UNKNOWN))]


def score(model: Model, trial: Trial, zoom: float | None, *, sparse: bool, report: Report) -> Scores:
    """Score a model on a window of the trial at this ``zoom``. With None it sees everything, at its own scale."""
    example, diameter = trial.example, None
    box: tuple[slice, ...] = np.s_[:, :, :]
    if zoom is not None:
        box, diameter = _window(trial.held, zoom), model.config.diameter / zoom * min(example.spacing[1:])
    found = segment(
        example.picture[box],
        axes="ZYXC",
        spacing=example.spacing,
        model=model,
        diameter=diameter,
        device=str(model.device),
        progress=lambda _, done, count: report("validate", done, count),
    ).astype(np.int32)
    truth = example.labels[box]
    found[(truth == UNKNOWN).all((1, 2))] = 0
    measure = _recall if sparse else ap50
    return Scores(measure(found, trial.held[box]), measure(found, truth))


def _recall(found: np.ndarray, truth: np.ndarray) -> float:
    """Return the share of the true objects that were found, and 1 if there are none."""
    count = len(np.unique(truth[truth > 0]))
    return len(matches(found, truth.clip(0))[1]) / count if count else 1.0


def _window(labels: np.ndarray, zoom: float) -> Box:
    """Return a box of bounded size around the object that lies most in the middle of all."""
    size = np.ceil(np.divide(_FLAT_WINDOW if len(labels) == 1 else _VOLUME_WINDOW, (1, zoom, zoom)))
    centres = _centres(labels)[1]
    middle = np.zeros(3)
    if len(centres):
        middle = centres[np.linalg.norm(centres - np.median(centres, axis=0), axis=1).argmin()]
    starts = np.minimum(middle - size // 2, labels.shape - size).clip(0)
    return tuple(slice(int(start), int(start + side)) for start, side in zip(starts, size, strict=True))


def _centres(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the objects' ids, and the middles (N, 3) of their boxes."""
    boxes = {label: box for label, box in enumerate(ndimage.find_objects(labels.clip(0)), 1) if box}
    centres = [[(span.start + span.stop) / 2 for span in box] for box in boxes.values()]
    return np.array(list(boxes), int), np.reshape(centres, (-1, 3))
