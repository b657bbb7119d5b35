"""A view of a lazy array with its axes in another order."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_gnnseg.io.lazy import Stored


def transposed(array: Any, axes: str, new_axes: str, name: Path | str) -> Any:
    """Return ``array``, which has ``axes``, with them in the order of ``new_axes``. Errors cite its ``name``."""
    if axes == new_axes:
        return array
    shape = tuple(array.shape[axes.index(letter)] for letter in new_axes)
    return Stored(name, shape, array.dtype, partial(_read, array, axes, new_axes))


def _read(array: Any, axes: str, new_axes: str, index: Any) -> np.ndarray:
    by_letter = dict(zip(new_axes, _one_per_axis(index, len(axes)), strict=True))
    part = np.asarray(array[tuple(by_letter[letter] for letter in axes)])
    # An integer index drops its axis.
    left = [letter for letter in axes if not isinstance(by_letter[letter], int | np.integer)]
    return part.transpose([left.index(letter) for letter in new_axes if letter in left])


def _one_per_axis(index: Any, ndim: int) -> list[Any]:
    """Return the index with an entry for each of the axes that it leaves out or covers by ``...``."""
    entries = list(index) if isinstance(index, tuple) else [index]
    gap = next((place for place, entry in enumerate(entries) if entry is ...), len(entries))
    before, after = entries[:gap], entries[gap + 1 :]
    return [*before, *[slice(None)] * (ndim - len(before) - len(after)), *after]
