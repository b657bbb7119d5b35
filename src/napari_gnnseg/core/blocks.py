"""Dividing the pixel grid into blocks that a network sees one at a time."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from napari_gnnseg.core.boxes import Box, grown, whole_box, within

# In grid pixels: the longest core, and the halo. Both are multiples of the alignment, so that every block meets the
# encoder's strides as the whole image does. With half these halos, microscopy's objects change near a seam.
SCENE, FLAT, VOLUME = (384, 48), (1024, 64), (256, 32)
ALIGNMENT = 16
_MOST_WIDENING = 2


@dataclass(frozen=True)
class Block:
    """Part of the grid. The cores tile the grid, and ``outer`` adds the halo that gives a core its context."""

    core: Box
    outer: Box

    @property
    def inner(self) -> Box:
        """The core, in the coordinates of ``outer``."""
        return within(self.core, self.outer)


@dataclass(frozen=True)
class Tiling:
    """The blocks that cover a grid of ``shape``, numbered in C order."""

    shape: tuple[int, ...]
    sides: tuple[int, ...]
    halos: tuple[int, ...]

    @property
    def counts(self) -> list[int]:
        return [math.ceil(size / side) for size, side in zip(self.shape, self.sides, strict=True)]

    def __len__(self) -> int:
        return math.prod(self.counts)

    def __iter__(self) -> Iterator[Block]:
        return (self[number] for number in range(len(self)))

    def __getitem__(self, number: int) -> Block:
        places = zip(map(int, np.unravel_index(number, self.counts)), self.sides, self.shape, strict=True)
        core = tuple(slice(at * side, min((at + 1) * side, size)) for at, side, size in places)
        return Block(core, grown(core, self.halos, self.shape))

    def touching(self, box: Box) -> list[int]:
        """Return the numbers of the blocks whose cores overlap ``box``."""
        spans = (range(s.start // side, (s.stop - 1) // side + 1) for s, side in zip(box, self.sides, strict=True))
        return [int(np.ravel_multi_index(place, self.counts)) for place in itertools.product(*spans)]

    def after(self, number: int, axis: int) -> int:
        """Return the number of the next block along ``axis``."""
        return number + math.prod(self.counts[axis + 1 :])


def whole(shape: Sequence[int]) -> Block:
    """Return one block that covers the whole grid."""
    return Block(whole_box(shape), whole_box(shape))


def split(shape: Sequence[int], *, scene: bool = False, layered: bool = False) -> Tiling:
    """Divide a grid of ``shape`` into blocks of about equal size."""
    usual = FLAT if len(shape) == 2 else VOLUME
    limits = [SCENE] * 2 if scene else [(16, 1), FLAT, FLAT] if layered else [usual] * len(shape)
    if len(shape) == 3 and not layered and shape[0] < VOLUME[0]:
        # A shallow stack has room for wider blocks, of which the halos are a smaller share.
        widening = min(math.sqrt(VOLUME[0] / shape[0]), _MOST_WIDENING)
        limits[1:] = [(int(widening * VOLUME[0]) // ALIGNMENT * ALIGNMENT, VOLUME[1])] * 2
    longest, halos = zip(*limits, strict=True)
    sides = (math.ceil(n / math.ceil(n / side) / ALIGNMENT) * ALIGNMENT for n, side in zip(shape, longest, strict=True))
    return Tiling(tuple(shape), tuple(sides), halos)


def halves(shape: Sequence[int], halo: int, error: Exception) -> tuple[int, Tiling]:
    """Return the longest axis and two blocks along it, or raise `MemoryError` if they would be no smaller."""
    axis = int(np.argmax(shape))
    side = math.ceil(shape[axis] / 2 / ALIGNMENT) * ALIGNMENT
    if side + halo >= shape[axis]:
        raise MemoryError('Even a small tile does not fit in the GPU\'s free memory. Pass device="cpu".') from error
    return axis, Tiling(tuple(shape), (*shape[:axis], side, *shape[axis + 1 :]), (halo,) * len(shape))
