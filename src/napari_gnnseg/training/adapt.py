"""Adapting a trained model to a few of the caller's labelled images."""

import copy
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, product

import numpy as np

from napari_gnnseg.models.model import Model
from napari_gnnseg.segmentation.classify import classify
from napari_gnnseg.segmentation.scale import grid_shape
from napari_gnnseg.training.crops import Crops
from napari_gnnseg.training.labelled import UNKNOWN, Labelled
from napari_gnnseg.training.loop import Run, rate_groups
from napari_gnnseg.training.maps import fit_maps
from napari_gnnseg.training.pixels import adapt_pixels
from napari_gnnseg.training.validation import Scores, Trial, hold_out, score, zoom_for

log = logging.getLogger(__name__)
# In a given time, many small steps teach more than a few large ones.
_CROP_SIDE, _BATCH = 96, 2
_DECODER_RATE, _ENCODER_RATE = 3e-3, 1.5e-4
# In pixels at the model's scale. The time to draw a crop grows with the image, so large ones are cut into tiles.
_TILE_SIDE = 384
_MOST_TRIALS = 2
# A model that has moved only this share of the way from its base forgets less about other images. It is taken if its
# score on the labels is within the second value of the full way's.
_GENTLE_SHARE, _AS_GOOD = 0.3, 0.02


def adapt(base: Model, examples: Sequence[Labelled], run: Run, *, sparse: bool, background: bool) -> Model:
    """Return a copy of ``base`` whose pixel stage has learned from ``examples``, with its validation scores.

    The region stage stays as it is, because a few images are too few to train it. If the labels were matched better
    before, the copy keeps the weights of ``base``.
    """
    model, zoom = copy.deepcopy(base), None
    training, trials = hold_out(examples)
    if base.config.takes_volumes:
        diameter = float(np.nanmedian([example.diameter for example in training]))
        zoom = zoom_for(base, diameter)
        model.config = replace(base.config, background=background)
        if zoom < 1 or not _finds_own_scale(base, training[0]):
            model.config = replace(model.config, scale=zoom, diameter=max(zoom * diameter, 1))
        _adapt_maps(model, training, zoom, run, teacher=base if sparse else None)
    else:
        _adapt_gnn(model, training, run, sparse)

    run.report("validate", 0, 1)
    name = ("recall" if sparse else "AP50") + (" on held-out objects" if trials else " on the training objects")
    trials = trials or [Trial(example, example.labels) for example in examples if example.diameter > 0]
    before, after = (_mean_scores(one, trials[:_MOST_TRIALS], zoom, sparse, run) for one in (base, model))
    if background == base.config.background:
        gentle = _part_way(base, model)
        gentle_scores = _mean_scores(gentle, trials[:_MOST_TRIALS], zoom, sparse, run)
        if gentle_scores.overall >= after.overall - _AS_GOOD and gentle_scores.held >= after.held:
            model, after = gentle, gentle_scores
    if after.overall < before.overall and after.held <= before.held:
        log.warning("Training made the model worse on your labels, so it keeps the weights that it had.")
        model.load_state_dict(base.state_dict())
        after = before
        if background != base.config.background:
            after = _mean_scores(model, trials[:_MOST_TRIALS], zoom, sparse, run)
    scores = {f"{name}, before": round(before.held, 3), f"{name}, after": round(after.held, 3)}
    model.config = replace(model.config, validation=scores)
    return model


def _part_way(base: Model, trained: Model) -> Model:
    """Return a copy of ``trained`` whose weights have moved only a part of the way from those of ``base``."""
    model, start = copy.deepcopy(trained), base.state_dict()
    model.load_state_dict({name: start[name].lerp(end, _GENTLE_SHARE) for name, end in trained.state_dict().items()})
    return model


def _finds_own_scale(model: Model, example: Labelled) -> bool:
    """Return whether the model chooses a scale for each image, and rightly leaves this example as it is."""
    if model.config.scale != "objects":
        return False
    return classify(example.picture, example.spacing, model.device).large_diameter(model.config) is None


def _mean_scores(model: Model, trials: Sequence[Trial], zoom: float | None, sparse: bool, run: Run) -> Scores:
    """Average a model's scores over the trials."""
    scores = [score(model, trial, zoom, sparse=sparse, report=run.report) for trial in trials]
    return Scores(*np.mean(scores, axis=0).tolist())


def _adapt_gnn(model: Model, examples: Sequence[Labelled], run: Run, sparse: bool) -> None:
    """Train on crops at the zoom at which the model would see each image."""
    shapes = [example.labels.shape[1:] for example in examples]
    zooms = [model.config.stride * grid_shape(shape, model.config)[1] / shape[1] for shape in shapes]
    adapt_pixels(model, Crops(examples, 256, zooms), run, sparse=sparse)


def _adapt_maps(model: Model, examples: Sequence[Labelled], zoom: float, run: Run, teacher: Model | None) -> None:
    """Train the decoder, and more gently the encoder, on crops at one zoom."""
    longest = max(max(example.labels.shape[1:]) for example in examples)
    tiles = [tile for example in examples for tile in _tiles(example, _TILE_SIDE / zoom)]
    crops = Crops(tiles, min(math.ceil(zoom * longest / 16) * 16, _CROP_SIDE), [zoom] * len(tiles), jitter=0.3)
    # The encoder takes plain Adam steps, since orthogonal ones would take longer than the batch itself.
    encoder = {"params": list(model.encoder.parameters()), "lr": _ENCODER_RATE, "weight_decay": 0.0}
    groups = [encoder, *rate_groups(model.pixels, rate=_DECODER_RATE, decay=0.05)]
    fit_maps(model, crops, groups, run, batch=_BATCH, teacher=teacher)


def _tiles(example: Labelled, least_side: float) -> Iterator[Labelled]:
    """Cut an example along Y and X, and yield the tiles in which anything is labelled."""
    edges = [np.linspace(0, side, max(int(side / least_side), 1) + 1).astype(int) for side in example.labels.shape[1:]]
    spans = [[slice(*ends) for ends in pairwise(own)] for own in edges]
    weight = example.weight / math.prod(map(len, spans))
    for rows, columns in product(*spans):
        labels = example.labels[:, rows, columns]
        if (top := labels.max()) > UNKNOWN:
            # A tile of nothing but background has less to teach.
            share = 1 if top > 0 else 0.1
            yield replace(example, picture=example.picture[:, rows, columns], labels=labels, weight=share * weight)
