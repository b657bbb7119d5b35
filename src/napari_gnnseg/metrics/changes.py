"""How two versions of a movie's masks differ."""

from typing import Any

import numpy as np

REMOVED, ADDED, RENAMED = 1, 2, 3


def changes(before: Any, after: np.ndarray, time: int) -> tuple[np.ndarray, np.ndarray]:
    """Return what happened to each pixel, and the share of the masks that changed in each frame along ``time``."""
    marks, shares = np.zeros(after.shape, np.uint8), np.zeros(after.shape[time])
    soft = after.dtype.kind == "f" and np.nanmax(after) <= 1
    for t in range(len(shares)):
        at = (slice(None),) * time + (t,)
        old, new = (np.asarray(x[at]) > 0.5 if soft else np.asarray(x[at]) for x in (before, after))
        marks[at] = np.select([old == new, new == 0, old == 0], [0, REMOVED, ADDED], RENAMED)
        shares[t] = np.count_nonzero(marks[at]) / max(int(np.count_nonzero((old != 0) | (new != 0))), 1)
    return marks, shares
