"""The region graph of a few frames, with edges in time along the flow, and what the region MPGNN makes of it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from napari_gnnseg.core.blocks import whole
from napari_gnnseg.models.model import Model
from napari_gnnseg.models.region_net import IN_TIME, RegionFeatures, Regions, compare, region_features
from napari_gnnseg.segmentation.pixel_stage import colour_maps
from napari_gnnseg.segmentation.predictions import PixelPredictions
from napari_gnnseg.segmentation.region_graph import join, summarise
from napari_gnnseg.video.keyframes import FramePredictions
from napari_gnnseg.video.motion import FrameMotion, warp_by_flow

MOVING, VELOCITY = 4, slice(5, 7)
"""Columns of a frame's `Regions.appearance`: the mean of tanh(logit / 4), and of asinh(velocity)."""
# Two superpixels are joined in time if the flow takes this share of the smaller into the other.
_LEAST_SHARE = 0.25
# Each node is paired with those that are these shares of the way round their list.
_FAR, _FAR_WEIGHT = (0.09, 0.23, 0.41), 0.3
# Where the logit is below this, superpixels are few and have no edges within their frame, which saves most of the time.
_POSSIBLE, _SEED_SPACING = -3.0, (5, 16)
# Of the last of their features, which is a third of the root of the change in colour.
_UNCHANGED = 1.2
# The network would join pieces that look alike at any distance. They repel past a gap of so many widths, unless one has
# less than that share of the other's area, as a fragment of a partly hidden object does.
_APART, _FRAGMENT = 1.5, 0.5
# And only if this share of a window's frames has such pieces. The two ends of one object are not apart for long.
_LASTING = 0.7


class FrameGraph(NamedTuple):
    """One frame's part of the graph."""

    moment: FrameMotion
    moving: np.ndarray
    superpixels: np.ndarray
    regions: Regions
    problem: RegionFeatures
    apart: Tensor
    """Which of its edges must repel."""


class Links(NamedTuple):
    pairs: np.ndarray
    """(2, E): nodes of this frame, after nodes of this frame or of the one before."""
    affinity: np.ndarray
    """As logits."""
    weights: np.ndarray
    unchanged: np.ndarray
    """For edges in time: whether the colours stay the same along them."""


class ScoredFrame(NamedTuple):
    moment: FrameMotion
    moving: np.ndarray
    """Corrected by the region stage."""
    held: np.ndarray
    """The cells that count as moving only because they do so at another time."""
    superpixels: np.ndarray
    regions: Regions
    within: Links
    back: Links


def frame_graph(seen: FramePredictions) -> FrameGraph:
    moment, shape = seen.moment, seen.moving.shape
    colours = colour_maps(moment.colours)
    # The network has learned only the outlines of whole objects. Where it misses one, colour still parts superpixels.
    edges = [np.abs(np.diff(moment.colours.astype(np.float32), axis=axis, append=0)).sum(2) for axis in (0, 1)]
    cut = np.maximum(seen.cut, np.minimum(np.stack(edges) / 1000, 0.05))
    velocity = moment.velocity()
    maps = [*colours, np.tanh(seen.moving / 4), *np.arcsinh(velocity), np.log(cv2.magnitude(*velocity) + 0.05) / 2]
    near = cv2.dilate((seen.moving > _POSSIBLE).view(np.uint8), np.ones((5, 5), np.uint8))
    evidence = PixelPredictions(cut, maps, seen.descriptors, seed_spacing=np.where(near, *_SEED_SPACING))
    superpixels, regions = join(shape, [summarise(whole(shape), evidence)])
    problem = region_features(regions)
    kept = (regions.appearance[problem.pairs, MOVING] > np.tanh(_POSSIBLE / 4)).any(0)
    problem = _with_far_edges(_part(problem, kept), regions)
    of_pieces, apart = _compare_pieces(problem.pairs, seen.moving > 0, superpixels, regions)
    problem = problem._replace(edges=torch.cat([of_pieces, problem.edges], dim=1))
    return FrameGraph(moment, seen.moving, superpixels, regions, problem, apart)


