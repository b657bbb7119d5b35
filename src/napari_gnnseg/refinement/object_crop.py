"""A box that follows one object, so that the object stands still in it and the work depends only on its size."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from napari_gnnseg.refinement.components import Groups
from napari_gnnseg.refinement.pixels import box_index, dilate

# A large box is sampled in coarser steps: about so many to a plane, but at least so many across the object.
_PLANE, _STEPS_ACROSS = 40_000, 8
# The room around the object, as a share of its size and in pixels.
_MARGIN, _LEAST_MARGIN = 0.15, 4
# An area is odd if it differs from those of the frames around it by this share.
_ODD_AREA = 0.25
# About so many pixels are worked on at a time at full resolution, to save memory.
_PART = 1 << 18


class ObjectCrop:
    """The box around the object made of the pieces ``members``, from its first frame to its last."""

    def __init__(self, groups: Groups, members: np.ndarray) -> None:
        pieces, device = groups.pieces, groups.objects.device
        self.groups, self.group = groups, int(groups.group[members[0]])
        seen, firsts = np.unique(pieces.frame[members], return_index=True)
        self.frames = np.arange(seen[0], seen[-1] + 1)
        self.present = np.isin(self.frames, seen)
        start = np.minimum.reduceat(pieces.start[members], firsts)
        stop = np.maximum.reduceat(pieces.stop[members], firsts)
        areas = np.add.reduceat(pieces.area[members], firsts)
        centre = np.add.reduceat(pieces.centre[members] * pieces.area[members, None], firsts) / areas[:, None]
        route = _route(seen, areas, start, stop, centre, pieces.numbers.shape[1:])
        self.length = float(np.median((stop - start)[:, 1:].max(1)))
        """The object's usual length, in pixels."""
        margin = np.maximum(np.round(_MARGIN * np.median(stop - start, 0)), _LEAST_MARGIN).astype(int)
        margin[0] = min(margin[0] // 2, pieces.numbers.shape[1] - 1)
        low, high = (start - route[self.present]).min(0) - margin, (stop - route[self.present]).max(0) + margin
        chord = areas.sum() / pieces.runs[members].sum()
        self.step = max(min(int(chord / _STEPS_ACROSS), round(math.sqrt((high - low)[1:].prod() / _PLANE))), 1)
        steps = np.array([1, self.step, self.step])
        self.extent = (steps * -((low - high) // steps)).tolist()
        """(Z, Y, X), in pixels."""
        self.corners = torch.from_numpy(np.column_stack([self.frames, low + route])).to(device)
        """(T, 4): where the box starts in each frame, which may be outside the image."""
        self.ids = torch.from_numpy(self._ids(members)).to(device).view(-1, 1, 1, 1)
        self._count = _PART // math.prod(self.extent) + 1
        self._only_part = Part(self, slice(None)) if self._count >= len(self.frames) else None
        self.mask = self.gather(lambda part: part.own)
        """(T, Z, Y, X): the object's share of each step."""

    def _ids(self, members: np.ndarray) -> np.ndarray:
        """Return the object's id in each frame, or 0 if it is missing there and another object has taken its id."""
        pieces = self.groups.pieces
        order = members[np.lexsort((-pieces.area[members], pieces.frame[members]))]
        seen, largest = np.unique(pieces.frame[order], return_index=True)
        ids = pieces.id[order[largest]]
        before, after = ids[np.searchsorted(seen, self.frames, "right") - 1], ids[np.searchsorted(seen, self.frames)]
        for index in np.flatnonzero(before != after):
            before[index] *= before[index] not in pieces.id[pieces.frame == self.frames[index]]
        return before

    def parts(self, wanted: np.ndarray | None = None) -> Iterator["Part"]:
        """Yield the crop at full resolution, a few frames at a time. Parts with no ``wanted`` frame are left out."""
        for first in range(0, len(self.frames), self._count):
            frames = slice(first, first + self._count)
            if wanted is None or wanted[frames].any():
                yield self._only_part or Part(self, frames)

    def gather(self, values: Callable[["Part"], Tensor]) -> Tensor:
        """Average the ``values`` (T, ..., Y, X) of every part over each step."""
        found = (values(part).float() for part in self.parts())
        if self.step > 1:
            found = (F.avg_pool2d(x.flatten(1, -3), self.step).unflatten(1, x.shape[1:-2]) for x in found)
        return torch.cat(list(found))

    def in_image(self, frames: slice = slice(None), step: int | None = None) -> Tensor:
        """Return the mask (T, Z, Y, X) of the steps that are inside the image."""
        corners, shape, step = self.corners[frames], self.groups.pieces.numbers.shape, step or self.step
        inside = []
        for axis, stride in enumerate((1, step, step), 1):
            places = corners[:, axis, None] + torch.arange(0, self.extent[axis - 1], stride, device=corners.device)
            inside.append((places > -stride) & (places < shape[axis]))
        z, y, x = inside
        return z[:, :, None, None] & y[:, None, :, None] & x[:, None, None]


class Part:
    """Some ``frames`` of a crop, at full resolution."""

    def __init__(self, crop: ObjectCrop, frames: slice) -> None:
        self.frames, self.ids, self.in_image = frames, crop.ids[frames], crop.in_image(frames, 1)
        self.index = box_index(crop.groups.pieces.numbers.shape, crop.corners[frames], crop.extent)
        """(T, Z, Y, X): the flat index of each pixel in the window."""
        pieces = self.cut(crop.groups.pieces.numbers)
        self.own = crop.groups.objects.index_select(0, pieces.flatten()).view_as(pieces) == crop.group

    def cut(self, window: Tensor) -> Tensor:
        """Return these pixels of ``window`` (T, Z, Y, X, ...)."""
        return window.flatten(0, 3).index_select(0, self.index.flatten()).unflatten(0, self.index.shape)

    def spread(self, maps: Tensor) -> Tensor:
        """Enlarge these frames of the crop's ``maps`` (T, Z, Y, X) to full resolution."""
        return F.interpolate(maps[self.frames], self.index.shape[2:], mode="bilinear")

    def places(self, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the flat index of each pixel of ``mask`` that is inside the image, and the object's id there."""
        at = (mask & self.in_image).flatten().nonzero()[:, 0]
        return self.index.flatten()[at], self.ids.flatten()[at // mask[0].numel()]

    def at_contacts(self, labels: Tensor, lost: Tensor) -> Tensor:
        """Return the ``lost`` pixels that are nearer to another id than to the background, and would leave a crack."""
        ids = self.cut(labels)
        ground = ids == 0
        others = ~ground & ~self.own & (ids != self.ids)
        for _ in range(max(lost.shape[2:]) if others.any() else 0):
            if not (lost & ~others & ~ground).any():
                break
            ground = dilate(ground, 3, 3) & ~others
            others = dilate(others, 3, 3) & ~ground
        return lost & others


def _route(
    seen: np.ndarray, areas: np.ndarray, start: np.ndarray, stop: np.ndarray, centre: np.ndarray, shape: Sequence[int]
) -> np.ndarray:
    """Return an object's displacement (T, 3), from its area, box and centre in the frames where it is ``seen``."""
    # A mask that has lost or gained much would fit the others in the wrong place.
    usual_area = ndimage.median_filter(areas, 5, mode="mirror")
    whole = np.abs(areas - usual_area) <= _ODD_AREA * usual_area
    whole |= whole.sum() < 2
    moves = np.diff(centre[whole], axis=0)
    # Where the image's border cuts an object off, only its other side shows how it moves.
    for cut, other_side in ((stop[whole] == shape, start[whole]), (start[whole] == 0, stop[whole])):
        moves = np.where(cut[1:] & cut[:-1], np.diff(other_side, axis=0), moves)
    speeds = moves.round() / np.diff(seen[whole])[:, None]
    steps = speeds[np.searchsorted(seen[whole][1:-1], np.arange(seen[0], seen[-1]), "right")]
    return np.vstack([np.zeros(3), steps]).cumsum(0).round().astype(int)
