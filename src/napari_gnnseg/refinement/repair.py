"""Mending gross faults from the masks alone: specks, lost frames, holes and lumps.

Limbs move and things pass in front, so a frame that differs from those around it need not be wrong. Only plain
faults are mended at first. If nearly every frame has some, the masks have earned less trust, and are mended boldly.
"""

from collections.abc import Callable

import cv2
import numpy as np
from scipy import ndimage

from napari_gnnseg.refinement.components import find_groups
from napari_gnnseg.refinement.object_crop import ObjectCrop

# The votes of the frames from 3 before to 3 after a frame, for one side.
_LATER = np.array([0, 0, 0, 0, 1, 0.5, 0.25], np.float32)
# The share of the masks' area that plain faults must take up in three frames of four.
_DAMAGED = 0.005
# A patch's area over the square of its length. A pole in front of the object, or a sliver along its edge, has less.
_COMPACT = 0.3


def repair(labels: np.ndarray, tick: Callable[[], None]) -> np.ndarray:
    """Return a mended copy of ``labels``. ``tick`` is called for each object."""
    mended, faults = _mend(labels, tick, bold=False)
    if np.percentile(faults, 25) <= _DAMAGED:
        return mended
    # Twice, because holes also mislead the search for each object's path.
    return _mend(_mend(labels, tick, bold=True)[0], tick, bold=True)[0]


