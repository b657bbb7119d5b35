"""Joining the tracks of an object that is hidden for a while, and dropping tracks that are no moving object."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_gnnseg.models.decoder import DESCRIPTOR
from napari_gnnseg.video.frame_record import FrameRecord

MAX_GAP = 50
"""An object may be hidden for this many frames."""
_LEAST_FRAMES, _LEAST_NODES = 3, 10
# In grid pixels per frame. A track that is never this fast is a part of the scene.
_LEAST_SPEED = 0.04
# Of a track's mean logit. Smoke, spray and screens move too, but the network is far less sure of them.
_LEAST_CERTAINTY, _SHARE_OF_BEST = 2.0, 0.45
# The most that a link may cost, and the weights of colour, and of distance in widths, beside that of the PCA features.
_LIMIT, _COLOUR, _DISTANCE = 0.6, 0.3, 0.1
_RECENT = 8


@dataclass(frozen=True)
class _Track:
    """One or more tracks that are taken to be the same object."""

    track_ids: list[int]
    rows: np.ndarray
    """One per frame in which it is seen: the frame, its size, and the sums of its nodes' `_values`."""

    @cached_property
    def frames(self) -> np.ndarray:
        return self.rows[:, 0]

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.rows[:, 1]

    @cached_property
    def means(self) -> np.ndarray:
        return self.rows[:, 2:] / self.rows[:, 1:2]

    def near(self, frame: float) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """Estimate the object's position, velocity, appearance and width at ``frame``, from the frames near it."""
        apart = np.abs(self.frames - frame)
        # A partly hidden object misleads, so frames count by how much of it they show.
        weights = self.sizes**2 * np.exp((apart.min() - apart) / _RECENT)
        weights /= weights.sum()
        lag, mean = self.frames - weights @ self.frames, weights @ self.means
        velocity = (weights * lag) @ self.means[:, :2] / (weights @ lag**2 + 0.3)
        return mean[:2] + velocity * (frame - weights @ self.frames), velocity, mean[4:], (weights @ self.sizes) ** 0.5

    def joined(self, other: "_Track") -> "_Track":
        return _Track(self.track_ids + other.track_ids, _by_frame(np.vstack([self.rows, other.rows])))

    @cached_property
    def certainty(self) -> float:
        return float(np.average(self.means[:, 3], weights=self.sizes))

    def lasts_and_moves(self, length: int) -> bool:
        lasts = np.count_nonzero(self.sizes >= _LEAST_NODES) >= min(_LEAST_FRAMES, length)
        return bool(lasts and np.sort(self.means[:, 2])[-_LEAST_FRAMES:].mean() > _LEAST_SPEED)


def bridge_gaps(shot: Sequence[FrameRecord], tracks: Sequence[np.ndarray], count: int) -> np.ndarray:
    """Return the object of each of ``count`` tracks, numbered from 1 in order of appearance, or 0 for none.

    ``tracks`` gives the track of each node of each frame.
    """
    rows: list[list[np.ndarray]] = [[] for _ in range(count)]
    for t, (frame, track_ids) in enumerate(zip(shot, tracks, strict=True)):
        values = frame.sizes[:, None] * _values(frame)
        for number in np.unique(track_ids):
            rows[number].append(np.append(t, values[track_ids == number].sum(0)))
    found = sorted(
        (_Track([number], np.array(own)) for number, own in enumerate(rows) if own), key=lambda x: x.frames[0]
    )
    ids, done, open_ = np.zeros(count, np.uint32), list[_Track](), list[_Track]()
    for track in found:
        done += [old for old in open_ if old.frames[-1] + MAX_GAP + 1 < track.frames[0]]
        open_ = [old for old in open_ if old.frames[-1] + MAX_GAP + 1 >= track.frames[0]]
        costs = [_cost(old, track) for old in open_]
        if costs and min(costs) < _LIMIT:
            track = open_.pop(int(np.argmin(costs))).joined(track)
        open_.append(track)
    lasting = [track for track in done + open_ if track.lasts_and_moves(len(shot))]
    least = max(_LEAST_CERTAINTY, _SHARE_OF_BEST * max((track.certainty for track in lasting), default=0))
    objects = sorted((track for track in lasting if track.certainty > least), key=lambda x: x.frames[0])
    for number, track in enumerate(objects, 1):
        ids[track.track_ids] = number
    return ids


def _values(frame: FrameRecord) -> np.ndarray:
    return np.column_stack([np.ones(len(frame.sizes)), frame.centres, frame.speeds, frame.certainty, frame.appearance])


def _by_frame(rows: np.ndarray) -> np.ndarray:
    """Add up the rows that belong to the same frame."""
    frames, which = np.unique(rows[:, 0], return_inverse=True)
    sums = np.zeros((len(frames), rows.shape[1]))
    np.add.at(sums, which, rows)
    sums[:, 0] = frames
    return sums


def _cost(old: _Track, new: _Track) -> float:
    """Return the cost of continuing ``old`` with ``new``, which begins no earlier."""
    _, mine, yours = np.intersect1d(old.frames, new.frames, return_indices=True)
    last = old.frames[old.frames <= new.frames[0]][-1]
    middle = (last + new.frames[0]) / 2
    (here, velocity, appearance, width), (there, _, other, breadth) = old.near(middle), new.near(middle)
    width = max(width, breadth)
    # Both at once: only as the two ends of an object that passes behind something.
    if len(mine) and (len(mine) > _RECENT or np.median(old.sizes[mine] + new.sizes[yours]) > 1.1 * width**2):
        return np.inf
    a, b = (x[:-3].reshape(-1, DESCRIPTOR) for x in (appearance, other))
    cosines = (a * b).sum(1) / (np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1) + 1e-9)
    reach = width + 0.25 * np.hypot(*velocity) * (new.frames[0] - last)
    unlike = 1 - cosines.mean() + _COLOUR * np.linalg.norm(appearance[-3:] - other[-3:])
    return float(unlike + _DISTANCE * np.hypot(*(here - there)) / reach)
