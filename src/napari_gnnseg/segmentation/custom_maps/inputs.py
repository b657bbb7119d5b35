"""Check the maps and superpixels that a caller brings."""

import logging
import math
from typing import Any, NamedTuple

import numpy as np

from napari_gnnseg.core.arrays import check_ids, numbers
from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.options import MAX_TOTAL
from napari_gnnseg.io.arrays import array_like
from napari_gnnseg.segmentation.custom_maps.long_range import LongRange
from napari_gnnseg.segmentation.custom_maps.offsets import (
    Offset,
    check_offsets,
    in_frame,
    nearest_maps,
    nearest_offsets,
)
from napari_gnnseg.segmentation.custom_maps.polarity import are_opposed, is_inverted
from napari_gnnseg.segmentation.custom_maps.scoring import cuts_of_affinities, cuts_of_boundaries

log = logging.getLogger("napari_gnnseg.api")
_SAMPLED_PLANES, _SAMPLED_SIDE = 5, 768


class AffinityMap(NamedTuple):
    """The affinities between each pixel and the one at ``offset`` from it, along the axes of a frame."""

    offset: Offset
    frames: list[np.ndarray]


class CustomMaps:
    """The caller's boundaries, affinities or superpixels, checked and split into frames.

    Each array has the shape and axes of the labels. Affinities have one more axis in front, with one map for
    each of the ``offsets``.
    """

    def __init__(self, layout: Layout, boundaries: Any, affinities: Any, superpixels: Any, *, offsets: Any) -> None:
        if offsets is not None and affinities is None:
            raise ValueError("offsets is given without affinities. Pass the maps that they belong to.")
        if boundaries is not None and affinities is not None:
            raise ValueError("boundaries and affinities are both given. Pass one of them.")
        self.has_map, self.has_superpixels = boundaries is not None or affinities is not None, superpixels is not None
        self.has_any = self.has_map or self.has_superpixels
        self._boundaries = self._superpixels = None
        self.offsets: list[Offset] | None = None
        """The checked offsets, if the caller gave any."""
        self._near: list[AffinityMap] = []
        self._far: list[AffinityMap] = []
        if boundaries is not None:
            stack = _read(boundaries, "boundaries", layout.shape)
            self._boundaries = layout.frames_of(stack)
        if affinities is not None:
            stack = self._take_affinities(affinities, offsets, layout)
        if self.has_map:
            self._full_scale = _full_scale(stack)
            self._check_polarity()
        if superpixels is not None:
            self._superpixels = layout.frames_of(read_ids(superpixels, "superpixels", layout.shape))

    def _take_affinities(self, affinities: Any, offsets: Any, layout: Layout) -> np.ndarray:
        """Sort the maps into one for the direct neighbours along each axis, and the others. Return all of them."""
        array, nearest = array_like(affinities, "affinities"), nearest_offsets(layout)
        count = array.shape[0] if tuple(array.shape[1:]) == layout.shape else None
        if offsets is not None and count is not None:
            self.offsets = check_offsets(offsets, layout, count)
        elif count is not None and count > len(nearest):
            log.warning(
                f"affinities has {count} maps, and only the first {len(nearest)} are used, as direct neighbours. "
                "Pass offsets= (or --offsets) to use all of them, which closes holes in the boundaries."
            )
        steps = in_frame(self.offsets or nearest, layout)
        near = nearest_maps(steps, layout.space)
        stack = _read(array, "affinities", layout.shape, channels=len(steps))
        maps = [AffinityMap(step, layout.frames_of(values)) for step, values in zip(steps, stack, strict=True)]
        self._near = [maps[k] for k in near]
        self._far = [one for k, one in enumerate(maps) if k not in near and any(one.offset)]
        return stack

    @property
    def has_long_range(self) -> bool:
        """Whether any map compares more than direct neighbours."""
        return bool(self._far)

    @property
    def arrays(self) -> list[np.ndarray]:
        """Every frame of everything that the caller gave."""
        maps = (self._boundaries, *(one.frames for one in self._near + self._far), self._superpixels)
        return [frame for frames in maps for frame in frames or ()]

    def cut(self, index: int) -> np.ndarray | None:
        """Return the cut probabilities (ndim, *space) of a frame, or None if there is no map."""
        if self._boundaries is not None:
            return cuts_of_boundaries(self._probabilities(self._boundaries[index], "boundaries", unknown=1))
        if self._near:
            maps = [self._probabilities(one.frames[index], "affinities", unknown=0) for one in self._near]
            return cuts_of_affinities(maps, [sum(one.offset) for one in self._near])
        return None

    def long_range(self, index: int) -> LongRange | None:
        """Return the long-range maps of a frame, or None if there are none."""
        if not self._far:
            return None
        cuts = np.empty((len(self._far), *self._far[0].frames[index].shape), np.uint8)
        for cut, one in zip(cuts, self._far, strict=True):
            cut[...] = 255.5 - 255 * self._probabilities(one.frames[index], "affinities", unknown=0)
        return LongRange(np.array([one.offset for one in self._far]), cuts)

    def superpixels(self, index: int) -> np.ndarray | None:
        """Return the superpixels of a frame, or None if the caller gave none."""
        return None if self._superpixels is None else self._superpixels[index]

    def _probabilities(self, values: np.ndarray, name: str, *, unknown: float) -> np.ndarray:
        """Scale a map to the range from 0 to 1. NaN is replaced by ``unknown`` first."""
        values = np.divide(values, self._full_scale, dtype=np.float32)
        values[np.isnan(values)] = unknown
        if not -1e-3 <= values.min() <= values.max() <= 1 + 1e-3:
            raise ValueError(
                f"{name} has values from {values.min():g} to {values.max():g}. Pass probabilities from 0 to 1."
            )
        return values.clip(0, 1, out=values)

    def _check_polarity(self) -> None:
        """Refuse a map that is the wrong way round, judging by a few of its planes."""
        if self._boundaries is not None:
            planes = self._probabilities(_sample_planes(self._boundaries), "boundaries", unknown=0)
            if is_inverted(planes[:, None]):
                raise ValueError(
                    "boundaries looks inverted: it is high inside the objects and low between them. "
                    "It must be high on the boundaries. Pass 1 - boundaries, or 255 - boundaries for 8 bits."
                )
        if self._near:
            near = self._sampled(self._near[-2:])
            if is_inverted(1 - near):
                raise ValueError(
                    "affinities looks inverted: it has 1 for a boundary, as elf's mutex watershed takes it. "
                    "It must have 1 within an object. Pass 1 - affinities, or 255 - affinities for 8 bits."
                )
            if self._far and are_opposed(near.mean(1), self._sampled(self._far).mean(1)):
                raise ValueError(
                    "affinities has long-range maps that look inverted: they are high where the short-range maps are "
                    "low. All must have 1 within an object. Pass 1 - map for each long-range map."
                )

    def _sampled(self, maps: list[AffinityMap]) -> np.ndarray:
        """Return the probabilities (N, maps, Y, X) in a few planes."""
        planes = np.stack([_sample_planes(one.frames) for one in maps], axis=1)
        return self._probabilities(planes, "affinities", unknown=1)


