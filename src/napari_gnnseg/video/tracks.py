"""From the sightings of a shot to objects with lasting ids."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy import sparse

from graph_ops import EdgeList, multicut
from napari_gnnseg.core.windows import windows
from napari_gnnseg.segmentation.corrections.constraints import Costs
from napari_gnnseg.video.frame_record import FrameRecord, edges_from
from napari_gnnseg.video.gaps import bridge_gaps
from napari_gnnseg.video.spacetime_graph import Links

_CORE, _CONTEXT = 48, 12


def follow_objects(shot: Sequence[FrameRecord], prior: float, tick: Callable[[], None] | None) -> list[np.ndarray]:
    """Per frame, each node's object: from 1 without gaps, or 0."""
    tracks: list[np.ndarray] = []
    count = 0
    for frames, core in windows(iter(shot), _CORE, _CONTEXT, _CONTEXT):
        if tick is not None:
            tick()
        segments = _cut(frames, prior)
        names = _inherited(frames[: core.start], segments, tracks[len(tracks) - core.start :])
        new = np.flatnonzero(names < 0)
        names[new], count = count + np.arange(len(new)), count + len(new)
        tracks += [names[own] for own in segments[core]]
    ids = bridge_gaps(shot, tracks, count)
    return [ids[own] for own in tracks]


def costs_of(frames: Sequence[FrameRecord], prior: float) -> Costs:
    """The edges in space and time, with the nodes of all ``frames`` numbered in one sequence."""
    starts = np.cumsum([0, *(len(frame.sizes) for frame in frames)])
    groups = [(frame.within, starts[[t, t]]) for t, frame in enumerate(frames)]
    groups += [(frame.back, starts[[t, t + 1]]) for t, frame in enumerate(frames[1:])]
    pairs = np.hstack([links.pairs + first[:, None] for links, first in groups])
    affinity, weights = (np.concatenate([links[field] for links, _ in groups]) for field in (1, 2))
    return edges_from(Links(pairs, affinity, weights, np.zeros(0)), int(starts[-1])).arrays(prior)


def _cut(frames: Sequence[FrameRecord], prior: float) -> list[np.ndarray]:
    """One multicut over space and time. Lifted edges may connect here, for a partly hidden object has pieces."""
    ends, edges, found = np.cumsum([len(frame.sizes) for frame in frames]), costs_of(frames, prior), np.zeros(0, int)
    if ends[-1]:
        found = multicut(EdgeList.from_pairs(edges.pairs, int(ends[-1])), torch.from_numpy(edges.costs)).numpy()
    return np.split(found, ends[:-1])


def _inherited(
    shared: Sequence[FrameRecord], segments: Sequence[np.ndarray], known: Sequence[np.ndarray]
) -> np.ndarray:
    """For each of a window's segments, the track that has most of it in the ``shared`` frames, or -1."""
    names = np.full(max(int(own.max(initial=-1)) for own in segments) + 1, -1)
    if sum(len(frame.sizes) for frame in shared):
        ends = np.concatenate(segments[: len(shared)]), np.concatenate(known)
        table = sparse.coo_array((np.concatenate([frame.sizes for frame in shared]), ends))
        table.sum_duplicates()
        for at in np.argsort(-table.data):
            segment, track = (index[at] for index in table.coords)
            if names[segment] < 0 and track not in names:
                names[segment] = track
    return names
