"""Training the region stage for movies, on the graphs of whole training clips."""

from functools import cache

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from napari_gnnseg.models.decoder import DESCRIPTOR
from napari_gnnseg.models.region_net import RegionFeatures
from napari_gnnseg.training.loop import Run, fit, rate_groups
from napari_gnnseg.training.recipes.clips import IGNORED
from napari_gnnseg.training.recipes.encoded_clips import EncodedClips
from napari_gnnseg.video.keyframes import FramePredictions, keep, see
from napari_gnnseg.video.motion import shot_of
from napari_gnnseg.video.spacetime_graph import FrameGraph, clip_problem, frame_graph

# The cut never uses edges within the background.
_BACKGROUND_WEIGHT, _BETWEEN_OBJECTS = 0.1, 3.0
_BATCH = 2
_LOGITS = np.arange(-10, 11, dtype=np.float32)


def movie_example(clips: EncodedClips, index: int, seed: int) -> tuple[RegionFeatures, Tensor, Tensor]:
    """A clip's graph, and each node's cells: by their label, and by whether they move and their first logit."""
    clip, model, rng = clips[index], clips.model, np.random.default_rng([seed, 7, index])
    shot = shot_of(clip.pictures, clip.flow)
    kept = {t: keep(model, clip.pictures[t], levels) for t, levels in clip.keys.items()}
    span, kinds = range(min(kept), max(kept) + 1), int(clip.labels[clip.labels != IGNORED].max(initial=0)) + 1
    frames, tables = [frame_graph(_spoilt(see(model, shot, t, kept), rng)) for t in span], []
    for frame, labels in zip(frames, clip.labels[span, ::2, ::2], strict=True):
        bins = np.digitize(frame.moving, (_LOGITS[1:] + _LOGITS[:-1]) / 2) + len(_LOGITS) * (labels > 0)
        tables.append([_counts(frame, labels, labels, kinds), _counts(frame, labels, bins, 2 * len(_LOGITS))])
    by_label, by_logit = map(torch.cat, zip(*tables, strict=True))
    return clip_problem(frames)[0], by_label, by_logit.unflatten(1, (2, -1))


def _counts(frame: FrameGraph, labels: np.ndarray, values: np.ndarray, kinds: int) -> Tensor:
    keys = (frame.superpixels * kinds + values)[labels != IGNORED]
    return torch.from_numpy(np.bincount(keys, minlength=len(frame.problem.nodes) * kinds)).view(-1, kinds).float()


def _spoilt(seen: FramePredictions, rng: np.random.Generator) -> FramePredictions:
    """With patches wrongly added or dropped. On scenes that it learned from, the pixel stage makes too few errors."""
    moving, looks = seen.moving.copy(), seen.descriptors[..., 2 * DESCRIPTOR :]
    unit = looks / (np.linalg.norm(looks, axis=2, keepdims=True) + 1e-6)
    for sign in (-1, 1):
        if rng.random() < 0.3 and len(places := np.argwhere(sign * moving[::2, ::2] < 0)):
            y, x = places[rng.integers(len(places))]
            apart = np.hypot(*np.indices(unit.shape[:2], np.float32) - np.array([y, x], np.float32)[:, None, None])
            alike = cv2.resize(unit @ unit[y, x] - apart / rng.uniform(10, 60), moving.shape[::-1])
            share = ((alike - rng.uniform(0.2, 0.6)) * 8).clip(0, 1) * (sign * moving < 0)
            moving += share * (sign * rng.uniform(1, 4) - moving)
    return seen._replace(moving=moving)


def train_movie_regions(clips: EncodedClips, indices: range, run: Run) -> None:
    """Fit the affinities, and the correction of each node's moving. The pixel stage should not know these clips."""
    net, example = clips.model.regions, cache(lambda index: movie_example(clips, index, run.seed))

    def clip_loss(index: int) -> Tensor:
        problem, by_label, by_logit = example(index)
        known, shares, levels = by_label.sum(1), F.normalize(by_label, p=1), torch.from_numpy(_LOGITS)
        logits, change = (x.cpu() for x in net.judge(problem))
        (u, v), moving = problem.pairs, (1 - shares[:, 0]) * (known > 0)
        same = (shares[u] * shares[v]).sum(1).clamp(max=1)
        both = moving[u] * moving[v]
        weights = (
            problem.weights * (known[u] * known[v] > 0) * (_BACKGROUND_WEIGHT + torch.maximum(moving[u], moving[v]))
        )
        weights = weights * (1 + _BETWEEN_OBJECTS * both * (1 - same))
        errors = F.binary_cross_entropy_with_logits(logits, same.expand_as(logits), reduction="none")
        stages = errors @ weights / weights.sum().clamp(min=1)
        wrong = (by_logit * F.softplus((levels + change[:, None])[:, None] * torch.tensor([[1], [-1]]))).sum()
        return stages[-1] + 0.2 * stages[:-1].sum() + wrong / (known @ moving + 0.02 * known.sum() + 1)

    def loss_at(step: int, rng: np.random.Generator) -> Tensor:
        return torch.stack([clip_loss(int(index)) for index in rng.choice(indices, _BATCH)]).mean()

    groups = rate_groups(net, rate=3e-3, decay=0.1)
    fit(net, groups, loss_at, run, stage="regions")
