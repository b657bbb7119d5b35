"""Covering, Rand index and variation of information, as the BSDS500 benchmark defines them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from napari_gnnseg.core.labels import contingency_table


class RegionScores(NamedTuple):
    covering: float
    rand_index: float
    variation_of_information: float
    """In bits."""
    weight: int
    """The number of annotated pixels, by which covering is pooled over images."""


def region_scores(labels: np.ndarray, truths: np.ndarray) -> RegionScores:
    """Score one image's ``labels`` against ``truths`` (annotators, Y, X), averaged over annotators."""
    scores = [_scores(contingency_table(labels, truth)) for truth in truths]
    covering, rand, information = np.mean(scores, axis=0).tolist()
    return RegionScores(covering, rand, information, truths.size)


def pool_scores(images: Iterable[RegionScores]) -> RegionScores:
    """Combine the scores of the images of a data set."""
    covering, rand, information, weight = np.array(list(images)).T
    pooled = float(np.average(covering, weights=weight))
    return RegionScores(pooled, float(rand.mean()), float(information.mean()), int(weight.sum()))


def _scores(table: sparse.coo_array) -> tuple[float, float, float]:
    both, total = table.data, table.data.sum()
    found, true = np.bincount(table.row, both), np.bincount(table.col, both)
    best = np.zeros(len(true))
    np.maximum.at(best, table.col, both / (found[table.row] + true[table.col] - both))
    disagreeing = found @ found + true @ true - 2 * both @ both
    information = both @ np.log2(found[table.row] * true[table.col] / both**2)
    return best @ true / total, 1 - disagreeing / max(total * (total - 1), 1), information / total
