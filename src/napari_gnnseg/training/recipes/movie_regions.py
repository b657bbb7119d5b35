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
from napari_gnnseg.training.recipes.feature_cache import EncodedClips
from napari_gnnseg.training.recipes.region_stage import region_loss
from napari_gnnseg.video.keyframes import FramePredictions, encode_key_frame, predict_frame
from napari_gnnseg.video.motion import shot_of
from napari_gnnseg.video.spacetime_graph import FrameGraph, clip_features, frame_graph

# Edges within the background weigh little, as the cut never uses them. Edges between two objects weigh more.
_BACKGROUND_WEIGHT, _BETWEEN_OBJECTS = 0.1, 3.0
_BATCH = 2
_LOGITS = np.arange(-10, 11, dtype=np.float32)


def movie_example(clips: EncodedClips, index: int, seed: int) -> tuple[RegionFeatures, Tensor, Tensor]:
    """Build a clip's region graph, and two tables that count the grid pixels in each node.

    The first table is (nodes, labels). The second is (nodes, 2, bins): by whether the pixel truly moves, and by the
    pixel stage's logit that it does.
    """
    clip, model, rng = clips[index], clips.model, np.random.default_rng([seed, 7, index])
    shot = shot_of(clip.pictures, clip.flow)
    kept = {t: encode_key_frame(model, clip.pictures[t], levels) for t, levels in clip.keys.items()}
    span, kinds = range(min(kept), max(kept) + 1), int(clip.labels[clip.labels != IGNORED].max(initial=0)) + 1
    frames, tables = [frame_graph(_with_errors(predict_frame(model, shot, t, kept), rng)) for t in span], []
    for frame, labels in zip(frames, clip.labels[span, ::2, ::2], strict=True):
        bins = np.digitize(frame.moving, (_LOGITS[1:] + _LOGITS[:-1]) / 2) + len(_LOGITS) * (labels > 0)
        tables.append([_counts(frame, labels, labels, kinds), _counts(frame, labels, bins, 2 * len(_LOGITS))])
    by_label, by_logit = map(torch.cat, zip(*tables, strict=True))
    return clip_features(frames)[0], by_label, by_logit.unflatten(1, (2, -1))


def _counts(frame: FrameGraph, labels: np.ndarray, values: np.ndarray, kinds: int) -> Tensor:
    """Count how often each of ``kinds`` values occurs in each superpixel, apart from ignored pixels."""
    keys = (frame.superpixels * kinds + values)[labels != IGNORED]
    return torch.from_numpy(np.bincount(keys, minlength=len(frame.features.nodes) * kinds)).view(-1, kinds).float()


def _with_errors(predictions: FramePredictions, rng: np.random.Generator) -> FramePredictions:
    """Add or drop patches of foreground, because the pixel stage makes too few errors on its training scenes."""
    moving, appearance = predictions.moving.copy(), predictions.descriptors[..., 2 * DESCRIPTOR :]
    unit = appearance / (np.linalg.norm(appearance, axis=2, keepdims=True) + 1e-6)
    for sign in (-1, 1):
        if rng.random() < 0.3 and len(places := np.argwhere(sign * moving[::2, ::2] < 0)):
            y, x = places[rng.integers(len(places))]
            apart = np.hypot(*np.indices(unit.shape[:2], np.float32) - np.array([y, x], np.float32)[:, None, None])
            alike = cv2.resize(unit @ unit[y, x] - apart / rng.uniform(10, 60), moving.shape[::-1])
            share = ((alike - rng.uniform(0.2, 0.6)) * 8).clip(0, 1) * (sign * moving < 0)
            moving += share * (sign * rng.uniform(1, 4) - moving)
    return predictions._replace(moving=moving)


def train_movie_regions(clips: EncodedClips, indices: range, run: Run) -> None:
    """Fit the edges' affinities, and the correction to each node's logit of moving.

    The pixel stage should not have been trained on the clips at ``indices``.
    """
    net, example = clips.model.regions, cache(lambda index: movie_example(clips, index, run.seed))

    def clip_loss(index: int) -> Tensor:
        problem, by_label, by_logit = example(index)
        known, shares, levels = by_label.sum(1), F.normalize(by_label, p=1), torch.from_numpy(_LOGITS)
        logits, change = (x.cpu() for x in net.judge(problem))
        (u, v), moving = problem.pairs, (1 - shares[:, 0]) * (known > 0)
        same = (shares[u] * shares[v]).sum(1).clamp(max=1)
        both = moving[u] * moving[v]
        labelled = known[u] * known[v] > 0
        weights = problem.weights * labelled * (_BACKGROUND_WEIGHT + torch.maximum(moving[u], moving[v]))
        weights = weights * (1 + _BETWEEN_OBJECTS * both * (1 - same))
        affinity_loss = region_loss(logits, same, weights)
        wrong = (by_logit * F.softplus((levels + change[:, None])[:, None] * torch.tensor([[1], [-1]]))).sum()
        return affinity_loss + wrong / (known @ moving + 0.02 * known.sum() + 1)

    def loss_at(step: int, rng: np.random.Generator) -> Tensor:
        return torch.stack([clip_loss(int(index)) for index in rng.choice(indices, _BATCH)]).mean()

    groups = rate_groups(net, rate=3e-3, decay=0.1)
    fit(net, groups, loss_at, run, stage="regions")
