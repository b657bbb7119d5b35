"""Which objects divided. Linking and `tracks` use the same rule, so the labels alone say who the parents are."""

import numpy as np
from scipy.spatial import KDTree

from napari_gnnseg.tracking.objects import Objects

# In the parent's diameters: how far a daughter may be, and how far the middle between the two.
_REACH, _OFF_CENTRE = 1.75, 0.6
_CANDIDATES = 4


def daughters(before: Objects, parents: np.ndarray, after: Objects, free: np.ndarray) -> dict[int, tuple[int, int]]:
    """The two daughters, among the rows ``free`` of ``after``, of each of the ``parents`` that divided."""
    if not len(parents) or len(free) < 2:
        return {}
    diameters, tree, offers = before.diameters, KDTree(after.centres[free]), []
    distances, nearest = tree.query(before.centres[parents], min(_CANDIDATES, len(free)))
    for parent, apart, near in zip(parents.tolist(), distances, nearest, strict=True):
        rows = free[near[apart < _REACH * diameters[parent]]].tolist()
        for index, first in enumerate(rows):
            for second in rows[:index]:
                if (cost := division_cost(before, parent, after, first, second)) < np.inf:
                    offers.append((cost, parent, first, second))
    found: dict[int, tuple[int, int]] = {}
    taken: set[int] = set()
    for _, parent, first, second in sorted(offers):
        if parent not in found and not {first, second} & taken:
            found[parent] = first, second
            taken |= {first, second}
    return found


def division_cost(before: Objects, parent: int, after: Objects, first: int, second: int) -> float:
    """How far the middle of two like objects is from the parent, in its diameters; or infinite if they do not fit."""
    sizes, size = after.sizes[[first, second]], before.sizes[parent]
    offsets = after.centres[[first, second]] - before.centres[parent]
    diameter = Objects(*(column[[parent]] for column in before)).diameters[0]
    cost = float(np.linalg.norm(sizes @ offsets / sizes.sum()) / diameter)
    # One that stays where the parent was, and as large, is the parent beside a newcomer.
    stays = ((np.linalg.norm(offsets, axis=1) < 0.2 * diameter) & (sizes > 0.8 * size)).any()
    fits = sizes.max() < 3 * sizes.min() and 0.3 * size < sizes.sum() < 2.3 * size
    return cost if fits and not stays and cost < _OFF_CENTRE else np.inf
