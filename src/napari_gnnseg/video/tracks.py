"""Cutting a shot's graph into tracks, and making objects of the tracks."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from scipy.special import expit, logit

from graph_ops import EdgeList
from napari_gnnseg.core.progress import ticking
from napari_gnnseg.core.sharing import without_openmp
from napari_gnnseg.models.selector import Selector, load_selector
from napari_gnnseg.segmentation.problem import Edges, solve_multicut
from napari_gnnseg.tracking.linking import link
from napari_gnnseg.tracking.steps import LinkStep
from napari_gnnseg.video.frame_record import FrameRecord, concatenated, edges_from, joined_links
from napari_gnnseg.video.object_graph import object_graph

# The tracks are cut at a prior that is higher by this, in logits, because the selector can only join them.
_FINER = 1.5
# One multicut in space and time covers this many frames.
_WINDOW = 12
# Context alone can take a whole group for one object. So the first look joins two tracks only if their affinities both
# before and after message passing say so.
_TRUSTED_ROUNDS = [0, -1], [-1]


def follow_objects(
    shot: Sequence[FrameRecord], prior: float, tick: Callable[[], None] | None, selector: Selector | None = None
) -> list[np.ndarray]:
    """Return the object of each node of each frame, numbered from 1 without gaps, or 0 for none."""
    tracks = find_tracks(shot, prior, tick)
    if not len(tracks):
        return _by_frame(tracks, shot)
    # A second look at the whole objects joins what was left over, and drops what only its fragments spoke for.
    for rounds in ticking(_TRUSTED_ROUNDS, tick):
        kept, objects = _choose_objects(shot, tracks, prior, selector or load_selector(), rounds)
        is_object, tracks = kept[tracks], objects[tracks]
    _, first, which = np.unique(tracks[is_object], return_index=True, return_inverse=True)
    ids = np.zeros(len(tracks), np.uint32)
    ids[is_object] = first.argsort().argsort()[which] + 1
    return _by_frame(ids, shot)


def find_tracks(shot: Sequence[FrameRecord], prior: float, tick: Callable[[], None] | None) -> np.ndarray:
    """Return the track of each node of all the frames, numbered from 0 without gaps."""
    segments, finer = [], expit(logit(prior) + _FINER)
    for start in ticking(range(0, len(shot), _WINDOW), tick):
        frames = shot[start : start + _WINDOW]
        (*near, long), count = joined_links(frames), sum(len(frame.sizes) for frame in frames)
        # The long edges are lifted, so pieces that never touch are left for the selector to join.
        base, lifted = edges_from(concatenated(near), count), edges_from(long, count)
        segments += _by_frame(solve_multicut(base, lifted, finer, None) + 1, frames)
    centres = np.vstack([frame.centres for frame in shot])
    corner, extent = centres.min(0, initial=0), np.ptp(np.vstack([centres, [0, 0], shot[0].nodes().shape]), axis=0)
    steps = map(partial(_link_step, corner), shot, segments, [np.zeros(0, int), *segments])
    lineage = link(steps, np.ceil(extent).astype(int), (1, 1), tick=tick)
    return np.concatenate([lineage.relabel(t, own) for t, own in enumerate(segments)]).astype(int) - 1


def _link_step(corner: np.ndarray, frame: FrameRecord, segments: np.ndarray, before: np.ndarray) -> LinkStep:
    """Describe a frame's segments to the linker, by their places in the scene and their overlaps along the flow."""
    (y, x), own_variance = (frame.centres - corner).T, frame.sizes / 12
    terms = [np.ones(len(y)), y, x, y * y + own_variance, y * x, x * x + own_variance]
    labels, rows = np.unique(segments, return_inverse=True)
    sums = np.column_stack([np.bincount(rows, frame.sizes * term) for term in terms])
    overlaps = before[frame.back.pairs[0]], segments[frame.back.pairs[1]], frame.back.weights.astype(float)
    return LinkStep(labels, sums[:, :3], sums[:, 3:], None, overlaps)


def _choose_objects(
    shot: Sequence[FrameRecord], tracks: np.ndarray, prior: float, selector: Selector, rounds: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each track is on an object, and its segment in a multicut that joins only those that are.

    An edge takes its least affinity in the ``rounds``.
    """
    graph = object_graph(shot, tracks)
    with torch.inference_mode(), without_openmp():
        objectness, affinities = selector(graph)
    kept = objectness > 0
    among = kept[graph.pairs].all(0)
    masses = torch.from_numpy(np.bincount(tracks, np.concatenate([frame.sizes for frame in shot])))
    weights = masses[graph.pairs[:, among]].prod(0).sqrt().float()
    joinable = EdgeList.from_pairs(graph.pairs[:, among].numpy(), len(kept))
    edges = Edges(joinable, (-affinities[rounds].amin(0)[among]).sigmoid(), weights)
    return kept.numpy(), solve_multicut(edges, None, prior, None)


def _by_frame(values: np.ndarray, frames: Sequence[FrameRecord]) -> list[np.ndarray]:
    return np.split(values, np.cumsum([len(frame.sizes) for frame in frames[:-1]], dtype=int))
