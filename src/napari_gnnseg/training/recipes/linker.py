"""Training the linker, on simulated clips and on clips of real tracks."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from napari_gnnseg.models.linker import Linker
from napari_gnnseg.tracking.detections import MAX_GAP, Detections, previous_rows, tabulate
from napari_gnnseg.tracking.scoring import ScoredLinks, score_links
from napari_gnnseg.training.loop import Run, fit, rate_groups
from napari_gnnseg.training.recipes.simulated_clips import simulated_clip
from napari_gnnseg.training.recipes.track_clips import TrackedMovie

_OBJECTS_PER_STEP = 1300
# Making a clip costs as much as learning from it, so each step draws from a pool that is slowly renewed.
_POOL, _NEW_PER_STEP = 300, 2
_REAL_SHARE, _GIVEN_TRACKS_SHARE = 0.24, 0.07
# A movie with fewer objects than this is drawn less often, lest it be learned by heart.
_FULL_MOVIE = 5000
_RATE = 1e-2
# Each object of a clip counts as one over this root of the clip's objects, so that sparse fields are learned too.
_BALANCE = 0.3
_Example = tuple[Detections, np.ndarray]
"""A clip's objects, and the row of each one's true parent, or -1."""


def train_linker(linker: Linker, movies: Sequence[TrackedMovie], run: Run) -> None:
    """Fit both networks together. The second learns on the links that the first lets through."""

    @lru_cache(2 * _POOL)
    def example(index: int) -> _Example:
        return _example(movies, np.random.default_rng([run.seed, index]))

    def loss_at(step: int, rng: np.random.Generator) -> Tensor:
        seen, parents, weights = _batch(lambda: example(_NEW_PER_STEP * step + int(rng.integers(_POOL))))
        sifted, scored, divides = score_links(linker, seen)
        mothers = np.bincount(parents[parents >= 0], minlength=len(parents)) > 1
        loss = _link_loss(sifted, parents, weights) / 2 + _link_loss(scored, parents, weights)
        return (loss + _cross_entropy(divides, mothers, weights)) / weights.sum()

    fit(linker, rate_groups(linker, rate=_RATE, decay=0.02), loss_at, run, stage="linker")


def _link_loss(links: ScoredLinks, parents: np.ndarray, weights: np.ndarray) -> Tensor:
    """Return the cross entropy of the last round, and a little of that of each round before."""
    *earlier, last = (
        _cross_entropy(logits, parents[links.v] == links.u, weights[links.v]) for logits in links.scores.logits
    )
    return last + 0.1 * sum(earlier)


def _cross_entropy(logits: Tensor, truth: np.ndarray, weights: np.ndarray) -> Tensor:
    target, weight = (torch.from_numpy(values).to(logits) for values in (truth, weights))
    return F.binary_cross_entropy_with_logits(logits, target, weight, reduction="sum")


def _batch(draw: Callable[[], _Example]) -> tuple[Detections, np.ndarray, np.ndarray]:
    """Return some clips as one movie with pauses between them, and each object's true parent and weight."""
    tables, parents, weights = [], [], []
    rows = frames = 0
    while rows < _OBJECTS_PER_STEP:
        seen, truth = draw()
        truth, partners, known = (np.where(x < 0, -1, x + rows) for x in (truth, seen.partners, seen.known_parent))
        tables.append(seen._replace(rows=seen.rows + rows, t=seen.t + frames, partners=partners, known_parent=known))
        parents.append(truth)
        weights.append(np.full(len(truth), (len(truth) + 10) ** -_BALANCE))
        rows, frames = rows + len(truth), frames + seen.t[-1] + MAX_GAP + 2
    return Detections(*map(np.concatenate, zip(*tables, strict=True))), np.concatenate(parents), np.concatenate(weights)


def _example(movies: Sequence[TrackedMovie], rng: np.random.Generator) -> _Example:
    """Draw a real or simulated clip that holds an object. In some, the tracks are given and only parents are sought."""
    shares = np.sqrt([min(sum(map(len, movie.ids)), _FULL_MOVIE) for movie in movies])
    while True:
        real = movies and rng.random() < _REAL_SHARE
        clip = (
            movies[rng.choice(len(movies), p=shares / shares.sum())].random_clip(rng) if real else simulated_clip(rng)
        )
        if len(ids := np.concatenate([step.labels for step in clip.steps])):
            break
    seen = tabulate(clip.steps, clip.offsets, clip.shape, clip.spacing)
    if rng.random() < _GIVEN_TRACKS_SHARE:
        seen = seen.with_tracks(*previous_rows(ids))
    parents = clip.parent_rows()
    return seen, np.where(seen.t - seen.t[parents] <= MAX_GAP + 1, parents, -1)
