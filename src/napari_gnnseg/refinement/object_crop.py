"""A box that follows one object, so that the object stands still in it and the work depends only on its size."""

import math
from collections.abc import Iterable

import cv2
import numpy as np
from scipy import ndimage
from scipy.interpolate import make_interp_spline

from napari_gnnseg.core.boxes import Box
from napari_gnnseg.refinement.components import Groups
from napari_gnnseg.refinement.trajectory import estimate_trajectory
from napari_gnnseg.segmentation.scale import resize

# A large box is sampled in coarser steps: about so many to a plane, but at least so many across the object.
_PLANE, _STEPS_ACROSS = 40_000, 8
_MARGIN, _LEAST_MARGIN = 0.15, 4
_ODD_AREA = 0.25


class ObjectCrop:
    """The box around the object made of the pieces ``members``, from its first frame to its last."""

    def __init__(self, groups: Groups, members: np.ndarray) -> None:
        pieces = groups.pieces
        self._groups, self._members = groups, members
        self.frames = range(pieces.frame[members[0]], pieces.frame[members[-1]] + 1)
        self._space = pieces.numbers.shape[1:]
        seen, firsts = np.unique(pieces.frame[members], return_index=True)
        self.present = np.isin(self.frames, seen)
        start = np.minimum.reduceat(pieces.start[members], firsts)
        stop = np.maximum.reduceat(pieces.stop[members], firsts)
        # A mask that has lost or gained much would fit the others in the wrong place.
        areas = np.add.reduceat(pieces.area[members], firsts)
        usual = ndimage.median_filter(areas, 5, mode="mirror")
        whole = np.abs(areas - usual) <= _ODD_AREA * usual
        whole |= whole.sum() < 2
        own = groups.group[members[0]]
        known, chord = estimate_trajectory(pieces.numbers, groups.group, own, seen[whole], start[whole], stop[whole])
        route = np.round(make_interp_spline(seen[whole], known, k=min(len(known) - 1, 1))(self.frames)).astype(int)
        path = route[self.present]
        self.length = float(np.median((stop - start)[:, 1:].max(1)))
        """The object's usual length, in pixels."""
        margin = np.maximum(np.round(_MARGIN * np.median(stop - start, 0)), _LEAST_MARGIN).astype(int)
        margin[0] = min(margin[0] // 2, self._space[0] - 1)
        low, high = (start - path).min(0) - margin, (stop - path).max(0) + margin
        self.step = max(min(int(chord / _STEPS_ACROSS), round(math.sqrt((high - low)[1:].prod() / _PLANE))), 1)
        steps = np.array([1, self.step, self.step])
        self.shape = tuple((-((low - high) // steps)).tolist())
        """(Z, Y, X), in steps."""
        self._extent = tuple((steps * self.shape).tolist())
        self.corners = corners = low + route
        """(T, 3): where the box starts in each frame, which may be outside the image."""
        starts, stops = (np.clip(x, 0, self._space) for x in (corners, corners + self._extent))
        self.boxes = list(zip(_boxes(starts, stops), _boxes(starts - corners, stops - corners), strict=True))
        """Per frame, the part of the box that is in the image: in the image's coordinates, and in its own."""
        self.mask = self.gather(map(self.own, range(len(self.frames))))

    def view(self, window: np.ndarray, index: int) -> np.ndarray:
        """Return a view of the part of ``window`` that is inside the box in the crop's frame ``index``."""
        return window[self.frames[index]][self.boxes[index][0]]

    def own(self, index: int) -> np.ndarray:
        """Return the object's pixels in that `view`."""
        group = self._groups.group
        return group[self.view(self._groups.pieces.numbers, index)] == group[self._members[0]]

    def passers(self, index: int) -> np.ndarray:
        """Return the pixels in that `view` of separate objects that have touched this one at some time."""
        pieces, here = self._groups.pieces, self._pieces_at(index)
        minor = here[pieces.area[here] < pieces.area[here].max(initial=0)]
        return np.isin(self.view(pieces.numbers, index), minor[self._groups.passing[minor]])

    def at_contacts(self, labels: np.ndarray, index: int) -> np.ndarray:
        """Return the object's pixels that are nearer to another id than to the background, and would leave a crack."""
        near = self.own(index)
        for ids, mine in zip(self.view(labels, index), near, strict=True):
            others = (ids > 0) & ~np.isin(ids, ids[mine])
            mine &= others.any() and np.less(
                *(cv2.distanceTransform((~x).view(np.uint8), cv2.DIST_L1, 3) for x in (others, ids == 0))
            )
        return near

    def id_at(self, index: int) -> int:
        """Return the object's id in a frame, or 0 if it is missing there and another object has taken its id."""
        pieces, seen = self._groups.pieces, np.flatnonzero(self.present)
        nearest = [self._pieces_at(at) for at in (seen[seen <= index][-1], seen[seen >= index][0])]
        before, after = (int(pieces.id[some[pieces.area[some].argmax()]]) for some in nearest)
        return before if before == after or before not in pieces.id[pieces.frame == self.frames[index]] else 0

    def _pieces_at(self, index: int) -> np.ndarray:
        return self._members[self._groups.pieces.frame[self._members] == self.frames[index]]

    def gather(self, crops: Iterable[np.ndarray]) -> np.ndarray:
        """Stack ``crops`` as float32 (T, Z, Y, X, ...) at the crop's `shape`, repeating the image's border."""
        frames = []
        for crop, (_, here) in zip(crops, self.boxes, strict=True):
            if crop.shape[:3] != self._extent:
                padding = [(span.start, size - span.stop) for span, size in zip(here, self._extent, strict=True)]
                crop = np.pad(crop, padding + [(0, 0)] * (crop.ndim - 3), mode="edge")
            frames.append(resize(crop.astype(np.float32), self.shape))
        return np.stack(frames)

    def in_image(self) -> np.ndarray:
        """Return the mask (T, Z, Y, X) of the part of the box that is inside the image."""
        inside = np.zeros((len(self.frames), *self.shape), bool)
        for frame, (_, (z, *plane)) in zip(inside, self.boxes, strict=True):
            frame[z, *(slice(span.start // self.step, math.ceil(span.stop / self.step)) for span in plane)] = True
        return inside

    def spread(self, frame: np.ndarray, index: int) -> np.ndarray:
        """Undo `gather` for the crop's frame ``index``."""
        return resize(np.asarray(frame, np.float32), self._extent)[self.boxes[index][1]]


def _boxes(starts: np.ndarray, stops: np.ndarray) -> list[Box]:
    return [tuple(map(slice, start, stop)) for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]
