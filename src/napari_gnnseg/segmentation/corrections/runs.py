"""Changes to labels as runs along X, which are small enough to keep for every step of a session."""

from collections.abc import Iterator, Sequence

import numba
import numpy as np

FRAME, PLANE, ROW, START, LENGTH, OLD, NEW = range(7)
"""The columns of a uint32 table of runs. Each row is a stretch of pixels that changes from one id to another."""
NO_RUNS = np.zeros((0, 7), np.uint32)


def differences(old: np.ndarray, new: np.ndarray, frame: int, corner: Sequence[int]) -> np.ndarray:
    """Return the runs that turn ``old`` into ``new``, both of which start at the ``corner`` of a ``frame``."""
    runs = _differences(_volume(old), _volume(new))
    runs[:, FRAME] = frame
    runs[:, LENGTH - len(corner) : LENGTH] += np.array(corner, np.uint32)
    return runs


def inverse(runs: np.ndarray) -> np.ndarray:
    """Return the runs that take these back."""
    found = runs[::-1].copy()
    found[:, OLD], found[:, NEW] = runs[::-1, NEW], runs[::-1, OLD]
    return found


def in_frames(runs: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each stretch of rows that lie in one frame, in their order, with that frame's number."""
    if len(runs):
        for part in np.split(np.ascontiguousarray(runs), np.flatnonzero(runs[1:, FRAME] != runs[:-1, FRAME]) + 1):
            yield int(part[0, FRAME]), part


def draw(frames: Sequence[np.ndarray], runs: np.ndarray) -> None:
    """Write the new ids of ``runs`` into ``frames``. The runs must lie within them."""
    for t, part in in_frames(runs):
        _draw(_volume(frames[t]), part)


def follow_on(frames: Sequence[np.ndarray], runs: np.ndarray) -> bool:
    """Do as `draw`, but stop and return False where the old id of a run is not the one that is there."""
    return all(_follow_on(_volume(frames[t]), part) for t, part in in_frames(runs))


def tally(runs: np.ndarray) -> np.ndarray:
    """Return a row for each id but 0: the id, the pixels that it gains on balance, and the box of those it gains.

    The box is three starts and three stops, and is empty if it gains none.
    """
    ids = np.unique(runs[:, OLD:])
    found = np.zeros((len(ids), 8), np.int64)
    found[:, 0], found[:, 2:5] = ids, 1 << 32
    _tally(runs, ids, found)
    return found[ids > 0]


def places_of(runs: np.ndarray, ndim: int) -> np.ndarray:
    """Return the places (n, ndim) of all the pixels of ``runs`` within their frames."""
    lengths = runs[:, LENGTH].astype(int)
    places = runs[:, LENGTH - ndim : LENGTH].astype(int).repeat(lengths, axis=0)
    places[:, -1] += np.arange(len(places)) - (np.cumsum(lengths) - lengths).repeat(lengths)
    return places


def _volume(frame: np.ndarray) -> np.ndarray:
    return frame if frame.ndim == 3 else frame[None]


@numba.njit(cache=True, nogil=True)
def _differences(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    runs, count, width = np.empty((256, 7), np.uint32), 0, old.shape[2]
    for z, y in np.ndindex(old.shape[:2]):
        if count + width > len(runs):
            runs = np.concatenate((runs, np.empty((count + width, 7), np.uint32)))
        count = _add_row(old[z, y], new[z, y], z, y, runs, count)
    return runs[:count].copy()


@numba.njit(cache=True, nogil=True)
def _add_row(old: np.ndarray, new: np.ndarray, z: int, y: int, runs: np.ndarray, count: int) -> int:
    for x in range(len(old)):
        if old[x] == new[x]:
            continue
        if x and old[x] == old[x - 1] and new[x] == new[x - 1]:
            runs[count - 1, LENGTH] += 1
        else:
            for column, value in enumerate((0, z, y, x, 1, np.int64(old[x]), np.int64(new[x]))):
                runs[count, column] = value
            count += 1
    return count


@numba.njit(cache=True, nogil=True)
def _tally(runs: np.ndarray, ids: np.ndarray, found: np.ndarray) -> None:
    for run in runs:
        found[np.searchsorted(ids, run[OLD]), 1] -= run[LENGTH]
        row = found[np.searchsorted(ids, run[NEW])]
        row[1] += run[LENGTH]
        for axis in range(3):
            row[2 + axis] = min(row[2 + axis], run[PLANE + axis])
            row[5 + axis] = max(row[5 + axis], run[PLANE + axis] + 1)
        row[7] = max(row[7], run[START] + run[LENGTH])


@numba.njit(cache=True, nogil=True)
def _draw(frame: np.ndarray, runs: np.ndarray) -> None:
    for run in runs:
        frame[run[PLANE], run[ROW], run[START] : run[START] + run[LENGTH]] = run[NEW]


@numba.njit(cache=True, nogil=True)
def _follow_on(frame: np.ndarray, runs: np.ndarray) -> bool:
    for run in runs:
        for x in range(run[START], run[START] + run[LENGTH]):
            if frame[run[PLANE], run[ROW], x] != run[OLD]:
                return False
            frame[run[PLANE], run[ROW], x] = run[NEW]
    return True
