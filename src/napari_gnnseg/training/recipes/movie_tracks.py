"""Training the selector, on the tracks in clips that the other stages have not learned from."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor
from torch.nn import functional as F

from napari_gnnseg.models.selector import ObjectGraph, Selector
from napari_gnnseg.training.loop import Run, fit, rate_groups
from napari_gnnseg.training.pixels import combine_rounds
from napari_gnnseg.training.recipes.clips import IGNORED, RESTING
from napari_gnnseg.video.frame_record import FrameRecord
from napari_gnnseg.video.object_graph import LOOKS, object_graph
from napari_gnnseg.video.tracks import find_tracks

# Each clip gives this many examples: itself, and parts of it that are cut at other priors.
_VARIANTS, _LEAST_FRAMES = 5, 6
_BATCH = 10
# The standard deviations of the noise on each feature, and of a shift that a whole clip shares, as another model's or
# another kind of scene's would be shifted. Without the shift, the selector learns to recognise its clips.
_NOISE, _SHIFT = 0.1, 0.3
# In this share of the examples, all the objects are made to look alike.
_TWINS = 0.3
# Edges between two objects weigh so many times as much, because nearly every real sequence has only one. They weigh
# less where a track's weight is below this, because a fragment does less harm in a wrong object than as one of its own.
_APART, _SIZEABLE = 5.0, 0.12


class TrackExample(NamedTuple):
    graph: ObjectGraph
    areas: Tensor
    """(tracks, labels): what each track covers of the background and of each object, in units of the foreground."""


def track_examples(shot: Sequence[FrameRecord], labels: np.ndarray, rng: np.random.Generator) -> Iterator[TrackExample]:
    """Yield the examples of a clip, given its records and its true ``labels``."""
    kinds = int((labels[labels != IGNORED] % RESTING).max(initial=0)) + 1
    tables = [_node_areas(frame, ids[::2, ::2], kinds) for frame, ids in zip(shot, labels, strict=True)]
    for variant in range(_VARIANTS):
        length = int(rng.integers(min(_LEAST_FRAMES, len(shot)), len(shot) + 1)) if variant else len(shot)
        start = int(rng.integers(len(shot) - length + 1))
        first = replace(shot[start], back=shot[start].back.take(slice(0)))
        part = [first, *shot[start + 1 : start + length]]
        if len(tracks := find_tracks(part, expit(rng.normal(-0.4, 0.8) * bool(variant)), None)):
            areas = np.zeros((tracks.max() + 1, kinds), np.float32)
            np.add.at(areas, tracks, np.vstack(tables[start : start + length]) / length)
            yield TrackExample(object_graph(part, tracks), torch.from_numpy(areas))


def _node_areas(frame: FrameRecord, labels: np.ndarray, kinds: int) -> np.ndarray:
    """Return what each node covers of each label, as a share of the union of the true and the found foreground."""
    inside, known = frame.outline()[::2, ::2] > 0, labels != IGNORED
    keys = (frame.nodes().astype(int) * kinds + labels % RESTING)[inside & known]
    counts = np.bincount(keys, minlength=len(frame.sizes) * kinds).reshape(-1, kinds)
    return counts / (np.count_nonzero((inside | (labels > 0)) & known) + 20)


def train_selector(selector: Selector, examples: Sequence[TrackExample], run: Run, stage: str) -> None:
    """Fit each track's chance of being on an object, and each edge's affinity."""

    def loss_at(step: int, rng: np.random.Generator) -> Tensor:
        graph, areas = _batch([examples[index] for index in rng.integers(len(examples), size=_BATCH)], rng)
        objectness, affinities = selector(graph)
        # By the root of its area, a small track counts for more than it does in J, because it takes an id too.
        weights, owners = areas.sum(1).sqrt(), areas.argmax(1)
        on_object = (1 - F.normalize(areas, p=1)[:, 0]).clamp(0, 1)
        node_loss = F.binary_cross_entropy_with_logits(objectness, on_object, weights, reduction="sum")
        u, v = graph.pairs
        both, same = owners[u] * owners[v] > 0, (owners[u] == owners[v]).float()
        errors = F.binary_cross_entropy_with_logits(affinities, same.expand_as(affinities), reduction="none")
        sizeable = (torch.minimum(weights[u], weights[v]) / _SIZEABLE).clamp(max=1) ** 2
        edge_weights = both * weights[u] * weights[v] * (same + _APART * sizeable * (1 - same))
        return (node_loss + combine_rounds(errors @ edge_weights)) / _BATCH

    fit(selector, rate_groups(selector, rate=3e-3, decay=0.3), loss_at, run, stage=stage)


def _batch(examples: Sequence[TrackExample], rng: np.random.Generator) -> TrackExample:
    """Join the examples into one graph, and add noise to its features."""
    graphs, tables = zip(*(_as_twins(x, rng) if rng.random() < _TWINS else x for x in examples), strict=True)
    starts = np.cumsum([0, *map(len, tables)]).tolist()
    pairs = torch.cat([graph.pairs + start for graph, start in zip(graphs, starts, strict=False)], dim=1)

    def noisy(features: Tensor) -> Tensor:
        noise = _NOISE * rng.standard_normal(features.shape) + rng.normal(0, _SHIFT, features.shape[1])
        return features + torch.from_numpy(noise).float()

    nodes, edges = torch.cat([noisy(graph.nodes) for graph in graphs]), torch.cat([noisy(x.edges) for x in graphs])
    kinds = max(table.shape[1] for table in tables)
    areas = torch.cat([F.pad(table, (0, kinds - table.shape[1])) for table in tables])
    return TrackExample(ObjectGraph(pairs, nodes, edges), areas)


def _as_twins(example: TrackExample, rng: np.random.Generator) -> TrackExample:
    """Make the edges between objects say what those within one say of looks. Pasted objects seldom look alike."""
    first, second = example.areas.argmax(1)[example.graph.pairs]
    within, between = (first == second) & (first > 0), (first != second) & (first * second > 0)
    if not within.any():
        return example
    edges = example.graph.edges.clone()
    edges[between, LOOKS] = edges[within][rng.integers(int(within.sum()), size=int(between.sum())), LOOKS]
    return example._replace(graph=example.graph._replace(edges=edges))
