"""Decide whether brightness tells a movie's objects apart. Where it does not, it only misleads the network."""

import numpy as np

from graph_ops import nearest_neighbours
from napari_gnnseg.tracking.detections import Detections

# An object's brightness must change by less than this share of what sets it apart from its neighbour.
_MOST_CHANGE = 0.5
# The nearest object is not always the same one, so the smaller differences are those that count.
_QUANTILE = 0.25


def tells_apart(seen: Detections) -> bool:
    """Return whether objects are much more like the nearest one in the frame before than like the second nearest."""
    brightness = seen.looks[:, 1]
    if not brightness.any():
        return False
    earlier = nearest_neighbours(seen.centres, seen.centres, 2, groups=(seen.t, seen.t - 1))
    has_both = earlier[:, 1] >= 0
    if not has_both.any():
        return False
    differences = np.abs(brightness[earlier[has_both]] - brightness[has_both, None])
    from_itself, from_neighbour = np.quantile(differences, _QUANTILE, axis=0)
    return bool(from_itself < _MOST_CHANGE * from_neighbour)
