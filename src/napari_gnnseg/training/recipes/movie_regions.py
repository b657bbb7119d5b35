"""Training the region stage for movies, on the graphs of clips that the pixel stage has not learned from."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from napari_gnnseg.models.model import Model
from napari_gnnseg.models.region_net import APPEARANCE, OF_MOTION, RegionFeatures, RegionNet
from napari_gnnseg.training.loop import Run
from napari_gnnseg.training.recipes.clips import RESTING
from napari_gnnseg.training.recipes.encoded_clips import EncodedClip
from napari_gnnseg.training.recipes.region_stage import RegionExample, train_regions
from napari_gnnseg.video.keyframes import encode_key_frame, predict_frame
from napari_gnnseg.video.spacetime_graph import FrameGraph, clip_features, frame_graph

# Edges within the background weigh little, as the cut never uses them. Edges between two objects weigh more.
_BACKGROUND_WEIGHT, _BETWEEN_OBJECTS = 0.1, 3.0
_BATCH, _FRAMES = 2, 5
# A node's last features, which are not descriptors.
_OWN_FEATURES = APPEARANCE + OF_MOTION + 1


def frame_graphs(model: Model, clip: EncodedClip) -> Iterator[FrameGraph]:
    """Run the pixel stage on every frame of ``clip``, and yield the frames' graphs."""
    after = encode_key_frame(model, clip.pictures[0], clip.levels(0))
    for first, last in pairwise(clip.keys):
        before, after = after, encode_key_frame(model, clip.pictures[last], clip.levels(last))
        shot = [clip.motion(t) for t in range(first, last + 1)]
        for t in range(first > 0, len(shot)):
            yield frame_graph(predict_frame(model, shot, t, {0: before, last - first: after}))


def movie_examples(frames: Sequence[FrameGraph], labels: np.ndarray) -> Iterator[RegionExample]:
    """Divide a clip's ``frames``, which have the true ``labels``, into examples of a few frames each."""
    kinds = int(labels[labels < RESTING].max(initial=0)) + 1
    for start in range(0, len(frames) - 1, _FRAMES):
        part = frames[start : start + _FRAMES]
        tables = [_counts(frame, ids, kinds) for frame, ids in zip(part, labels[start:, ::2, ::2], strict=False)]
        yield _example(clip_features(part)[0], torch.cat(tables))


def _counts(frame: FrameGraph, labels: np.ndarray, kinds: int) -> Tensor:
    """Count the grid pixels of each label in each superpixel, apart from ignored and resting ones."""
    keys = (frame.superpixels * kinds + labels)[labels < RESTING]
    return torch.from_numpy(np.bincount(keys, minlength=len(frame.features.nodes) * kinds)).view(-1, kinds).float()


def _example(problem: RegionFeatures, counts: Tensor) -> RegionExample:
    """Weight the edges for the loss, and find each one's chance of lying within one object or the background."""
    known, shares = counts.sum(1) > 0, F.normalize(counts, p=1)
    (u, v), moving = problem.pairs, (1 - shares[:, 0]) * known
    same = (shares[u] * shares[v]).sum(1).clamp(max=1)
    weights = problem.weights * known[u] * known[v] * (_BACKGROUND_WEIGHT + torch.maximum(moving[u], moving[v]))
    weights = weights * (1 + _BETWEEN_OBJECTS * moving[u] * moving[v] * (1 - same))
    # The examples come from other pixel stages than the model's own, whose descriptors mean other things. So the
    # network sees them only as the edges' similarities.
    nodes = F.pad(problem.nodes[:, -_OWN_FEATURES:], (problem.nodes.shape[1] - _OWN_FEATURES, 0))
    return problem._replace(nodes=nodes, weights=weights), same


@torch.no_grad()
def _zero_unused(net: RegionNet) -> None:
    """Zero the weights of the nodes' descriptors, and the correction of the foreground, which lowers J left out."""
    for weights in (net.get_parameter("nodes.1.weight")[:, :-_OWN_FEATURES], *net.moving.parameters()):
        weights.zero_()


def train_movie_regions(model: Model, examples: Sequence[RegionExample], run: Run, stage: str) -> None:
    """Fit the edges' affinities."""
    train_regions(model, examples.__getitem__, len(examples), run, _BATCH, stage)
    _zero_unused(model.regions)
