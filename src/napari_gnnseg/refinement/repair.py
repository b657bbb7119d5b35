"""Mending gross faults from the masks alone: specks, lost frames, holes and lumps.

Limbs move and things pass in front, so a frame that differs from those around it need not be wrong. Only plain
faults are mended at first. If nearly every frame has some, the masks have earned less trust, and are mended boldly.
"""

from collections.abc import Callable

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from napari_gnnseg.refinement.components import find_groups
from napari_gnnseg.refinement.object_crop import ObjectCrop
from napari_gnnseg.refinement.pixels import dilate, find_pieces

# The share of the masks' area that plain faults must take up in three frames of four.
_DAMAGED = 0.005
# A patch's area over the square of its length. A pole in front of the object, or a sliver along its edge, has less.
_COMPACT = 0.3


def repair(labels: Tensor, tick: Callable[[], None]) -> Tensor:
    """Return a mended copy of ``labels``. ``tick`` is called for each object."""
    mended, faults = _mend(labels, tick, bold=False)
    if np.percentile(faults, 25) <= _DAMAGED:
        return mended
    # Twice, because holes also mislead the search for each object's path.
    return _mend(_mend(labels, tick, bold=True)[0], tick, bold=True)[0]


def _mend(labels: Tensor, tick: Callable[[], None], *, bold: bool) -> tuple[Tensor, np.ndarray]:
    """Return the mended labels, and the area of each frame's faults as a share of its objects' area."""
    groups = find_groups(labels)
    pieces, mended, claims, offers = groups.pieces, labels.clone(), [], []
    specks = groups.speck if bold else groups.speck & ~groups.beside_their_object()
    for t in np.unique(pieces.frame[specks]):
        mended[t].masked_fill_(_look_up(specks, pieces.numbers[t]), 0)
    faults, areas = (np.bincount(pieces.frame, pieces.area * some, len(labels)) for some in (specks, ~specks))
    flat = mended.view(-1)
    for members in groups.members():
        tick()
        crop = ObjectCrop(groups, members)
        target = _mended_mask(crop, bold)
        change = (target - crop.mask).abs_()
        amounts = change.sum((1, 2, 3)).cpu().numpy()
        faults[crop.frames] += amounts * crop.present * crop.step**2
        for part in crop.parts(amounts > 0):
            zone, inside = part.spread(change) > 0, part.spread(target) > 0.5
            if (lumps := zone & ~inside & part.own).any():
                flat[part.places(lumps)[0]] = 0
                offers.append((*part.places(part.at_contacts(labels, lumps)), crop.frames[crop.present]))
            claims.append((*part.places(zone & inside), crop.frames[crop.present]))
    # Last, so that an object can take back what a neighbour has just given up. What none takes there stays.
    for places, ids, seen in claims + offers:
        free, frames = flat[places] == 0, places // labels[0].numel()
        claimed, granted = (some.bincount(minlength=len(labels)).cpu().numpy() for some in (frames, frames[free]))
        # If its place is taken, an object was not lost, but has another id there.
        allowed = 2 * granted > claimed
        allowed[seen] = True
        free &= _look_up(allowed, frames)
        flat[places[free]] = ids[free].to(flat.dtype)
    return mended, faults / np.maximum(areas, 1)


def _mended_mask(crop: ObjectCrop, bold: bool) -> Tensor:
    """Return the crop's mask with its holes filled, its lumps removed and its lost frames restored."""
    mask = crop.mask
    known = crop.in_image() & torch.from_numpy(crop.present).to(mask.device).view(-1, 1, 1, 1)
    inside = mask > 0.5
    jumps = _jumps((inside & known).sum((1, 2, 3)).cpu().numpy(), crop.present)
    # There can be no hole if no row leaves the object and enters it again.
    if not bold and not jumps.any() and inside.diff().sum(-1, dtype=torch.int32).max() <= 2:
        return _bridge(mask.clone(), crop.present)
    (before, after), (seen_before, seen_after) = _along_time(mask * known), _along_time(known.float())
    seen = seen_before + seen_after
    share = ((before + after) / seen).where(seen > 0, mask)
    lacking = known & ~inside & (4 * before >= seen_before) & (4 * after >= seen_after)
    holes = _enclosed(inside, lacking & (share > (0.25 if bold else 0.75)))
    lumps = torch.zeros_like(holes)
    if bold:
        holes |= _patches(lacking & (share > 0.45), _stray(inside, share > 0.5, known))
    elif jumps.any():
        stray = _stray(inside, share > 0.5, known)
        holes |= _explaining(jumps, _patches(lacking & (share > 0.5), 2 * stray))
        lumps = _explaining(-jumps, _patches(known & inside & (share < 0.25), 2 * stray))
    return _bridge(mask.masked_fill(lumps, 0).masked_fill_(holes, 1), crop.present)


