"""Choosing each method's default cut prior on validation images."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_gnnseg.api import build_graph
from napari_gnnseg.bsds import Example
from napari_gnnseg.graph import prior_at
from napari_gnnseg.metrics.regions import RegionScores, pool, region_scores
from napari_gnnseg.models.model import Model
from napari_gnnseg.progress import Report

log = logging.getLogger(__name__)
# Per method: the details to try, around a prior of 0.5, and on every how-manyth image. Cutting pixels is slow.
_SEARCH = {
    "regions": (np.linspace(0.45, 0.65, 17), 1),
    "pixels": (np.linspace(0.5, 0.75, 9), 4),
    "lifted": (np.linspace(0.65, 0.9, 9), 4),
}


def calibrate(model: Model, examples: Sequence[Example], report: Report) -> None:
    """Set the priors of ``model.config`` to those with the best region scores on ``examples``."""
    model.config = replace(model.config, priors=dict.fromkeys(_SEARCH, 0.5))
    priors = {}
    for method, (details, every) in _SEARCH.items():
        rows, chosen = [], examples[::every]
        for done, example in enumerate(chosen):
            report(f"calibrate {method}", done, len(chosen))
            graph = build_graph(example.image(), model=model, method=method, device=str(model.device), progress=False)
            truths = example.truths()
            rows.append([region_scores(graph.cut(detail=detail), truths) for detail in details])
        scores = [pool(column) for column in zip(*rows, strict=True)]
        # Averaged with their neighbours, since one image's flip can make a peak.
        merits = np.convolve(np.pad([_merit(one) for one in scores], 1, mode="edge"), [1, 2, 1], "valid")
        best = int(merits.argmax())
        priors[method] = round(prior_at(details[best], 0.5), 4)
        covering, rand, information, _ = scores[best]
        log.info(f"{method}: prior {priors[method]}, covering {covering:.3f}, Rand {rand:.3f}, VI {information:.3f}")
    model.config = replace(model.config, priors=priors)


def _merit(scores: RegionScores) -> float:
    """The three scores in one, each in units of about how much it differs between methods."""
    return scores.covering + 2 * scores.rand_index - scores.variation_of_information / 5
