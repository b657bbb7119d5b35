"""Removing noise of single pixels, which would otherwise count as thousands of objects."""

import torch
from torch import Tensor

from napari_gnnseg.refinement.pixels import box_index

# The shares of all pixels that must be strays before they are removed, and before small clumps of them are too.
_SOME, _MANY = 2e-4, 3e-3


def despeckle(labels: Tensor) -> tuple[Tensor, bool]:
    """Return ``labels`` without their speckle, and whether they had much. Clean labels are not copied."""
    if len(labels) < 3:
        return labels, False
    clean = _outvote(labels, 8)
    if (strays := int((clean != labels).count_nonzero())) < max(_SOME * labels.numel(), 2 * len(labels)):
        return labels, False
    noisy = strays > _MANY * labels.numel()
    for _ in range(3 * noisy):
        clean = _outvote(clean, 6)
    # An id that is only ever a point is an object.
    return with_lost_ids(labels, clean), noisy


def with_lost_ids(before: Tensor, after: Tensor) -> Tensor:
    """Return ``after`` with the ids of ``before`` that it lacks altogether."""
    changed = before[before != after].unique()
    lost = changed[(changed > 0) & ~torch.isin(changed, after.unique_consecutive().unique())]
    return before.where(torch.isin(before, lost), after) if len(lost) else after


def _outvote(labels: Tensor, least: int) -> Tensor:
    """Give a pixel the value that ``least`` of its 8 neighbours have, unless it keeps its own for five frames."""
    result = labels.clone()
    for t, frame in enumerate(labels):
        # Such a pixel differs from the one to its left or right, or from the one above.
        left, above = frame != frame.roll(1, -1), frame != frame.roll(1, -2)
        places = (left | left.roll(-1, -1) | above)[None].nonzero()
        # At the border, the patch is moved inwards.
        corners = places.clone()
        corners[:, 2:] = (places[:, 2:] - 1).minimum(places.new_tensor(frame.shape[1:]) - 3).clamp(min=0)
        values = frame.flatten()[box_index((1, *frame.shape), corners, (1, 3, 3)).flatten(1)]
        leader, (z, y, x) = values.median(1).values, places[:, 1:].T
        first = max(min(t - 2, len(labels) - 5), 0)
        unsteady = (labels[first : first + 5, z, y, x] != frame[z, y, x]).any(0)
        outvoted = unsteady & ((values == leader[:, None]).sum(1) >= least)
        result[t, z, y, x] = leader.where(outvoted, frame[z, y, x])
    return result
