"""Choosing each method's default cut prior on validation images."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from napari_gnnseg.api import build_graph
from napari_gnnseg.benchmarking.bsds import Example
from napari_gnnseg.core.options import METHODS
from napari_gnnseg.core.progress import Report
from napari_gnnseg.metrics.instances import ap50
from napari_gnnseg.metrics.regions import RegionScores, pool_scores, region_scores
from napari_gnnseg.models.model import Model
from napari_gnnseg.segmentation.graph import SegmentationGraph, prior_at
from napari_gnnseg.training.labelled import Labelled

log = logging.getLogger(__name__)
# Per method: the details to try around a prior of 0.5, and the step through the images, as cutting pixels is slow.
_SEARCH = {
    "regions": (np.linspace(0.45, 0.65, 17), 1),
    "pixels": (np.linspace(0.5, 0.75, 9), 4),
    "lifted": (np.linspace(0.65, 0.9, 9), 4),
}
# The balanced loss gives boundaries more than their true probability.
_BALANCED_SEARCH = {
    "regions": (np.linspace(0.45, 0.65, 9), 4),
    "pixels": (np.linspace(0.3, 0.75, 13), 2),
    "lifted": (np.linspace(0.3, 0.9, 9), 8),
}
_MICROSCOPY_SEARCH = {
    "regions": (np.linspace(0.25, 0.7, 19), 1),
    "pixels": (np.linspace(0.6, 1, 5), 5),
    "lifted": (np.linspace(0.7, 1, 4), 16),
}


def calibrate_scenes(model: Model, examples: Sequence[Example], report: Report) -> None:
    """Set the priors of ``model.config`` to those with the best region scores on ``examples``."""

    def judge(example: Example, build: Callable[..., SegmentationGraph], details: np.ndarray) -> list[RegionScores]:
        graph, truths = build(example.image()), example.truths()
        return [region_scores(graph.cut(detail=detail), truths) for detail in details]

    search = _BALANCED_SEARCH if model.config.betas else _SEARCH
    priors = _best_priors(model, examples, search, judge, lambda column: merit(pool_scores(column)), report)
    model.config = replace(model.config, priors=priors)


def calibrate_microscopy(model: Model, examples: Sequence[Labelled], report: Report) -> None:
    """Set the priors with the best AP50, or the best VI if the model has no background. Volumes get their own."""
    # Each data set counts by the square root of its size, so that the largest does not decide alone.
    weights = {source: count**-0.5 for source, count in Counter(example.source for example in examples).items()}

    def judge(example: Labelled, build: Callable[..., SegmentationGraph], details: np.ndarray) -> list[float]:
        graph, truth = build(example.picture, axes="ZYXC", spacing=example.spacing), example.labels
        cuts = (graph.cut(detail=detail) for detail in details)
        if model.config.background:
            return [weights[example.source] * ap50(labels, truth) for labels in cuts]
        return [-region_scores(labels, truth[None]).variation_of_information for labels in cuts]

    best = partial(_best_priors, model, judge=judge, merit=lambda column: float(np.mean(column)), report=report)
    flat, volumes = ([x for x in examples if (len(x.labels) > 1) == kind] for kind in (False, True))
    priors = best(flat, _MICROSCOPY_SEARCH)
    own = best(volumes, {"regions": _MICROSCOPY_SEARCH["regions"]})["regions"] if volumes else None
    model.config = replace(model.config, priors=priors, volume_prior=own)


def _best_priors(
    model: Model,
    examples: Sequence[Any],
    search: dict[str, tuple[np.ndarray, int]],
    judge: Callable[..., list[Any]],
    merit: Callable[[Sequence[Any]], float],
    report: Report,
) -> dict[str, float]:
    """Return the best prior of each method in ``search``.

    ``judge`` scores one example at every detail, and ``merit`` pools the examples' scores at one detail into a number.
    """
    model.config = replace(model.config, priors=dict.fromkeys(METHODS, 0.5), volume_prior=None)
    priors = {}
    for method, (details, every) in search.items():
        build = partial(build_graph, model=model, method=method, device=str(model.device), progress=False)
        rows, chosen = [], examples[::every]
        for done, example in enumerate(chosen):
            report(f"calibrate {method}", done, len(chosen))
            rows.append(judge(example, build, details))
        merits = [merit(column) for column in zip(*rows, strict=True)]
        # The merits are smoothed, because a single image can make a false peak.
        smoothed = np.convolve(np.pad(merits, 1, mode="edge"), [1, 2, 1], "valid")
        # Of equally good priors, the one nearest to a half is taken.
        best = int((smoothed - 1e-9 * np.abs(details - 0.5)).argmax())
        priors[method] = round(prior_at(details[best], 0.5), 4)
        log.info(f"{method}: prior {priors[method]}, merits {np.round(merits, 3)}")
    return priors


def merit(scores: RegionScores) -> float:
    """Combine the three scores into one, each in units of about how much it differs between methods."""
    return scores.covering + 2 * scores.rand_index - scores.variation_of_information / 5
