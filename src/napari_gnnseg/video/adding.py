"""Outlining the object under a stroke in a movie, and following it through its shot.

The first outline is carried by optical flow into every frame in which the object looks the same, so it cannot drift.
Elsewhere SAM's tracker draws a new one. A mask is a float image here, which is above one half on the object.
"""

import hashlib
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from napari_gnnseg.core.boxes import Box
from napari_gnnseg.core.flow import warp_by_flow
from napari_gnnseg.models.prompted_sam import OUTLINE_SIDE, TRACK_SIDE, Tracker, outlines
from napari_gnnseg.segmentation.corrections.pieces import Piece
from napari_gnnseg.segmentation.saving.jpeg import Jpeg
from napari_gnnseg.segmentation.scale import resize
from napari_gnnseg.video.frame_record import Packed

_POINTS = 5
# The worth of a mask that is e times as large. It was chosen on objects of the training sequences.
_LARGER = 0.2
# A window is so many standard deviations of its object wide, which is about twice the object, and has a least side.
_WIDTH, _LEAST_SIDE = 7, 64
# An object looks the same if this share of it changes by less than that share of its window's contrast.
_SAME, _TOLERANCE = 0.9, 0.5
# An outline of the tracker's serves for so many frames at most.
_LIFETIME = 4


class _Window(NamedTuple):
    """A part of a picture, which may reach beyond it. Both pairs are (x, y)."""

    centre: np.ndarray
    size: np.ndarray

    @staticmethod
    def around(mask: np.ndarray) -> "_Window":
        places = np.argwhere(mask >= mask.max() / 2)[:, ::-1]
        spread = np.maximum(places.std(0), places.std(0).max() / 1.5)
        return _Window(places.mean(0), np.maximum(np.minimum(_WIDTH * spread, 1.2 * max(mask.shape)), _LEAST_SIDE))

    def towards(self, other: "_Window") -> "_Window":
        """Return a window that holds ``other``. It shrinks slowly, since what is hidden of an object may come back."""
        size = np.maximum(other.size, 0.98 * self.size)
        slack = (size - other.size) / 2
        return _Window(self.centre.clip(other.centre - slack, other.centre + slack), size)

    def matrix(self, side: int) -> np.ndarray:
        """Return the affine map from the picture to a square crop of this ``side``."""
        return np.column_stack([np.diag(side / self.size), (side - 1) / 2 - self.centre * side / self.size])

    def crop(self, picture: np.ndarray, side: int = TRACK_SIDE) -> np.ndarray:
        return cv2.warpAffine(picture, self.matrix(side), (side, side))

    def put_back(self, mask: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        return cv2.warpAffine(mask, self.matrix(len(mask)), shape[::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


class _View(NamedTuple):
    """An object's window in one frame."""

    crop: np.ndarray
    mask: np.ndarray

    def carried_to(self, crop: np.ndarray) -> np.ndarray | None:
        """Return the object's mask in another ``crop``, or None if it looks different there."""
        flow = _flow(crop, self.crop, cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).transpose(2, 0, 1)[::-1]
        mask = warp_by_flow(self.mask, flow)
        change = cv2.blur(cv2.absdiff(crop, warp_by_flow(self.crop, flow)), (5, 5)).max(2)
        alike = mask[change < _TOLERANCE * cv2.meanStdDev(self.crop)[1].mean()].sum()
        # The flow can hide a change by squeezing the object, which a zoom does only a little.
        return mask if alike > _SAME * max(mask.sum(), _SAME * self.mask.sum()) else None


@dataclass(frozen=True)
class MovieFinder:
    """The `ObjectFinder` of a movie whose frames have this ``shape``, given small ``pictures`` of them.

    It remembers what it has found, because every change of the detail makes the corrections again.
    """

    pictures: Sequence[Jpeg]
    shots: Sequence[range]
    shape: Sequence[int]
    _outlined: dict[Hashable, Piece] = field(default_factory=dict)
    _followed: dict[Hashable, list[tuple[int, Box, Packed]]] = field(default_factory=dict)

    def outline(self, t: int, line: np.ndarray) -> Piece:
        if (key := (t, line.tobytes())) not in self._outlined:
            self._outlined[key] = self._outline(t, line)
        return self._outlined[key]

    def follow(self, piece: Piece, t: int, way: int, *, is_whole: bool) -> Iterator[tuple[int, Piece]]:
        key = (t, way, is_whole, hashlib.sha256(piece.places.tobytes()).digest())
        if key in self._followed:
            yield from ((frame, Piece(box, mask())) for frame, box, mask in self._followed[key])
            return
        packed = []
        for frame, found in self._follow(piece, t, way, is_whole=is_whole):
            packed.append((frame, found.box, Packed(found.mask)))
            yield frame, found
        self._followed[key] = packed

    def _outline(self, t: int, line: np.ndarray) -> Piece:
        picture = self.pictures[t]()
        small = picture.shape[:2]
        along = np.unique(np.linspace(0, len(line) - 1, _POINTS).astype(int))
        points = ((line[along] + 0.5) * small / self.shape - 0.5)[:, ::-1]
        # The largest object that the stroke may mean gives the scale for a closer look. The first look is too coarse.
        masks = _outlines(picture, _Window(np.subtract(small[::-1], 1) / 2, np.array(small[::-1])), points)
        closer = _outlines(picture, _Window.around(max(masks, key=np.sum)), points)
        closest = _outlines(picture, _Window.around(max(closer, key=np.sum)), points)
        return self._enlarged(max(closer + closest, key=_merit))

    def _follow(self, piece: Piece, t: int, way: int, *, is_whole: bool) -> Iterator[tuple[int, Piece]]:
        shot = next(shot for shot in self.shots if t in shot)
        frames = range(t + way, shot.stop if way > 0 else shot.start - 1, way)
        picture = self.pictures[t]()
        drawn = piece.seen_in(np.s_[0 : self.shape[0], 0 : self.shape[1]])
        mask = resize(drawn.astype(np.float32), picture.shape[:2])
        window = _Window.around(mask)
        first = recent = _View(window.crop(picture), window.crop(mask))
        tracker, found, age = Tracker(first.crop, first.mask > 0.5), first.mask, 0
        for frame in frames:
            before, picture, age = picture, self.pictures[frame](), age + 1
            # The flow on an object that is mostly hidden is that of what hides it.
            inside = (mask > 0.5) & (found.sum() > first.mask.sum() / 2)
            window = window._replace(centre=window.centre + _shift(before, picture, inside))
            crop = window.crop(picture)
            carried = first.carried_to(crop) if is_whole else None
            if carried is None and age < _LIFETIME:
                carried = recent.carried_to(crop) if mask.max() > 0.5 else 0 * found
            if carried is None:
                # Beyond the picture a crop is black, and there is nothing to look for.
                recent, age = _View(crop, tracker(crop) if crop.any() else 0 * found), 0
            found = recent.mask if carried is None else carried
            mask = window.put_back(found, picture.shape[:2])
            if mask.max() > 0.5:
                window = window.towards(_Window.around(mask))
            yield frame, self._enlarged(mask)

    def _enlarged(self, mask: np.ndarray) -> Piece:
        inside = resize(mask, self.shape) > 0.5
        left, top, width, height = cv2.boundingRect(inside.view(np.uint8))
        box = np.s_[top : top + height, left : left + width]
        return Piece(box, inside[box].copy())


def _outlines(picture: np.ndarray, window: _Window, points: np.ndarray) -> list[np.ndarray]:
    """Return SAM's masks of the objects at the ``points``, as it sees them in ``window``."""
    in_crop = cv2.transform(points[None], window.matrix(OUTLINE_SIDE))[0]
    return [window.put_back(mask, picture.shape[:2]) for mask in outlines(window.crop(picture, OUTLINE_SIDE), in_crop)]


def _merit(mask: np.ndarray) -> float:
    """Prefer a large mask, unless SAM is unsure of it. Its own estimate of the IoU would prefer parts of objects."""
    sure, likely, possible = (np.count_nonzero(mask > level) + 1 for level in (0.73, 0.5, 0.27))
    return sure / possible + _LARGER * math.log(likely)


def _flow(source: np.ndarray, target: np.ndarray, preset: int) -> np.ndarray:
    """Return the flow (Y, X, 2), with x first, from one RGB picture to another."""
    return cv2.DISOpticalFlow_create(preset).calc(
        *(cv2.cvtColor(x, cv2.COLOR_RGB2GRAY) for x in (source, target)), None
    )


def _shift(before: np.ndarray, after: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Return how far the pixels ``inside`` move from one picture to the next, or the scene if there are none."""
    square = [TRACK_SIDE] * 2
    flow = _flow(resize(before, square), resize(after, square), cv2.DISOPTICAL_FLOW_PRESET_FAST)
    own = resize(inside.astype(np.float32), square) > 0
    return np.median(flow[own if own.any() else ~own], axis=0) * inside.shape[::-1] / square
