"""Dividing the pixel grid into blocks that a network sees one at a time."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

# In cells: the longest core, and the halo. Both are multiples of the alignment, so that every block meets the
# encoder's strides as the whole image does. A scene needs a wide context, and microscopy little.
SCENE, FLAT, VOLUME = (384, 48), (1024, 32), (256, 16)
_ALIGNMENT = 16


@dataclass(frozen=True)
class Block:
    """Part of the grid. The cores tile the grid, and ``outer`` adds the halo that gives a core its context."""

    core: tuple[slice, ...]
    outer: tuple[slice, ...]

    @property
    def inner(self) -> tuple[slice, ...]:
        """The core, in the coordinates of ``outer``."""
        return tuple(slice(c.start - o.start, c.stop - o.start) for c, o in zip(self.core, self.outer, strict=True))


def whole(shape: Sequence[int]) -> Block:
    spans = tuple(slice(0, size) for size in shape)
    return Block(spans, spans)


def split(shape: Sequence[int], *, scene: bool = False, layered: bool = False) -> list[Block]:
    """Blocks of about equal size that cover a grid of ``shape``, in C order."""
    sizes = (
        [SCENE] * 2
        if scene
        else [(16, 1), FLAT, FLAT]
        if layered
        else [FLAT if len(shape) == 2 else VOLUME] * len(shape)
    )
    per_axis = []
    for size, (side, halo) in zip(shape, sizes, strict=True):
        step = math.ceil(size / math.ceil(size / side) / _ALIGNMENT) * _ALIGNMENT
        per_axis.append(
            [
                (
                    slice(start, min(start + step, size)),
                    slice(max(start - halo, 0), min(start + step + halo, size)),
                )
                for start in range(0, size, step)
            ]
        )
    return [Block(*zip(*spans, strict=True)) for spans in itertools.product(*per_axis)]
