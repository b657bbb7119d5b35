"""Boxes, which are tuples of slices, and the chunks and boxes in which large arrays are stored and read."""

import itertools
from collections.abc import Sequence

Box = tuple[slice, ...]
_CHUNKS_TO_A_BOX = {2: {"Y": 4, "X": 4}, 3: {"Z": 4, "Y": 2, "X": 2}}


def chunk_shape(shape: Sequence[int], axes: str) -> tuple[int, ...]:
    """Return the shape of the labels' chunks, which hold at most a million pixels of one frame."""
    sides = {"Y": 1024, "X": 1024} if _depth(shape, axes) == 1 else {"Z": 16, "Y": 256, "X": 256}
    return tuple(min(sides.get(letter, 1), size) for size, letter in zip(shape, axes, strict=True))


def boxes(shape: Sequence[int], axes: str) -> list[Box]:
    """Divide an array into boxes of whole chunks, with at most 17 million pixels each, in C order."""
    counts = _CHUNKS_TO_A_BOX[2 if _depth(shape, axes) == 1 else 3]
    sides = [side * counts.get(letter, 1) for side, letter in zip(chunk_shape(shape, axes), axes, strict=True)]
    return divide(whole_box(shape), sides)


def divide(box: Box, sides: Sequence[int]) -> list[Box]:
    """Divide ``box`` into boxes with at most these ``sides``, in C order."""
    spans = (
        [slice(start, min(start + side, span.stop)) for start in range(span.start, span.stop, side)]
        for span, side in zip(box, sides, strict=True)
    )
    return list(itertools.product(*spans))


def whole_box(shape: Sequence[int]) -> Box:
    return tuple(slice(0, size) for size in shape)


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in box)


def grown(box: Box, margins: Sequence[int], shape: Sequence[int]) -> Box:
    """Widen ``box`` by ``margins``, without leaving an array of ``shape``."""
    spans = zip(box, margins, shape, strict=True)
    return tuple(slice(max(span.start - margin, 0), min(span.stop + margin, size)) for span, margin, size in spans)


def within(box: Box, outer: Box) -> Box:
    """Return ``box`` in the coordinates of ``outer``."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True))


def _depth(shape: Sequence[int], axes: str) -> int:
    return shape[axes.index("Z")] if "Z" in axes else 1
