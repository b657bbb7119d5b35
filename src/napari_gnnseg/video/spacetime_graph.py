"""Building the region graph of a few frames, with edges in time along the flow, and scoring it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from napari_gnnseg.core.blocks import whole
from napari_gnnseg.core.flow import warp_by_flow
from napari_gnnseg.models.heads.pixel_net import colour_maps
from napari_gnnseg.models.heads.predictions import PixelPredictions
from napari_gnnseg.models.model import Model
from napari_gnnseg.models.region_net import IN_TIME, RegionFeatures, Regions, compare, region_features
from napari_gnnseg.segmentation.region_graph import join, summarise
from napari_gnnseg.video.keyframes import FramePredictions
from napari_gnnseg.video.motion import FrameMotion

MOVING, VELOCITY = 4, slice(5, 7)
"""Columns of a frame's `Regions.appearance`: the mean of tanh(logit / 4), and of asinh(velocity)."""
# Two superpixels are joined in time if the flow takes this share of the smaller into the other.
_LEAST_SHARE = 0.25
# Each node is paired with those that are these shares of the way round their list.
_FAR, _FAR_WEIGHT = (0.09, 0.23, 0.41), 0.3
# Where the logit is below this, superpixels are few and have no edges within their frame, which saves most of the time.
_POSSIBLE, _SEED_SPACING = -3.0, (5, 16)
# An edge in time is unchanged if its last feature, a third of the root of the change in colour, is below this.
_UNCHANGED = 1.2


class FrameGraph(NamedTuple):
    """One frame's part of the graph."""

    motion: FrameMotion
    moving: np.ndarray
    superpixels: np.ndarray
    regions: Regions
    features: RegionFeatures
    """The region network's input."""


class Links(NamedTuple):
    """Scored edges within a frame, or from the frame before to this one."""

    pairs: np.ndarray
    """(2, E): nodes of this frame, after nodes of this frame or of the one before."""
    affinity: np.ndarray
    """The logit of each edge's affinity."""
    weights: np.ndarray
    unchanged: np.ndarray
    """For edges in time: whether the colours stay the same along them."""

    def take(self, which: np.ndarray | slice) -> "Links":
        return Links(*(column[..., which] for column in self))


class ScoredFrame(NamedTuple):
    """A frame after the region MPGNN has scored its nodes and edges."""

    motion: FrameMotion
    moving: np.ndarray
    """The logits of being on a moving object, as corrected by the region stage."""
    held: np.ndarray
    """The grid pixels that count as moving only because they do so at another time."""
    superpixels: np.ndarray
    regions: Regions
    within: Links
    back: Links


def frame_graph(predictions: FramePredictions) -> FrameGraph:
    """Divide a frame into superpixels, and compute the features of its nodes and edges."""
    motion, shape = predictions.motion, predictions.moving.shape
    colours = colour_maps(motion.colours)
    # The network has learned only the outlines of whole objects. Where it misses one, colour still parts superpixels.
    edges = [np.abs(np.diff(motion.colours.astype(np.float32), axis=axis, append=0)).sum(2) for axis in (0, 1)]
    cut = np.maximum(predictions.cut, np.minimum(np.stack(edges) / 1000, 0.05))
    velocity = motion.velocity()
    maps = [
        *colours,
        np.tanh(predictions.moving / 4),
        *np.arcsinh(velocity),
        np.log(cv2.magnitude(*velocity) + 0.05) / 2,
    ]
    near = cv2.dilate((predictions.moving > _POSSIBLE).view(np.uint8), np.ones((5, 5), np.uint8))
    evidence = PixelPredictions(cut, maps, predictions.descriptors, seed_spacing=np.where(near, *_SEED_SPACING))
    superpixels, regions = join(shape, [summarise(whole(shape), evidence)])
    features = region_features(regions)
    kept = (regions.appearance[features.pairs, MOVING] > np.tanh(_POSSIBLE / 4)).any(0)
    features = _with_far_edges(features, kept, regions)
    of_pieces = _compare_pieces(features.pairs, predictions.moving > 0, superpixels, regions)
    features = features._replace(edges=torch.cat([of_pieces, features.edges], dim=1))
    return FrameGraph(motion, predictions.moving, superpixels, regions, features)


def _compare_pieces(pairs: Tensor, inside: np.ndarray, superpixels: np.ndarray, regions: Regions) -> Tensor:
    """Return features of the edges between two components of the foreground.

    The features are 1, the gap in widths, and the differences in motion and appearance. They are 0 on other edges.
    """
    pieces = cv2.connectedComponents(inside.view(np.uint8))[1]
    own = np.zeros(len(regions.sizes), np.int64)
    own[superpixels[inside]] = pieces[inside]
    own_piece = torch.from_numpy(own) * (regions.appearance[:, MOVING] > 0)
    ids, piece = F.pad(own_piece, (1, 0)).unique(return_inverse=True)
    count, piece = len(ids), piece[1:]
    members = F.one_hot(piece, count).T * regions.sizes
    areas = members.sum(1).clamp(min=1)
    velocity, descriptors = (
        members @ x / areas[:, None] for x in (regions.appearance[:, VELOCITY], regions.descriptors)
    )
    nodes = torch.nonzero(piece)[:, 0]
    apart = torch.cdist(regions.centres[nodes], regions.centres[nodes]).flatten() - _SEED_SPACING[0]
    keys = (piece[nodes, None] * count + piece[nodes]).flatten()
    gaps = torch.zeros(count * count).scatter_reduce(0, keys, apart, "amin", include_self=False)
    u, v = piece[pairs]
    found = [
        torch.ones(len(u)),
        (gaps[u * count + v] / torch.maximum(areas[u], areas[v]).sqrt()).clamp(0, 2),
        (velocity[u] - velocity[v]).norm(dim=1).sqrt(),
        2 - 2 * F.cosine_similarity(descriptors[u], descriptors[v]),
    ]
    return torch.column_stack(found) * ((u != v) & (u * v > 0))[:, None]