def _sample_planes(frames: list[np.ndarray]) -> np.ndarray:
    """Return the middles (N, Y, X) of a few planes, evenly spread over these images or volumes."""
    planes = [plane for frame in frames for plane in (frame if frame.ndim == 3 else [frame])]
    chosen = planes[:: math.ceil(len(planes) / _SAMPLED_PLANES)]
    top, left = (max(side - _SAMPLED_SIDE, 0) // 2 for side in planes[0].shape)
    return np.stack([plane[top : top + _SAMPLED_SIDE, left : left + _SAMPLED_SIDE] for plane in chosen])


def read_ids(given: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Read the argument ``name`` as a label image of ``shape``."""
    return check_ids(_read(given, name, shape), name)


def read_labels(given: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Read the argument ``name`` as uint32 labels of ``shape``."""
    if (largest := int((labels := read_ids(given, name, shape)).max())) >= 1 << 32:
        raise ValueError(f"{name} has the id {largest}. Pass ids that fit in 32 bits.")
    return labels.astype(np.uint32, copy=False)


def _read(given: Any, name: str, shape: tuple[int, ...], channels: int = 0) -> np.ndarray:
    """Read the argument ``name`` whole, and check its shape. With ``channels``, keep that many along a first axis."""
    array = array_like(given, name)
    found = tuple(array.shape)
    if (found[1:] != shape or found[0] < channels) if channels else found != shape:
        wanted = (channels, *shape) if channels else shape
        raise ValueError(f"{name} has shape {found}. Pass an array of shape {wanted}, the image's without C.")
    if (pixels := math.prod(shape)) > MAX_TOTAL:
        raise ValueError(
            f"{name} has {pixels:,} pixels, and is read whole, so the limit is {MAX_TOTAL:,}. Pass a part."
        )
    return numbers(array[:channels] if channels else array, name)


def _full_scale(values: np.ndarray) -> int:
    """Return the value that means a probability of 1. Integers have 8 bits, or as many more as any frame uses."""
    top = 1 if values.dtype.kind in "bf" else int(values.max())
    return 1 if top <= 1 else 2 ** max(top.bit_length(), 8) - 1
