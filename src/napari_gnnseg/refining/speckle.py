"""Removing noise of single pixels, which would otherwise count as thousands of objects."""

import numba
import numpy as np

# The share of all pixels that must be alone in space and time before a clip counts as noisy.
_NOISY = 2e-4
_PASSES = 3


def despeckle(labels: np.ndarray) -> tuple[np.ndarray, bool]:
    """``labels`` without their speckle, and whether they had any. Clean labels are returned as they are."""
    if _count_strays(labels) < max(_NOISY * labels.size, 2 * len(labels)):
        return labels, False
    planes = labels.reshape(-1, *labels.shape[2:])
    for _ in range(_PASSES):
        planes = _outvote(planes)
    return planes.reshape(labels.shape), True


@numba.njit(cache=True, nogil=True)
def _count_strays(labels: np.ndarray) -> int:
    """Pixels whose value occurs neither beside them nor near them in the frames before and after."""
    count = 0
    for t, z in np.ndindex(labels.shape[:2]):
        plane = labels[t, z]
        for y in range(1, plane.shape[0] - 1):
            for x in range(1, plane.shape[1] - 1):
                own = plane[y, x]
                if own != plane[y, x - 1] and own != plane[y, x + 1] and own != plane[y - 1, x]:
                    alike = 0
                    for other in labels[max(t - 1, 0) : t + 2, z, y - 1 : y + 2, x - 1 : x + 2].flat:
                        alike += other == own
                    count += alike <= 2
    return count


@numba.njit(cache=True, nogil=True)
def _outvote(planes: np.ndarray) -> np.ndarray:
    """Give each pixel the value of two thirds of its 3x3 patch, where there is one. A corner has four of nine."""
    out = planes.copy()
    for index, y, x in np.ndindex(planes.shape):
        patch = planes[index, max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2]
        leader, lead = patch[0, 0], 0
        for value in patch.flat:
            if lead == 0:
                leader = value
            lead += 1 if value == leader else -1
        if leader != planes[index, y, x] and 3 * (patch == leader).sum() >= 2 * patch.size:
            out[index, y, x] = leader
    return out
