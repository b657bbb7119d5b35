"""The scores of one image's objects against the true ones, and the four kinds of error.

AP is as in Caicedo et al., 2019, PQ as in Kirillov et al., 2019, and VI as in Meilă, 2007.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_gnnseg.metrics.overlaps import Overlaps

ERRORS = {"missed": 1, "false": 2, "merged": 3, "split": 4}
"""The value of each kind in an image of errors."""
COUNTS = ("found", "true", "matched", *ERRORS)
NAMES = ("ap50", "ap75", "ap90", "ap", "f1", "pq", "vi", "vi_split", "vi_merge", "vi_objects", *COUNTS)
_PERCENTS = range(50, 100, 5)
Scores = dict[str, float]


class Errors(NamedTuple):
    """The ids of the wrong objects of one image."""

    missed: np.ndarray
    """True objects with no match, which have no part in a merge or a split."""
    false: np.ndarray
    """Found objects with no match, which have no part in a merge or a split."""
    merged: np.ndarray
    """Found objects that hold most of each of several true ones."""
    split: np.ndarray
    """True objects that hold most of each of several found ones."""


def compare(overlaps: Overlaps) -> tuple[Scores, Errors]:
    """Score one image, from the ``overlaps`` of the found objects with the true ones."""
    shared, (found_sizes, true_sizes) = overlaps.pixels, overlaps.sizes()
    unions = found_sizes + true_sizes - shared
    found, true = (int(np.count_nonzero(np.unique(ids))) for ids in (overlaps.first, overlaps.second))
    matches = _matches(overlaps, unions)
    hits = {percent: int(np.sum(100 * shared[matches] >= percent * unions[matches])) for percent in _PERCENTS}
    precisions = {percent: _ratio(count, found + true - count) for percent, count in hits.items()}
    split, merge = _variation(overlaps)
    in_objects = Overlaps(*(column[overlaps.second != 0] for column in overlaps))
    errors = _errors(overlaps, matches, in_found=2 * shared > true_sizes, in_true=2 * shared > found_sizes)
    scores = {
        "ap50": precisions[50],
        "ap75": precisions[75],
        "ap90": precisions[90],
        "ap": float(np.mean(list(precisions.values()))),
        "f1": _ratio(2 * len(matches), found + true),
        "pq": _ratio(2 * (shared / unions)[matches].sum(), found + true),
        "vi": split + merge,
        "vi_split": split,
        "vi_merge": merge,
        "vi_objects": sum(_variation(in_objects)),
    }
    counts = found, true, len(matches), *map(len, errors)
    return scores | dict(zip(COUNTS, counts, strict=True)), errors


def pooled(images: Sequence[Scores]) -> Scores:
    """Add up the counts of several images, and average their scores. Images that are rightly empty are left out."""
    counted = [one for one in images if one["found"] or one["true"]] or images
    totals = {name: sum(one[name] for one in counted) for name in images[0]}
    return {name: total if name in COUNTS else total / len(counted) for name, total in totals.items()}


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else 1.0


def _matches(overlaps: Overlaps, unions: np.ndarray) -> np.ndarray:
    """Return the indices of the pairs with an IoU of at least a half. Two exact halves of an object match it once."""
    pairs = np.flatnonzero(overlaps.of_objects & (2 * overlaps.pixels >= unions))
    found, true = (np.unique(ids[pairs], return_index=True)[1] for ids in (overlaps.first, overlaps.second))
    return pairs[np.intersect1d(found, true)]


def _variation(overlaps: Overlaps) -> tuple[float, float]:
    """Return the two halves of the variation of information in bits: that of splitting, and that of merging."""
    shared, (found_sizes, true_sizes) = overlaps.pixels, overlaps.sizes()
    shares = shared / max(shared.sum(), 1)
    return float(shares @ np.log2(true_sizes / shared)), float(shares @ np.log2(found_sizes / shared))


def _errors(overlaps: Overlaps, matches: np.ndarray, *, in_found: np.ndarray, in_true: np.ndarray) -> Errors:
    """Sort out the wrong objects. The two masks say in which pairs most of the other object lies in that one."""
    found, true, _ = overlaps
    merges, splits = _repeated(found, overlaps.of_objects & in_found), _repeated(true, overlaps.of_objects & in_true)
    explained = np.concatenate([matches, merges, splits])
    return Errors(
        missed=np.setdiff1d(true[true != 0], true[explained]),
        false=np.setdiff1d(found[found != 0], found[explained]),
        merged=np.unique(found[merges]),
        split=np.unique(true[splits]),
    )


def _repeated(ids: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Return the indices of the ``chosen`` pairs whose id is in another chosen pair too."""
    _, rows, counts = np.unique(ids[chosen], return_inverse=True, return_counts=True)
    return np.flatnonzero(chosen)[counts[rows] > 1]