def _compare_pieces(
    pairs: Tensor, inside: np.ndarray, superpixels: np.ndarray, regions: Regions
) -> tuple[Tensor, Tensor]:
    """For edges between two pieces of the foreground: 1, their gap in widths, and how unlike they move and look.

    After that comes `FrameGraph.apart`.
    """
    pieces = cv2.connectedComponents(inside.view(np.uint8))[1]
    own = np.zeros(len(regions.sizes), np.int64)
    own[superpixels[inside]] = pieces[inside]
    names, piece = F.pad(torch.from_numpy(own) * (regions.appearance[:, MOVING] > 0), (1, 0)).unique(
        return_inverse=True
    )
    count, piece = len(names), piece[1:]
    members = F.one_hot(piece, count).T * regions.sizes
    areas = members.sum(1).clamp(min=1)
    velocity, looks = (members @ x / areas[:, None] for x in (regions.appearance[:, VELOCITY], regions.descriptors))
    nodes = torch.nonzero(piece)[:, 0]
    apart = torch.cdist(regions.centres[nodes], regions.centres[nodes]).flatten() - _SEED_SPACING[0]
    gaps = torch.zeros(count * count).scatter_reduce(
        0, (piece[nodes, None] * count + piece[nodes]).flatten(), apart, "amin", include_self=False
    )
    u, v = piece[pairs]
    found = [
        torch.ones(len(u)),
        (gaps[u * count + v] / torch.maximum(areas[u], areas[v]).sqrt()).clamp(0, 2),
        (velocity[u] - velocity[v]).norm(dim=1).sqrt(),
        2 - 2 * F.cosine_similarity(looks[u], looks[v]),
    ]
    features = torch.column_stack(found) * ((u != v) & (u * v > 0))[:, None]
    alike = torch.minimum(areas[u], areas[v]) > _FRAGMENT * torch.maximum(areas[u], areas[v])
    return features, alike & (features[:, 1] > _APART)


def _with_far_edges(problem: RegionFeatures, regions: Regions) -> RegionFeatures:
    """Pair nodes from all over the foreground, so that two objects repel in the frames in which they are apart."""
    nodes = torch.nonzero(regions.appearance[:, MOVING] > 0)[:, 0]
    pairs = torch.cat([torch.stack([nodes, nodes.roll(round(share * len(nodes)))]) for share in _FAR], dim=1)
    pairs = pairs[:, pairs[0] != pairs[1]]
    compared, weights = compare(regions, pairs), _FAR_WEIGHT * regions.sizes[pairs].prod(0).sqrt()
    edges = torch.cat([problem.edges, F.pad(compared, (problem.edges.shape[1] - compared.shape[1], 0))])
    weights = torch.cat([problem.weights, weights])
    return RegionFeatures(torch.cat([problem.pairs, pairs], dim=1), len(weights), problem.nodes, edges, weights)


def clip_problem(frames: Sequence[FrameGraph]) -> tuple[RegionFeatures, list[int]]:
    """The graph of all ``frames``, and the sizes of its groups of edges: each frame's own, then each next frame's."""
    starts = np.cumsum([0, *(len(frame.problem.nodes) for frame in frames)]).tolist()
    groups = [
        (x.problem.pairs + at, F.pad(x.problem.edges, (IN_TIME, 0)), x.problem.weights)
        for x, at in zip(frames, starts, strict=False)
    ]
    for (before, after), start in zip(pairwise(frames), starts, strict=False):
        pairs, edges, weights = _in_time(before, after)
        groups.append((pairs.T + start, edges, weights))
    pairs, edges, weights = (
        torch.cat(parts, dim) for parts, dim in zip(zip(*groups, strict=True), (1, 0, 0), strict=True)
    )
    nodes = torch.cat([frame.problem.nodes for frame in frames])
    return RegionFeatures(pairs, len(weights), nodes, edges, weights), [len(group[2]) for group in groups]