def _mend(labels: np.ndarray, tick: Callable[[], None], *, bold: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the mended labels, and the area of each frame's faults as a share of its objects' area."""
    groups = find_groups(labels)
    pieces, mended, claims, offers = groups.pieces, labels.copy(), [], []
    specks = groups.speck if bold else groups.speck & ~groups.beside_their_object()
    for t in np.unique(pieces.frame[specks]):
        mended[t][specks[pieces.numbers[t]]] = 0
    faults, areas = (np.bincount(pieces.frame, pieces.area * some, len(labels)) for some in (specks, ~specks))
    for members in groups.members():
        tick()
        crop = ObjectCrop(groups, members)
        target = _mended_mask(crop, bold)
        overruled = target != crop.mask
        faults[crop.frames] += np.abs(target - crop.mask).sum((1, 2, 3)) * crop.present * crop.step**2
        for index in np.flatnonzero(overruled.any((1, 2, 3))).tolist():
            zone, inside = crop.spread(overruled[index], index) > 0, crop.spread(target[index], index) > 0.5
            region = crop.view(mended, index)
            if (lumps := zone & ~inside & crop.own(index) & ~crop.passers(index)).any():
                region[lumps] = 0
                offers.append((region, lumps & crop.at_contacts(labels, index), crop.id_at(index), True))
            claims.append((region, zone & inside, crop.id_at(index), crop.present[index]))
    # Last, so that an object can take back what a neighbour has just given up. What none takes there stays.
    for region, claimed, label, present in claims + offers:
        free = claimed & (region == 0)
        # If its place is taken, an object was not lost, but has another id there.
        if present or 2 * np.count_nonzero(free) > np.count_nonzero(claimed):
            region[free] = label
    return mended, faults / np.maximum(areas, 1)


def _mended_mask(crop: ObjectCrop, bold: bool) -> np.ndarray:
    """Return the crop's mask with its holes filled, its lumps removed and its lost frames restored."""
    mask, known = crop.mask, crop.in_image()
    known[~crop.present] = False
    (before, seen_before), (after, seen_after) = (
        [_along_time(x, taps) for x in (mask * known, known.astype(np.float32))] for taps in (_LATER[::-1], _LATER)
    )
    seen = seen_before + seen_after
    share = np.divide(before + after, seen, out=mask.copy(), where=seen > 1e-3)
    inside = mask > 0.5
    lacking = known & ~inside & (4 * before >= seen_before) & (4 * after >= seen_after)
    holes = _enclosed(inside, lacking & (share > (0.25 if bold else 0.75)))
    lumps = np.zeros_like(holes)
    if bold:
        holes |= _patches(lacking & (share > 0.45), _stray(inside, share > 0.5, known))
    else:
        dip, bump = _jumps(np.count_nonzero(inside & known, axis=(1, 2, 3)), crop.present)
        if dip.any() or bump.any():
            stray = _stray(inside, share > 0.5, known)
            holes |= _explaining(dip, _patches(lacking & (share > 0.5), 2 * stray))
            lumps = _explaining(bump, _patches(known & inside & (share < 0.25), 2 * stray))
    target = np.where(holes, 1, np.where(lumps, 0, mask))
    if crop.step > 1:  # A step on a patch's rim is only partly wrong.
        for patches, choose in ((holes, np.maximum), (lumps, np.minimum)):
            choose(target, share, out=target, where=ndimage.maximum_filter(patches, (1, 1, 3, 3)) & ~patches)
    return _bridge(target, crop.present)


def _bridge(masks: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Fill in the frames that lack the object, from the nearest on each side that have it."""
    at = np.flatnonzero(present)
    for t in np.flatnonzero(~present):
        first, last = at[at < t][-1], at[at > t][0]
        mix = (masks[first] * (last - t) + masks[last] * (t - first)) / (last - first)
        # Where the two differ, the blur puts the outline halfway between theirs.
        blurred = ndimage.gaussian_filter(mix, (0, 2, 2)) + 0.05
        masks[t] = np.where((mix == 0) | (mix == 1), mix, blurred)
    return masks


def _jumps(areas: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Return how far each frame's area is below, and above, that of the frames around it, where that is unusual."""
    own = areas[present]
    around = ndimage.median_filter(own, 5, mode="mirror") - own
    usual = np.percentile(np.abs(np.diff(own)), 25) if len(own) > 2 else np.inf
    unusual = np.abs(around) > max(6 * usual, 0.02 * own.mean())
    jumps = np.zeros((2, len(areas)))
    jumps[:, present] = np.maximum([around, -around], 0) * unusual
    return jumps


def _explaining(jumps: np.ndarray, patches: np.ndarray) -> np.ndarray:
    """Keep the ``patches`` of frames whose area jumps by about as much. A limb that moves leaves the area alone."""
    patches[jumps < 0.7 * patches.sum((1, 2, 3))] = False
    return patches


def _along_time(x: np.ndarray, taps: np.ndarray) -> np.ndarray:
    return cv2.filter2D(x.reshape(len(x), -1), -1, taps[:, None], borderType=cv2.BORDER_CONSTANT).reshape(x.shape)


def _stray(inside: np.ndarray, agreed: np.ndarray, known: np.ndarray) -> float:
    """Return the usual distance between a frame's outline and the one that the other frames have ``agreed`` on."""
    own, other = _sheet(inside), _sheet(agreed)
    outline = (cv2.morphologyEx(other, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) & _sheet(known)).view(bool)
    depth = cv2.dilate(cv2.distanceTransform(own ^ other, cv2.DIST_C, 3), np.ones((7, 7), np.uint8))
    return float(np.percentile(depth[outline], 60)) if outline.any() else 0.0


def _patches(wrong: np.ndarray, width: float) -> np.ndarray:
    """Return the parts of ``wrong`` that are compact, and thicker than ``width``."""
    side = int(width) + 2
    cores = ndimage.minimum_filter(wrong, (1, min(wrong.shape[1], 2), side, side))
    if not cores.any():
        return cores
    thick = wrong & ndimage.maximum_filter(cores, (1, 3, 2 * side + 3, 2 * side + 3))
    _, parts, table, _ = cv2.connectedComponentsWithStats(_sheet(thick), connectivity=4)
    length = table[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(1).astype(float)
    return thick & (table[:, cv2.CC_STAT_AREA] > _COMPACT * length**2)[_planes(parts, wrong.shape)]


def _enclosed(inside: np.ndarray, lacking: np.ndarray) -> np.ndarray:
    """Return the holes that ``inside`` surrounds within a plane, and that are mostly ``lacking``."""
    count, parts = cv2.connectedComponents(1 - _sheet(inside), connectivity=4)
    if count <= 2:
        return np.zeros_like(inside)
    outside, parts = parts[0, 0], _planes(parts, inside.shape)
    holes = (parts != outside) & ~inside
    numbers = parts[holes]
    holes[holes] = (np.bincount(numbers, lacking[holes]) > 0.7 * np.bincount(numbers))[numbers]
    return holes


def _sheet(masks: np.ndarray) -> np.ndarray:
    """Lay all planes out as one image for OpenCV, each with an empty border."""
    *rest, rows, columns = masks.shape
    sheet = np.zeros((*rest, rows + 2, columns + 2), np.uint8)
    sheet[..., 1:-1, 1:-1] = masks
    return sheet.reshape(-1, columns + 2)


def _planes(sheet: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Undo `_sheet`."""
    return sheet.reshape(*shape[:2], shape[2] + 2, shape[3] + 2)[..., 1:-1, 1:-1]