def _along_time(x: Tensor) -> tuple[Tensor, Tensor]:
    """Sum the three frames before each frame, and the three after it, with half the weight for each frame further."""
    before, after = torch.zeros_like(x), torch.zeros_like(x)
    for lag in (1, 2, 3):
        before[lag:].add_(x[:-lag], alpha=0.5**lag)
        after[:-lag].add_(x[lag:], alpha=0.5**lag)
    return before, after


def _bridge(masks: Tensor, present: np.ndarray) -> Tensor:
    """Fill in the frames that lack the object, from the nearest on each side that have it."""
    at = np.flatnonzero(present)
    for t in np.flatnonzero(~present):
        first, last = at[at < t][-1], at[at > t][0]
        mix = masks[first].lerp(masks[last], (t - first) / (last - first))
        # Where the two differ, the blur puts the outline halfway between theirs.
        blurred = F.avg_pool2d(F.pad(mix, (3, 3, 3, 3), mode="replicate"), 7, 1) + 0.05
        masks[t] = mix.where((mix == 0) | (mix == 1), blurred)
    return masks


def _jumps(areas: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Return how far each frame's area is below that of the frames around it, or 0 if the difference is usual."""
    own, jumps = areas[present], np.zeros(len(areas), np.float32)
    around = ndimage.median_filter(own, 5, mode="mirror") - own
    usual = np.percentile(np.abs(np.diff(own)), 25) if len(own) > 2 else np.inf
    jumps[present] = around * (np.abs(around) > max(6 * usual, 0.02 * own.mean()))
    return jumps


def _explaining(jumps: np.ndarray, patches: Tensor) -> Tensor:
    """Keep the ``patches`` of frames whose area jumps by about as much. A limb that moves leaves the area alone."""
    explained = torch.from_numpy(jumps).to(patches.device) >= 0.7 * patches.sum((1, 2, 3))
    return patches & explained.view(-1, 1, 1, 1)


def _stray(inside: Tensor, agreed: Tensor, known: Tensor) -> int:
    """Return the usual distance between a frame's outline and the one that the other frames have ``agreed`` on."""
    outline = dilate(agreed, 3, 3) & dilate(~agreed, 3, 3) & known
    wrong, distance = inside ^ agreed, 0
    # What is wrong is worn away, until little of the outline is near it.
    while distance < inside.shape[-1] and (dilate(wrong, 7, 7) & outline).sum() > 0.4 * outline.sum():
        wrong, distance = ~dilate(~wrong, 3, 3), distance + 1
    return distance


def _patches(wrong: Tensor, width: int) -> Tensor:
    """Return the parts of ``wrong`` that are compact, and thicker than ``width``."""
    cores = ~dilate(~wrong, 2, width + 2, width + 2)
    if not cores.any():
        return cores
    parts = find_pieces((wrong & dilate(cores, 3, 2 * width + 7, 2 * width + 7)).flatten(0, 1)[:, None])
    return _look_up(parts.area > _COMPACT * (parts.stop - parts.start).max(1) ** 2, parts.numbers).view_as(wrong)


def _enclosed(inside: Tensor, lacking: Tensor) -> Tensor:
    """Return the holes that ``inside`` surrounds within a plane, and that are mostly ``lacking``."""
    parts = find_pieces(~inside.flatten(0, 1)[:, None])
    enclosed = ((parts.start > 0) & (parts.stop < parts.numbers.shape[1:]))[:, 1:].all(1)
    votes = parts.numbers.view_as(inside)[lacking].bincount(minlength=len(parts.area)).cpu().numpy()
    return _look_up(enclosed & (votes > 0.7 * parts.area), parts.numbers).view_as(inside)


def _look_up(table: np.ndarray, numbers: Tensor) -> Tensor:
    return torch.from_numpy(table).to(numbers.device).index_select(0, numbers.flatten()).view_as(numbers)
