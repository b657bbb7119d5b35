"""Estimating how an object moves from its masks alone."""

import numba
import numpy as np

_POINTS = 1500


@numba.njit(cache=True, nogil=True)
def estimate_trajectory(
    numbers: np.ndarray, group: np.ndarray, own: int, seen: np.ndarray, start: np.ndarray, stop: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the displacement of the group ``own`` in each frame of ``seen``, and its mean chord along X."""
    count, chords = len(seen), 0
    points, areas, centres = np.empty((count, _POINTS, 3), np.int64), np.zeros(count, np.int64), np.zeros((count, 3))
    for index in range(count):
        frame = numbers[seen[index]]
        for collect in (False, True):
            met, every = 0, areas[index] // _POINTS + 1
            for z in range(start[index, 0], stop[index, 0]):
                for y in range(start[index, 1], stop[index, 1]):
                    was = False
                    for x in range(start[index, 2], stop[index, 2]):
                        inside = group[frame[z, y, x]] == own
                        if inside and collect and met % every == 0:
                            for axis, at in enumerate((z, y, x)):
                                points[index, met // every, axis] = at
                                centres[index, axis] += at / ((areas[index] - 1) // every + 1)
                        met += inside
                        chords += collect and inside and not was
                        was = inside
            areas[index] = met
    kept = (areas - 1) // (areas // _POINTS + 1) + 1

    steps, fits, speeds = np.zeros((count, 3), np.int64), np.zeros(count, np.int64), np.zeros((count, 3))
    for index in range(1, count):
        fits[index] = -2 * _POINTS
        for drifts in (1, 0):
            shift = np.zeros(3, np.int64)
            for axis in range(3):
                shift[axis] = round(drifts * (centres[index, axis] - centres[index - 1, axis]))
            fit = _climb(numbers[seen[index]], group, own, points[index - 1, : kept[index - 1]], shift)
            if fit > fits[index]:
                fits[index] = fit
                for axis in range(3):
                    steps[index, axis] = shift[axis]
                    speeds[index, axis] = shift[axis] / (seen[index] - seen[index - 1])

    # A mask that has lost a part fits the whole one in many places. Of those, keep to the usual speed.
    path = np.zeros((count, 3), np.int64)
    for index in range(1, count):
        usual, first = np.zeros(3, np.int64), max(min(index - 3, count - 7), 1)
        for axis in range(3):
            usual[axis] = round(_median(speeds[first : first + 7, axis]) * (seen[index] - seen[index - 1]))
        slack = 0.1 * kept[index - 1] * abs(areas[index] - areas[index - 1]) / max(areas[index], areas[index - 1])
        fit = _fit(numbers[seen[index]], group, own, points[index - 1, : kept[index - 1]], usual)
        for axis in range(3):
            path[index, axis] = path[index - 1, axis] + (usual if fit >= fits[index] - slack else steps[index])[axis]
    return path, areas.sum() / chords


@numba.njit(nogil=True)
def _median(values: np.ndarray) -> float:
    """Return the median of a few values. numba takes seconds to compile numpy's."""
    best, least = 0.0, np.inf
    for value in values:
        spread = 0.0
        for other in values:
            spread += abs(value - other)
        if spread < least:
            best, least = value, spread
    return best


@numba.njit(nogil=True)
def _climb(frame: np.ndarray, group: np.ndarray, own: int, points: np.ndarray, shift: np.ndarray) -> int:
    """Move ``shift`` in place to the best `_fit` nearby, and return that fit."""
    most = _fit(frame, group, own, points, shift)
    for stride in (4, 2, 1):
        moved = True
        while moved:
            moved = False
            for axis in range(int(len(frame) == 1), 3):
                for change in (stride, -stride):
                    shift[axis] += change
                    fit = _fit(frame, group, own, points, shift)
                    if fit > most:
                        most, moved = fit, True
                    else:
                        shift[axis] -= change
    return most


@numba.njit(nogil=True)
def _fit(frame: np.ndarray, group: np.ndarray, own: int, points: np.ndarray, shift: np.ndarray) -> int:
    """Count the shifted ``points`` that land on the object, less those that land beside it."""
    total = 0
    for k in range(len(points)):
        z, y, x = points[k, 0] + shift[0], points[k, 1] + shift[1], points[k, 2] + shift[2]
        if 0 <= z < frame.shape[0] and 0 <= y < frame.shape[1] and 0 <= x < frame.shape[2]:
            total += 1 if group[frame[z, y, x]] == own else -1
    return total
