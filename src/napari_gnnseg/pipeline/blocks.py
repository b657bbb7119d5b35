"""Dividing the pixel grid into blocks that a network sees one at a time."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from napari_gnnseg.models.model import ALIGNMENT
from napari_gnnseg.models.pixel_net import STRIDE

# In cells. Multiples of `_ALIGNMENT`, so that every block meets the encoder's strides as the whole image does.
SIDE = 384
HALO = 48
_ALIGNMENT = ALIGNMENT // STRIDE


@dataclass(frozen=True)
class Block:
    """Part of the grid. The cores tile the grid, and ``outer`` adds the halo that gives a core its context."""

    core: tuple[slice, ...]
    outer: tuple[slice, ...]

    @property
    def inner(self) -> tuple[slice, ...]:
        """The core, in the coordinates of ``outer``."""
        return tuple(slice(c.start - o.start, c.stop - o.start) for c, o in zip(self.core, self.outer, strict=True))


def split(shape: Sequence[int]) -> list[Block]:
    """Blocks of about equal size that cover a grid of ``shape``, in C order."""
    per_axis = []
    for size in shape:
        step = math.ceil(size / math.ceil(size / SIDE) / _ALIGNMENT) * _ALIGNMENT
        per_axis.append(
            [
                (
                    slice(start, min(start + step, size)),
                    slice(max(start - HALO, 0), min(start + step + HALO, size)),
                )
                for start in range(0, size, step)
            ]
        )
    return [Block(*zip(*spans, strict=True)) for spans in itertools.product(*per_axis)]
