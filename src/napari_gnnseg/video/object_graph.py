"""The graph whose nodes are the tracks of a shot, with the features of its nodes and edges."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse

from napari_gnnseg.models.decoder import DESCRIPTOR
from napari_gnnseg.models.selector import ObjectGraph
from napari_gnnseg.video.frame_record import FrameRecord, joined_links

MAX_GAP = 50
"""An object may be hidden for this many frames."""
LOOKS = slice(-6, None)
"""The features of an edge that say how alike its two tracks look."""
# Each track has an edge to so many of the nearest tracks, to as many of the largest, and to all that it touches.
_NEIGHBOURS = 5
# Two tracks are compared at so many moments of the time that they share, or that lies between them.
_MOMENTS = 5
_CERTAINTY, _HELD, _SPEED = 0, 1, 4


class _Sightings:
    """One row for each track in each frame that shows it, in the order of the tracks and then of the frames."""

    def __init__(self, shot: Sequence[FrameRecord], tracks: np.ndarray) -> None:
        sizes, centres, velocities, traits, appearance = (
            np.concatenate([getattr(frame, name) for frame in shot], dtype=np.float32)
            for name in ("sizes", "centres", "velocities", "traits", "appearance")
        )
        self._length = len(shot)
        times = np.arange(len(shot)).repeat([len(frame.sizes) for frame in shot])
        self._keys, rows = np.unique(tracks * len(shot) + times, return_inverse=True)
        self.tracks, self.times = np.divmod(self._keys, len(shot))
        self.sizes = np.bincount(rows, sizes)
        self.centres, self.velocities, self.traits = (_means(rows, sizes, x) for x in (centres, velocities, traits))
        self.spreads = _means(rows, sizes, np.square(centres - self.centres[rows]).sum(1))
        self.appearance = _means(tracks, sizes, appearance)
        self.masses = np.bincount(self.tracks, self.sizes)
        self.starts = np.unique(self.tracks, return_index=True)[1]
        self.ends = np.append(self.starts[1:], len(self.tracks)) - 1
        self.first, self.last = self.times[self.starts], self.times[self.ends]

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Average the rows of each track, by their sizes."""
        return _means(self.tracks, self.sizes, values)

    def peak(self, values: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(values, self.starts)

    def near(self, tracks: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the row of each of ``tracks`` that is at or next after its time, or else its last."""
        rows = np.searchsorted(self._keys, tracks * self._length + times)
        return rows.clip(self.starts[tracks], self.ends[tracks])


def object_graph(shot: Sequence[FrameRecord], tracks: np.ndarray) -> ObjectGraph:
    """Describe the tracks of a ``shot``. ``tracks`` gives that of each node of all its frames, from 0 without gaps."""
    seen, count = _Sightings(shot, tracks), tracks.max() + 1
    contacts = []
    for links in joined_links(shot):
        ends, weights = np.sort(tracks[links.pairs], axis=0), links.weights.astype(np.float32)
        for values in (weights, weights * links.affinity):
            contacts.append(sparse.csr_array((values, tuple(ends)), (count, count)))
    touching = np.stack(sparse.triu(contacts[0] + contacts[2], 1).nonzero())
    pairs = np.unique(np.hstack([touching, _neighbours(seen)]), axis=1)
    sums = np.stack([one[*pairs] if pairs.size else np.zeros(0) for one in contacts])
    weights, affinities = sums[::2], sums[1::2] / (sums[::2] + 1e-3)
    shares = weights / seen.masses[pairs].min(0)
    sizes = np.sort(np.log(seen.peak(seen.sizes))[pairs], axis=0) / 2 - 2.5
    edges = [*(np.log1p(30 * shares) / 2), *sizes, sizes[1] - sizes[0], *_motion_apart(seen, pairs), *(affinities / 2)]
    edges += _unlikeness(seen, pairs)
    features = (torch.from_numpy(np.column_stack(x)).float() for x in (_node_features(seen), edges))
    return ObjectGraph(torch.from_numpy(pairs).long(), *features)


def _node_features(seen: _Sightings) -> list[np.ndarray]:
    """Describe each track by its traits, its size and length, and its part in the foreground of its frames."""
    frames, shown = np.bincount(seen.tracks), np.bincount(seen.times, seen.sizes)
    log_sizes, certainty = np.log(seen.sizes), seen.traits[:, _CERTAINTY]
    usual_certainty = _means(seen.times, seen.sizes, certainty)[seen.times]
    size_change = np.sqrt(seen.mean(np.square(log_sizes - seen.mean(log_sizes)[seen.tracks])))
    speed, drift = seen.mean(np.hypot(*seen.velocities.T)), np.hypot(*seen.mean(seen.velocities).T)
    travel = np.hypot(*(seen.centres[seen.ends] - seen.centres[seen.starts]).T) / np.sqrt(seen.peak(seen.sizes))
    return [
        seen.mean(seen.traits),
        seen.peak(certainty),
        seen.peak(seen.traits[:, _SPEED]),
        seen.mean(certainty - usual_certainty),
        seen.mean(log_sizes) / 2 - 2.5,
        seen.mean(log_sizes - np.log(shown[seen.times])) / 2,
        size_change,
        np.log1p(seen.mean(seen.spreads / seen.sizes)),
        np.log(frames.clip(max=MAX_GAP)) / 2,
        np.log1p(np.bincount(seen.tracks, 1 - seen.traits[:, _HELD]).clip(0, MAX_GAP)),
        2 * seen.peak(seen.traits[:, _HELD]),
        (frames / min(len(shown), MAX_GAP)).clip(max=1),
        frames / (seen.last - seen.first + 1),
        drift / (speed + 0.02),
        np.log1p(travel.clip(max=10)),
    ]


def _neighbours(seen: _Sightings) -> np.ndarray:
    """Return pairs (2, E) of tracks that are at most `MAX_GAP` frames apart, with the lower number first."""
    found, rows = [], np.arange(len(seen.masses))
    for track in rows:
        gaps = np.maximum(seen.first - seen.last[track], seen.first[track] - seen.last) - 1
        others = rows[(gaps <= MAX_GAP) & (rows != track)]
        times = np.maximum(seen.first[others], seen.first[track])
        here, there = (seen.centres[seen.near(one, times)] for one in (np.full_like(others, track), others))
        nearness = seen.masses[others] ** 0.25 / (np.hypot(*(here - there).T) + gaps[others].clip(0) + 10)
        for merit in (nearness, seen.masses[others]):
            found += [sorted((track, other)) for other in others[np.argsort(-merit)[:_NEIGHBOURS]]]
    return np.array(found, int).reshape(-1, 2).T


def _motion_apart(seen: _Sightings, pairs: np.ndarray) -> list[np.ndarray]:
    """Compare where two tracks are, or would be by their velocities, and how large they are then."""
    begin, end = seen.first[pairs].max(0), seen.last[pairs].min(0)
    times = np.linspace(begin, end, _MOMENTS).round().astype(int)
    rows = seen.near(pairs[:, None], times)  # (2, moments, E)
    width, lags = np.sqrt(seen.peak(seen.sizes)[pairs].max(0)), (times - seen.times[rows])[..., None]
    found = []
    for velocities in (seen.velocities[rows], seen.mean(seen.velocities)[pairs[:, None]]):
        offsets = np.subtract(*(seen.centres[rows] + lags * velocities))
        distances, speeds = (np.linalg.norm(x, axis=-1) for x in (offsets, velocities))
        unlike = np.linalg.norm(np.subtract(*velocities), axis=-1) / (speeds.sum(0) + 0.2)
        found += [np.log1p(distances.mean(0) / width), unlike.mean(0)]
    found += [np.log1p(distances.min(0) / width), np.log1p(3 * np.linalg.norm(offsets.std(0), axis=-1) / width)]
    shared, shorter = end - begin + 1, (seen.last - seen.first + 1)[pairs].min(0)
    together = (seen.times[rows] == times).all(0).mean(0)
    both_sizes = seen.sizes[rows].sum(0).mean(0) / width**2
    return [*found, np.arcsinh(shared.clip(max=MAX_GAP) / 2) / 2, shared.clip(0) / shorter, together, both_sizes]


def _unlikeness(seen: _Sightings, pairs: np.ndarray) -> list[np.ndarray]:
    """Compare two tracks' descriptors and colours."""
    descriptors = seen.appearance[:, :-3].reshape(len(seen.masses), -1, DESCRIPTOR)
    descriptors = descriptors / (np.linalg.norm(descriptors, axis=2, keepdims=True) + 1e-6)
    cosines = np.einsum("egc,egc->ge", *descriptors[pairs])
    colours = np.linalg.norm(np.subtract(*seen.appearance[pairs, -3:]), axis=1)
    return [*(2 * np.sqrt((1 - cosines).clip(0))), np.sqrt(colours)]


def _means(groups: np.ndarray, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the weighted mean of the ``values`` in each group."""
    shares = weights / np.bincount(groups, weights)[groups]
    return sparse.csr_array((shares, (groups, np.arange(len(groups))))) @ values
