"""How well each link agrees with the likely links around it. The network is told this anew in every round.

An object usually moves and grows as its neighbours do, and as it did itself a frame ago. Two daughters lie on either
side of their mother's path. Each measure is taken twice: from the link's start, and from its end.
"""

import math

import numba
import numpy as np

from napari_gnnseg.models.linker import FEEDBACK_FEATURES
from napari_gnnseg.tracking.detections import Detections
from napari_gnnseg.tracking.features import Neighbourhoods, blank_features, compiled, log_length

_PER_SIDE = FEEDBACK_FEATURES // 2
# A link's change has three columns of velocity, and then these.
_GROWTH, _BRIGHTENING = 3, 4
# The columns of a neighbourhood's summary that follow its mean change.
_SPREAD, _MASS = 4, 5
_UNLIKELY = 0.04
_SUPPORTERS = 5
_POOLED_FRAMES = 4


class Coherence:
    """The candidate links from ``u`` to ``v``, prepared for measuring their agreement."""

    def __init__(self, seen: Detections, around: Neighbourhoods, u: np.ndarray, v: np.ndarray) -> None:
        self._seen, self._around, self._ends = seen, around, (u, v)
        self._times, self._counts = (seen.t[u], seen.t[v]), np.bincount(seen.t)
        self._over_gap = seen.t[v] - seen.t[u] > 1
        self._changes = _changes(u, v, seen.t, seen.centres, seen.looks)

    def features(self, logits: np.ndarray) -> np.ndarray:
        """Return the features (E, FEEDBACK_FEATURES) of the links, given their present logits."""
        count = len(logits)
        out = blank_features(count, FEEDBACK_FEATURES)
        out[:count, -1] = logits / 4
        odds = np.exp(logits, dtype=float)
        probability = odds / (1 + odds)
        (neighbours, _, scale), changes = self._around, self._changes
        motions = self._motions(probability)
        # Each side's columns: 9 of motion, 7 of sisters, the support, the rivals, and 6 of what is usual.
        for side, (ends, sign) in enumerate(zip(self._ends, (1.0, -1.0), strict=True)):
            part = out[:, side * _PER_SIDE : (side + 1) * _PER_SIDE]
            (mass, _, flow), (other_mass, other_mean, other_flow) = motions[side], motions[1 - side]
            likely, starts = _likely_links(ends, probability, len(scale))
            _compare_motion(part, ends, changes, probability, scale, mass, flow, other_mass, other_mean, other_flow)
            _compare_sisters(part[:, 9:], ends, changes, probability, scale, flow, other_mean, likely, starts, sign)
            _count_support(part[:, 16], ends, changes, probability, scale, neighbours, likely, starts)
            rivals = np.bincount(ends, odds)[ends] - odds
            part[:count, 17] = np.log1p(rivals.astype(np.float32)) / 4
            _pool_frames(part, self._times[side], self._over_gap, probability, self._counts)
        return out[:count]

    def velocities(self, probability: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the velocity with which each object is expected to leave, and to have arrived."""
        leaving, arriving = (flow[:, :3] for *_, flow in self._motions(probability))
        return leaving, arriving

    def own_velocities(self, probability: np.ndarray) -> np.ndarray:
        """Return the velocity with which each object has arrived, by its own links."""
        return _mean_changes(self._ends[1], self._changes, probability, len(self._seen.t))[1][:, :3]

    def _motions(self, probability: np.ndarray) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For leaving and for arriving: each object's number of links, their mean change, and its neighbours'."""
        neighbours, _, scale = self._around
        means = [_mean_changes(ends, self._changes, probability, len(scale)) for ends in self._ends]
        return [(mass, mean, _local_flow(neighbours, self._seen.centres, scale, mass, mean)) for mass, mean in means]


@compiled
def _changes(u: np.ndarray, v: np.ndarray, t: np.ndarray, centres: np.ndarray, looks: np.ndarray) -> np.ndarray:
    """Return each link's velocity, its growth and its change in brightness."""
    changes = np.empty((len(u), 5))
    for edge in range(len(u)):
        a, b = u[edge], v[edge]
        for axis in range(3):
            changes[edge, axis] = (centres[b, axis] - centres[a, axis]) / (t[b] - t[a])
        changes[edge, _GROWTH] = looks[b, 0] - looks[a, 0]
        changes[edge, _BRIGHTENING] = looks[b, 1] - looks[a, 1]
    return changes


@compiled
def _likely_links(ends: np.ndarray, probability: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Sort the likely links by object. Those at object n are ``likely[starts[n] : starts[n + 1]]``."""
    starts = np.zeros(count + 2, np.int64)
    for edge in range(len(ends)):
        starts[ends[edge] + 2] += probability[edge] > _UNLIKELY
    for node in range(count):
        starts[node + 2] += starts[node + 1]
    likely = np.empty(starts[-1], np.int64)
    for edge in range(len(ends)):
        if probability[edge] > _UNLIKELY:
            likely[starts[ends[edge] + 1]] = edge
            starts[ends[edge] + 1] += 1
    return likely, starts


@compiled
def _mean_changes(
    ends: np.ndarray, changes: np.ndarray, probability: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the expected number of links at each object, and their mean velocity and growth."""
    mass, mean = np.zeros(count), np.zeros((count, 4))
    for edge in range(len(ends)):
        mass[ends[edge]] += probability[edge]
        for column in range(4):
            mean[ends[edge], column] += probability[edge] * changes[edge, column]
    for node in range(count):
        for column in range(4):
            mean[node, column] /= mass[node] + 1e-3
    return mass, mean


@compiled
def _local_flow(
    neighbours: np.ndarray, centres: np.ndarray, scale: np.ndarray, mass: np.ndarray, mean: np.ndarray
) -> np.ndarray:
    """Fit a plane to the neighbours' velocities, and return its value at each object, leaving the object out.

    The columns are that velocity, and the neighbours' mean growth, squared deviation and number of links.
    """
    flow = np.zeros((len(mass), 6))
    weights, offsets, middle = np.zeros(neighbours.shape[1]), np.zeros((neighbours.shape[1], 3)), np.zeros(3)
    for node in range(len(mass)):
        count, total, variance = 0, 0.02, 0.0
        middle[:] = 0
        while count < neighbours.shape[1] and neighbours[node, count] >= 0:
            other, squared = neighbours[node, count], 0.0
            for axis in range(3):
                offsets[count, axis] = (centres[other, axis] - centres[node, axis]) / scale[node]
                squared += offsets[count, axis] ** 2
            weights[count] = min(mass[other], 1.0) / (1 + squared)
            for axis in range(3):
                middle[axis] += weights[count] * offsets[count, axis]
            total += weights[count]
            variance += weights[count] * squared
            count += 1
        off_centre = (middle[0] ** 2 + middle[1] ** 2 + middle[2] ** 2) / total**2
        # The neighbours are taken to spread alike in all directions, and the constant damps the plane's slope.
        variance = (variance / total - off_centre) / 2 + 0.3
        for rank in range(count):
            other, weight = neighbours[node, rank], weights[rank] / total
            along = (middle[0] * offsets[rank, 0] + middle[1] * offsets[rank, 1] + middle[2] * offsets[rank, 2]) / total
            for axis in range(3):
                flow[node, axis] += weight * (1 - (along - off_centre) / variance) * mean[other, axis]
            # A mother's growth is that of both daughters together.
            halving = math.log(mass[other]) if mass[other] > 1.1 and mean[other, _GROWTH] else 0.0
            flow[node, _GROWTH] += weight * (mean[other, _GROWTH] + halving)
            flow[node, _MASS] += mass[other] / count
        for rank in range(count):
            deviation = _apart(mean, neighbours[node, rank], flow, node)
            flow[node, _SPREAD] += weights[rank] / total * deviation
    return flow


@numba.njit(cache=True, nogil=True, inline="always")
def _apart(first: np.ndarray, i: int, second: np.ndarray, j: int) -> float:
    """Return the squared difference between the velocities in two rows."""
    z, y, x = first[i, 0] - second[j, 0], first[i, 1] - second[j, 1], first[i, 2] - second[j, 2]
    return z * z + y * y + x * x


@compiled
def _compare_motion(
    out: np.ndarray,
    ends: np.ndarray,
    changes: np.ndarray,
    probability: np.ndarray,
    scale: np.ndarray,
    mass: np.ndarray,
    flow: np.ndarray,
    other_mass: np.ndarray,
    other_mean: np.ndarray,
    other_flow: np.ndarray,
) -> None:
    """Compare each link with the neighbours' flow, with the object's links on its other side, and with both at once."""
    for edge in range(len(ends)):
        node = ends[edge]
        per_area, swerve = 1 / scale[node] ** 2, 0.0
        for axis in range(3):
            swerve += (changes[edge, axis] - flow[node, axis] - other_mean[node, axis] + other_flow[node, axis]) ** 2
        growth = changes[edge, _GROWTH] - flow[node, _GROWTH]
        out[edge, 0] = log_length(_apart(changes, edge, flow, node) * per_area)
        out[edge, 1] = log_length(_apart(changes, edge, other_mean, node) * per_area)
        out[edge, 2] = log_length(growth**2)
        out[edge, 3] = log_length(swerve * per_area)
        out[edge, 4] = log_length(flow[node, _SPREAD] * per_area)
        out[edge, 5] = max(min(growth, 3.0), -3.0)
        out[edge, 6] = min(mass[node] - probability[edge], 3.0)
        out[edge, 7] = min(other_mass[node], 3.0) - 1
        out[edge, 8] = 2 * (flow[node, _MASS] - 1)


@compiled
def _compare_sisters(
    out: np.ndarray,
    ends: np.ndarray,
    changes: np.ndarray,
    probability: np.ndarray,
    scale: np.ndarray,
    flow: np.ndarray,
    other_mean: np.ndarray,
    likely: np.ndarray,
    starts: np.ndarray,
    sign: float,
) -> None:
    """Describe the pair that each link makes with its best sister: as a division, or seen from the end as a merger.

    ``sign`` is -1 from the end.
    """
    middle = np.zeros((1, 3))
    for edge in range(len(ends)):
        node, sister, best = ends[edge], -1, 0.0
        per_area = 1 / scale[node] ** 2
        for at in range(starts[node], starts[node + 1]):
            other = likely[at]
            for axis in range(3):
                middle[0, axis] = (changes[edge, axis] + changes[other, axis]) / 2
            fit = probability[other] / (0.05 + _apart(middle, 0, flow, node) * per_area)
            if other != edge and fit > best:
                sister, best = other, fit
        if sister < 0:
            continue
        own_size, her_size = math.exp(sign * changes[edge, _GROWTH]), math.exp(sign * changes[sister, _GROWTH])
        share = own_size / (own_size + her_size)
        for axis in range(3):
            middle[0, axis] = share * changes[edge, axis] + (1 - share) * changes[sister, axis]
        out[edge, 0] = 2 * probability[sister]
        out[edge, 1] = log_length(_apart(middle, 0, flow, node) * per_area) - 1
        out[edge, 2] = log_length(_apart(middle, 0, other_mean, node) * per_area) - 1
        out[edge, 3] = log_length(_apart(changes, edge, changes, sister) * per_area)
        out[edge, 4] = log_length((math.log(own_size + her_size) - sign * flow[node, _GROWTH]) ** 2) - 1
        out[edge, 5] = 4 * abs(share - 0.5)
        out[edge, 6] = abs(changes[edge, _BRIGHTENING] - changes[sister, _BRIGHTENING])


@compiled
def _count_support(
    out: np.ndarray,
    ends: np.ndarray,
    changes: np.ndarray,
    probability: np.ndarray,
    scale: np.ndarray,
    neighbours: np.ndarray,
    likely: np.ndarray,
    starts: np.ndarray,
) -> None:
    """Count the neighbours' links that run parallel to each link. Unlike a mean, it works while many are in doubt."""
    for edge in range(len(ends)):
        node, support = ends[edge], 0.0
        per_area = 1 / (0.3 * scale[node]) ** 2
        for rank in range(_SUPPORTERS):
            neighbour = neighbours[node, rank]
            if neighbour < 0:
                break
            for at in range(starts[neighbour], starts[neighbour + 1]):
                support += probability[likely[at]] / (1 + _apart(changes, edge, changes, likely[at]) * per_area) ** 2
        out[edge] = math.sqrt(support)


@compiled
def _pool_frames(
    out: np.ndarray, t: np.ndarray, over_gap: np.ndarray, probability: np.ndarray, counts: np.ndarray
) -> None:
    """Fill the last six columns with what is usual in this part of the movie.

    They are the means of the first three columns, the shares of links with a sister and over a gap, and the
    number of links per object.
    """
    sums = np.zeros((len(counts), 6))
    for edge in range(len(t)):
        for column in range(3):
            sums[t[edge], column] += probability[edge] * out[edge, column]
        sums[t[edge], 3] += probability[edge] * out[edge, 6]
        sums[t[edge], 4] += probability[edge] * over_gap[edge]
        sums[t[edge], 5] += probability[edge]
    usual = np.zeros((len(counts), 6))
    for frame in range(len(counts)):
        for other in range(max(frame - _POOLED_FRAMES, 0), min(frame + _POOLED_FRAMES + 1, len(counts))):
            for column in range(6):
                usual[frame, column] += sums[other, column]
        for column in range(5):
            usual[frame, column] /= usual[frame, 5] + 1e-3
        for column in range(3, 5):
            usual[frame, column] = 0.5 * math.log(max(usual[frame, column], 0.0) + 0.002) + 2
        usual[frame, 5] = 2 * math.tanh(4 * (sums[frame, 5] / max(counts[frame], 1) - 1))
    for edge in range(len(t)):
        for column in range(6):
            out[edge, _PER_SIDE - 6 + column] = usual[t[edge], column]