def _with_far_edges(features: RegionFeatures, kept: Tensor, regions: Regions) -> RegionFeatures:
    """Take the ``kept`` edges and add long ones across the foreground, so that separate objects can repel."""
    nodes = torch.nonzero(regions.appearance[:, MOVING] > 0)[:, 0]
    pairs = torch.cat([torch.stack([nodes, nodes.roll(round(share * len(nodes)))]) for share in _FAR], dim=1)
    pairs = pairs[:, pairs[0] != pairs[1]]
    compared, weights = compare(regions, pairs), _FAR_WEIGHT * regions.sizes[pairs].prod(0).sqrt()
    edges = torch.cat([features.edges[kept], F.pad(compared, (features.edges.shape[1] - compared.shape[1], 0))])
    weights = torch.cat([features.weights[kept], weights])
    return RegionFeatures(
        torch.cat([features.pairs[:, kept], pairs], dim=1), len(weights), features.nodes, edges, weights
    )


def clip_features(frames: Sequence[FrameGraph]) -> tuple[RegionFeatures, list[int]]:
    """Join the graphs of ``frames``, and return the number of edges in each group too.

    The groups are the edges within each frame, followed by those between each two consecutive frames.
    """
    starts = np.cumsum([0, *(len(frame.features.nodes) for frame in frames)]).tolist()
    groups = [
        (x.features.pairs + at, F.pad(x.features.edges, (IN_TIME, 0)), x.features.weights)
        for x, at in zip(frames, starts, strict=False)
    ]
    for (before, after), start in zip(pairwise(frames), starts, strict=False):
        pairs, edges, weights = _in_time(before, after)
        groups.append((pairs.T + start, edges, weights))
    pairs, edges, weights = map(torch.cat, zip(*groups, strict=True), (1, 0, 0))
    nodes = torch.cat([frame.features.nodes for frame in frames])
    return RegionFeatures(pairs, len(weights), nodes, edges, weights), [len(group[2]) for group in groups]


def score_frames(model: Model, frames: Sequence[FrameGraph]) -> list[ScoredFrame]:
    """Score the nodes and edges of all ``frames`` together, with the region MPGNN."""
    features, counts = clip_features(frames)
    with torch.inference_mode():
        logits, change = model.regions.judge(features)
    columns = features.pairs, logits[-1].cpu(), features.weights, features.edges[:, IN_TIME - 1] < _UNCHANGED
    groups = list(zip(*(column.split(counts, -1) for column in columns), strict=True))
    sizes = [len(frame.features.nodes) for frame in frames]
    starts, scored = np.cumsum([0, *sizes]), []
    for t, (frame, own) in enumerate(zip(frames, change.cpu().split(sizes), strict=True)):
        pairs, *within = (x.numpy() for x in groups[t])
        earlier, *back = (x.numpy() if t else x.numpy()[..., :0] for x in groups[len(frames) + t - 1])
        moving = frame.moving + cv2.GaussianBlur(own.numpy()[frame.superpixels], (3, 3), 0.7)
        links = Links(pairs - starts[t], *within), Links(earlier - starts[[t - 1, t], None], *back)
        held = np.zeros(moving.shape, bool)
        scored.append(ScoredFrame(frame.motion, moving, held, frame.superpixels, frame.regions, *links))
    return scored


def _in_time(before: FrameGraph, after: FrameGraph) -> tuple[Tensor, Tensor, Tensor]:
    """Return the pairs (E, 2), features and weights of the edges between two frames, numbering ``before`` first."""
    step, count = after.motion.back, len(after.features.nodes)
    assert step is not None
    origins = warp_by_flow(before.superpixels.astype(np.float32), step.flow, cv2.INTER_NEAREST).astype(np.int64)
    keys, which, shared = np.unique(origins * count + after.superpixels, return_inverse=True, return_counts=True)
    mean_change = np.bincount(which.ravel(), step.change[0].ravel()) / shared
    # The first field has its rows along the last axis.
    fields = zip(before.regions, after.regions, strict=True)
    both = Regions(*(torch.cat(pair, dim=0 if index else -1) for index, pair in enumerate(fields)))
    pairs = torch.from_numpy(np.column_stack([keys // count, keys % count + len(before.features.nodes)]))
    overlap, change = torch.from_numpy(shared).float(), torch.from_numpy(mean_change).float()
    shares = (overlap[:, None] / both.sizes[pairs]).clamp(max=1).sort(1).values
    kept = shares[:, 1] >= _LEAST_SHARE
    own = torch.column_stack([torch.ones_like(change), 2 * shares, change.sqrt() / 3])[kept]
    compared = compare(both, pairs[kept].T)
    between = before.features.edges.shape[1] - compared.shape[1]
    return pairs[kept], torch.cat([F.pad(own, (0, between)), compared], dim=1), overlap[kept]
