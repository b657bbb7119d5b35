"""Training the model for movies and the selector, in two folds of the sequences and then on all.

A pixel stage makes too few errors on its own training scenes for the later stages to learn from. So one is trained on
each half of the sequences and run on the other half. That also scores every sequence while it is left out.
"""

import copy
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from os import PathLike
from pathlib import Path

import numpy as np
import tifffile

from napari_gnnseg.io.atomic import atomic
from napari_gnnseg.metrics.masks import jaccard
from napari_gnnseg.models.model import Model
from napari_gnnseg.models.selector import ROUNDS, Selector
from napari_gnnseg.training.loop import Run
from napari_gnnseg.training.recipes.encoded_clips import EncodedClip, EncodedClips
from napari_gnnseg.training.recipes.footage import Footage
from napari_gnnseg.training.recipes.movie_pixels import fit_movie_statistics, train_movie_pixels
from napari_gnnseg.training.recipes.movie_regions import frame_graphs, movie_examples, train_movie_regions
from napari_gnnseg.training.recipes.movie_tracks import TrackExample, track_examples, train_selector
from napari_gnnseg.training.recipes.region_stage import RegionExample
from napari_gnnseg.video.foreground import settle
from napari_gnnseg.video.frame_record import FrameRecord, frame_records
from napari_gnnseg.video.tracks import follow_objects

log = logging.getLogger(__name__)
# A fold's pixel stage gets this share of the steps of the last one, which goes on from it.
_FOLD_SHARE = 0.54
# The selector is quick to train, so it is scored in more folds, each with tracks from both pixel stages.
_SELECTOR_FOLDS = 3


@dataclass(frozen=True)
class MovieNetworks:
    """What the recipe makes."""

    model: Model
    selector: Selector
    left_out: dict[str, np.ndarray]
    """The labels that were found in each sequence while it was left out."""

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the model into ``folder``, and the rest into its folders ``selector`` and ``found``."""
        self.model.save(folder)
        self.selector.save(Path(folder) / "selector")
        for name, labels in self.left_out.items():
            with atomic(Path(folder) / "found" / f"{name}.tif") as partial:
                tifffile.imwrite(partial, labels, photometric="minisblack", compression="zlib")


@dataclass(frozen=True)
class _LeftOut:
    """A clip as it was seen by networks that have not learned from it."""

    source: Footage
    is_whole: bool
    records: list[FrameRecord]
    examples: list[TrackExample]


class _Fold:
    """Half of the sequences, and a model that learns from the other half."""

    def __init__(self, number: int, clips: EncodedClips, model: Model) -> None:
        self.number, self.clips, self.model = number, clips, model

    def region_examples(self, run: Run) -> Iterator[RegionExample]:
        for _, clip in self._each_clip(run, "graphs"):
            yield from movie_examples(list(frame_graphs(self.model, clip)), clip.labels)

    def left_out(self, run: Run) -> Iterator[_LeftOut]:
        footage = self.clips.footage
        for index, clip in self._each_clip(run, "tracks"):
            records = list(frame_records(settle(self.model, frame_graphs(self.model, clip), lambda: None)))
            examples = track_examples(records, clip.labels, np.random.default_rng([run.seed, 8, index]))
            yield _LeftOut(footage[index % len(footage)], index in self.clips.whole, records, list(examples))

    def _each_clip(self, run: Run, stage: str) -> Iterator[tuple[int, EncodedClip]]:
        for index in range(self.clips.long.stop):
            run.report(f"{stage} {self.number}", index, self.clips.long.stop)
            yield index, self.clips[index]


def train_movie_networks(
    model: Model, footage: Sequence[Footage], short_clips: int, run: Run, later_steps: int
) -> MovieNetworks:
    """Train ``model``. The ``run`` is the pixel stage's, and the region stage and the selector take ``later_steps``."""
    assert run.checkpoint is not None
    parts = [
        EncodedClips(half, model, run.checkpoint / f"clips-{k}", run.seed + k, short_clips)
        for k, half in enumerate([footage[::2], footage[1::2] or footage])
    ]
    fit_movie_statistics(parts[0])
    folds = [_Fold(k, clips, copy.deepcopy(model)) for k, clips in enumerate(parts)]
    shorter, later = replace(run, steps=math.ceil(_FOLD_SHARE * run.steps)), replace(run, steps=later_steps)
    for fold, others in zip(folds, parts[::-1], strict=True):
        train_movie_pixels(fold.model, [others], shorter, f"pixels {fold.number}")
    regions = [list(fold.region_examples(run)) for fold in folds]
    for fold, examples in zip(folds, regions[::-1], strict=True):
        train_movie_regions(fold.model, examples, later, f"regions {fold.number}")
    clips, prior = [clip for fold in folds for clip in fold.left_out(run)], model.config.prior("regions", 2)
    _cross_validate(clips, footage, prior, later, rounds=0)
    found = _cross_validate(clips, footage, prior, later, rounds=ROUNDS)

    model.pixels.load_state_dict(folds[0].model.pixels.state_dict())
    train_movie_pixels(model, parts, run, "pixels")
    train_movie_regions(model, list(chain(*regions)), later, "regions")
    return MovieNetworks(model, _selector_of(clips, later, ROUNDS, "selector"), found)


def _selector_of(clips: Sequence[_LeftOut], run: Run, rounds: int, stage: str) -> Selector:
    """Train a selector. A whole sequence counts twice, as there are twice as many composed clips."""
    selector = Selector(rounds)
    if examples := [example for clip in clips for example in clip.examples * (1 + clip.is_whole)]:
        train_selector(selector, examples, run, stage)
    return selector


def _cross_validate(
    clips: Sequence[_LeftOut], footage: Sequence[Footage], prior: float, run: Run, rounds: int
) -> dict[str, np.ndarray]:
    """Return the labels that are found in each sequence by a selector that has not learned from it, and log their J."""
    found, scores = {}, {}
    for part in range(min(_SELECTOR_FOLDS, len(footage))):
        held = footage[part::_SELECTOR_FOLDS]
        others = [clip for clip in clips if clip.source not in held]
        selector = _selector_of(others, run, rounds, f"selector {part} of {rounds} rounds")
        for clip in clips:
            if clip.is_whole and clip.source in held:
                ids, truth = follow_objects(clip.records, prior, None, selector), clip.source.labels
                labels = np.stack([x.paint(own, truth.shape[1:]) for x, own in zip(clip.records, ids, strict=True)])
                found[clip.source.name] = labels.astype(np.min_scalar_type(labels.max()))
                scores[clip.source.name] = np.mean(list(map(jaccard, labels > 0, truth > 0)))
    by_sequence = ", ".join(f"{name} {score:.3f}" for name, score in sorted(scores.items()))
    log.info("J while left out, with %d rounds: %.3f (%s)", rounds, np.mean(list(scores.values())), by_sequence)
    return found
