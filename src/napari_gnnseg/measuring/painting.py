"""Painting each object with a value of its own, such as a measurement or the kind of its error."""

import math
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_gnnseg.core.arrays import check_ids, numbers
from napari_gnnseg.core.boxes import chunk_shape
from napari_gnnseg.tracking.label_stack import LabelStack

Palette = tuple[np.ndarray, np.ndarray]
"""Ids in rising order, and the value of each."""
_MOST_AT_ONCE = 1 << 27


def painted(labels: LabelStack, palettes: Sequence[Palette], background: float = 0) -> Any:
    """Return a lazy array in which the objects of each frame have the values of that frame's palette."""
    import dask.array

    layout, dtype = labels.layout, palettes[0][1].dtype

    def paint(block_info: Any) -> np.ndarray:
        spans = block_info[None]["array-location"]
        first = {letter: span[0] for letter, span in zip(layout.axes, spans, strict=True)}
        ids, values = palettes[first.get("I", 0) * layout.length + first.get("T", 0)]
        part = labels.ids[tuple(slice(*span) for span in spans)]
        part = part.compute(scheduler="synchronous") if hasattr(part, "__dask_graph__") else part
        part = check_ids(numbers(part), "labels")
        if not len(ids):
            return np.full(part.shape, background, dtype)
        rows = np.searchsorted(ids, part).clip(max=len(ids) - 1)
        return np.where(ids[rows] == part, values[rows], dtype.type(background))

    chunks = dask.array.core.normalize_chunks(chunk_shape(layout.shape, layout.axes), layout.shape)
    # Given no name, dask would hash all the labels to make one.
    return dask.array.map_blocks(paint, chunks=chunks, meta=np.empty(0, dtype), name=f"painted-{uuid.uuid4()}")


def computed_if_small(array: Any) -> Any:
    """Return a lazy array in memory, where it is quick to browse, unless it is large."""
    return array.compute(scheduler="synchronous") if math.prod(array.shape) <= _MOST_AT_ONCE else array


def palettes_of(labels: LabelStack, table: Any, values: np.ndarray) -> list[Palette]:
    """Return each frame's palette, given some rows of the labels' ``table`` and one of ``values`` for each."""
    layout, ids = labels.layout, table["label"].to_numpy()
    frames = np.zeros(len(ids), int) + np.asarray(table.get("i", 0)) * layout.length + np.asarray(table.get("t", 0))
    order = np.lexsort((ids, frames))
    rows_by_frame = np.split(order, np.searchsorted(frames[order], range(1, layout.count)))
    return [(ids[rows], values[rows]) for rows in rows_by_frame]