def relate(
    model: Model, frames: Sequence[FrameGraph], *, rounds: bool = True, in_time: bool = True
) -> list[ScoredFrame]:
    """Score the nodes and edges of ``frames`` together. The flags are for measuring what each part adds."""
    problem, counts = clip_problem(frames)
    with torch.inference_mode():
        logits, change = model.regions.judge(problem if in_time else _part(problem, slice(sum(counts[: len(frames)]))))
        if not in_time:
            logits = torch.cat([logits, model.regions(problem)[:1, logits.shape[1] :].expand(len(logits), -1)], dim=1)
    affinity = logits[-1 if rounds else 0].cpu()
    apart = torch.cat([*(frame.apart for frame in frames), torch.zeros(sum(counts[len(frames) :]), dtype=torch.bool)])
    if np.mean([bool(frame.apart.any()) for frame in frames]) >= _LASTING:
        affinity = torch.where(apart, affinity.clamp(max=-2), affinity)
    groups = list(
        zip(
            problem.pairs.split(counts, 1),
            affinity.split(counts),
            problem.weights.split(counts),
            (problem.edges[:, IN_TIME - 1] < _UNCHANGED).split(counts),
            strict=True,
        )
    )
    sizes = [len(frame.problem.nodes) for frame in frames]
    starts, related = np.cumsum([0, *sizes]), []
    for t, (frame, own) in enumerate(zip(frames, (change.cpu() * rounds).split(sizes), strict=True)):
        pairs, *within = (x.numpy() for x in groups[t])
        earlier, *back = (x.numpy() if t else x.numpy()[..., :0] for x in groups[len(frames) + t - 1])
        moving = frame.moving + cv2.GaussianBlur(own.numpy()[frame.superpixels], (3, 3), 0.7)
        links = Links(pairs - starts[t], *within), Links(earlier - starts[[t - 1, t], None], *back)
        related.append(
            ScoredFrame(frame.moment, moving, np.zeros(moving.shape, bool), frame.superpixels, frame.regions, *links)
        )
    return related


def _part(problem: RegionFeatures, edges: Tensor | slice) -> RegionFeatures:
    weights = problem.weights[edges]
    return RegionFeatures(problem.pairs[:, edges], len(weights), problem.nodes, problem.edges[edges], weights)


def _in_time(before: FrameGraph, after: FrameGraph) -> tuple[Tensor, Tensor, Tensor]:
    """Pairs (E, 2), features and weights. The nodes of ``after`` are numbered after those of ``before``."""
    step, count = after.moment.back, len(after.problem.nodes)
    assert step is not None
    origins = warp_by_flow(before.superpixels.astype(np.float32), step.flow, cv2.INTER_NEAREST).astype(np.int64)
    keys, which, shared = np.unique(origins * count + after.superpixels, return_inverse=True, return_counts=True)
    mean_change = np.bincount(which.ravel(), step.change[0].ravel()) / shared
    both = Regions(
        *(
            torch.cat(pair, dim=-(not index))
            for index, pair in enumerate(zip(before.regions, after.regions, strict=True))
        )
    )
    pairs = torch.from_numpy(np.column_stack([keys // count, keys % count + len(before.problem.nodes)]))
    overlap, change = torch.from_numpy(shared).float(), torch.from_numpy(mean_change).float()
    shares = (overlap[:, None] / both.sizes[pairs]).clamp(max=1).sort(1).values
    kept = shares[:, 1] >= _LEAST_SHARE
    own = torch.column_stack([torch.ones_like(change), 2 * shares, change.sqrt() / 3])[kept]
    compared = compare(both, pairs[kept].T)
    between = before.problem.edges.shape[1] - compared.shape[1]
    return pairs[kept], torch.cat([F.pad(own, (0, between)), compared], dim=1), overlap[kept]
