"""Removing noise of single pixels, which would otherwise count as thousands of objects."""

import numba
import numpy as np

# The shares of all pixels that must be strays before they are removed, and before small clumps of them are too.
_SOME, _MANY = 2e-4, 3e-3


def despeckle(labels: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return ``labels`` without their speckle, and whether they had much. Clean labels are not copied."""
    if len(labels) < 3:
        return labels, False
    clean = _outvote(labels, 8)
    if (strays := np.count_nonzero(clean != labels)) < max(_SOME * labels.size, 2 * len(labels)):
        return labels, False
    noisy = bool(strays > _MANY * labels.size)
    for _ in range(3 * noisy):
        clean = _outvote(clean, 6)
    # An id that is only ever a point is an object.
    restore_lost_ids(labels, clean)
    return clean, noisy


def restore_lost_ids(before: np.ndarray, after: np.ndarray) -> None:
    """Put back into ``after`` the ids that it lacks altogether."""
    flat = after.ravel()
    kept = np.append(flat[:-1][flat[:-1] != flat[1:]], flat[-1])
    if len(lost := np.setdiff1d(before[(before != after) & (before > 0)], kept)):
        np.copyto(after, before, where=np.isin(before, lost))


@numba.njit(cache=True, nogil=True)
def _outvote(labels: np.ndarray, least: int) -> np.ndarray:
    """Give a pixel the value that ``least`` of its 8 neighbours have, unless it keeps its own for five frames."""
    out = labels.copy()
    length, depth, height, width = labels.shape
    for t, z, y in np.ndindex(length, depth, height):
        plane, first = labels[t, z], max(min(t - 2, length - 5), 0)
        for x in range(width):
            own, steady = plane[y, x], True
            for other in range(first, min(first + 5, length)):
                steady &= labels[other, z, y, x] == own
            if steady:
                continue
            patch = plane[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2]
            leader, lead, votes = own, 0, 0
            for value in patch.flat:
                if lead == 0:
                    leader = value
                lead += 1 if value == leader else -1
            for value in patch.flat:
                votes += value == leader
            if votes * 8 >= least * (patch.size - 1):
                out[t, z, y, x] = leader
    return out
