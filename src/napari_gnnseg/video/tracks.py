"""Cutting a shot's graph, window by window, into objects whose ids last through time."""

from collections.abc import Callable, Sequence

import numpy as np

from napari_gnnseg.core.id_matching import greedy_matching
from napari_gnnseg.core.labels import contingency_table
from napari_gnnseg.core.progress import ticking
from napari_gnnseg.core.windows import windows
from napari_gnnseg.segmentation.problem import Edges, solve_multicut
from napari_gnnseg.video.frame_record import FrameRecord, edges_from
from napari_gnnseg.video.gaps import bridge_gaps
from napari_gnnseg.video.spacetime_graph import Links

_CORE, _CONTEXT = 48, 12


def follow_objects(shot: Sequence[FrameRecord], prior: float, tick: Callable[[], None] | None) -> list[np.ndarray]:
    """Return the object of each node of each frame, numbered from 1 without gaps, or 0 for none."""
    tracks: list[np.ndarray] = []
    count = 0
    for frames, core in ticking(windows(iter(shot), _CORE, _CONTEXT, _CONTEXT), tick):
        segments = _cut(frames, prior)
        track_ids = _inherited(frames[: core.start], segments, tracks[len(tracks) - core.start :])
        new = np.flatnonzero(track_ids < 0)
        track_ids[new], count = count + np.arange(len(new)), count + len(new)
        tracks += [track_ids[own] for own in segments[core]]
    ids = bridge_gaps(shot, tracks, count)
    return [ids[own] for own in tracks]


def costs_of(frames: Sequence[FrameRecord], prior: float) -> Edges:
    """Return the edges in space and time, with the nodes of all ``frames`` numbered in one sequence."""
    starts = np.cumsum([0, *(len(frame.sizes) for frame in frames)])
    groups = [(frame.within, starts[[t, t]]) for t, frame in enumerate(frames)]
    groups += [(frame.back, starts[[t, t + 1]]) for t, frame in enumerate(frames[1:])]
    pairs = np.hstack([links.pairs + first[:, None] for links, first in groups])
    affinity = np.concatenate([links.affinity for links, _ in groups])
    weights = np.concatenate([links.weights for links, _ in groups])
    return edges_from(Links(pairs, affinity, weights, np.zeros(0)), int(starts[-1])).at(prior)


def _cut(frames: Sequence[FrameRecord], prior: float) -> list[np.ndarray]:
    """Solve one multicut over space and time. Long edges may connect, because a partly hidden object has pieces."""
    segments = solve_multicut(costs_of(frames, prior), None, prior, None)
    return np.split(segments, np.cumsum([len(frame.sizes) for frame in frames[:-1]], dtype=int))


def _inherited(
    shared: Sequence[FrameRecord], segments: Sequence[np.ndarray], known: Sequence[np.ndarray]
) -> np.ndarray:
    """Match each segment of a window to the track that it overlaps most in the ``shared`` frames, or to -1."""
    count = max(int(own.max(initial=-1)) for own in segments) + 1
    if not sum(len(frame.sizes) for frame in shared):
        return np.full(count, -1)
    sizes = np.concatenate([frame.sizes for frame in shared])
    table = contingency_table(np.concatenate(segments[: len(shared)]), np.concatenate(known), sizes)
    order = np.argsort(-table.data)
    return greedy_matching(table.row[order], table.col[order], count)
