"""Put a corrected part back into labels that may be larger than memory."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from napari_gnnseg.core.boxes import Box, boxes, shape_of
from napari_gnnseg.core.id_matching import unused_ids
from napari_gnnseg.core.labels import Runs
from napari_gnnseg.core.progress import Report
from napari_gnnseg.core.tracked import Parents, parents_of


class Patch(NamedTuple):
    """The pixels of the whole labels that change, as indices (ndim, n) and their new ids, and the new parents."""

    indices: np.ndarray
    values: np.ndarray
    parents: Parents


def patch_for(
    whole: Any, parents: Parents, axes: str, box: Box, before: np.ndarray, after: np.ndarray, report: Report
) -> Patch:
    """Return what changes in ``whole`` and its ``parents`` if its ``box`` is corrected from ``before`` to ``after``.

    New objects get ids that occur nowhere in ``whole``. An object that reaches beyond the box is dropped, or takes
    another id, there too. ``whole`` is read once, block by block.
    """
    old_ids = Runs(np.asarray(before)).ids
    carried = _carried(np.asarray(before), np.asarray(after), box, whole.shape, axes)
    used, outside, outside_ids = _scan(whole, axes, box, list(carried), report)
    changed = np.array(np.nonzero(before != after))
    ids = np.concatenate([np.asarray(after)[*changed], _mapped(outside_ids, carried)]).astype(np.int64)
    fresh = np.setdiff1d(ids, [0, *old_ids.tolist()])
    new_ids = dict(zip(fresh.tolist(), _free_ids(used, len(fresh), np.dtype(whole.dtype)).tolist(), strict=True))
    corner = np.array([[span.start] for span in box])
    given, corrected = parents_of(before) or {}, parents_of(after) or {}
    outer = {label: new_ids.get(new, new) for label, new in carried.items()}
    merged = _renamed({child: its for child, its in parents.items() if child not in given}, outer)
    values = _mapped(ids, new_ids).astype(whole.dtype)
    return Patch(np.hstack([changed + corner, outside]), values, merged | _renamed(corrected, new_ids))


def _carried(before: np.ndarray, after: np.ndarray, box: Box, shape: tuple[int, ...], axes: str) -> dict[int, int]:
    """Return the new id of each object that leaves the box, and has lost its old id wherever it does."""
    faces: list[Any] = [
        (*[slice(None)] * axis, end)
        for axis, (span, size, letter) in enumerate(zip(box, shape, axes, strict=True))
        for end, is_inner in ((0, span.start > 0), (-1, span.stop < size))
        if is_inner and letter != "I"
    ]
    if not faces:
        return {}
    old, new = (np.concatenate([labels[face].ravel() for face in faces]) for labels in (before, after))
    has_left = (old > 0) & ~np.isin(old, old[old == new])
    pairs, counts = np.unique([old[has_left], new[has_left]], axis=1, return_counts=True)
    # The commonest new id comes last, and so it stays in the dictionary.
    return dict(pairs.T[np.argsort(counts, kind="stable")].tolist())


def _scan(
    whole: Any, axes: str, box: Box, wanted: list[int], report: Report
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return all ids of ``whole``, and the indices and ids of the pixels of the ``wanted`` objects beyond ``box``."""
    blocks, used, places, ids = boxes(whole.shape, axes), [], [np.zeros((len(axes), 0), int)], [np.zeros(0, int)]
    starts, stops = (np.array([[getattr(span, end)] for span in box]) for end in ("start", "stop"))
    for done, block in enumerate(blocks):
        report("write back", done, len(blocks))
        labels = np.asarray(whole[block]).reshape(shape_of(block))
        used.append(Runs(labels).ids)
        if np.isin(wanted, used[-1]).any():
            found = np.nonzero(np.isin(labels, wanted))
            indices = np.array(found) + [[span.start] for span in block]
            inside = (indices >= starts) & (indices < stops)
            # Images along I share no objects, even if they share ids.
            is_own = ~inside.all(0) & (inside[axes.index("I")] if "I" in axes else True)
            places.append(indices[:, is_own])
            ids.append(labels[found][is_own].astype(int))
    return np.unique(np.concatenate(used)), np.hstack(places), np.concatenate(ids)


def _free_ids(used: np.ndarray, count: int, dtype: np.dtype) -> np.ndarray:
    """Return ids above all that are ``used``, or else from the gaps between them."""
    largest = 1 if dtype.kind == "b" else np.iinfo(dtype).max
    if int(used.max()) + count <= largest:
        return np.arange(1, count + 1) + int(used.max())
    if (found := unused_ids(used, count)).max() > largest:
        raise ValueError(
            f"The labels are {dtype}, which has no room for {count} more ids. "
            "Right-click their layer, choose Convert Data Type, and write back again."
        )
    return found


def _mapped(ids: np.ndarray, new_ids: dict[int, int]) -> np.ndarray:
    distinct, rows = np.unique(ids, return_inverse=True)
    return np.array([new_ids.get(label, label) for label in distinct.tolist()], np.int64)[rows]


def _renamed(parents: Parents, new_ids: dict[int, int]) -> Parents:
    """Return ``parents`` with other ids, without the tracks that have become 0 or their own mother."""
    found = {}
    for child, mothers in parents.items():
        child = new_ids.get(child, child)
        mothers = [new for mother in mothers if (new := new_ids.get(mother, mother)) not in (0, child)]
        if child and mothers:
            found[child] = mothers
    return found


def is_writable(labels: Any) -> bool:
    """Return whether ``labels`` are a numpy or zarr array that can be changed in place."""
    return labels.flags.writeable if isinstance(labels, np.ndarray) else getattr(labels, "read_only", True) is False


def patched(labels: Any, axes: str, patch: Patch, finest: tuple[int, ...]) -> Any:
    """Return lazy labels with ``patch`` on top. They may be a coarser level of labels of the shape ``finest``."""
    import dask.array

    factors = np.round(np.divide(finest, labels.shape)).astype(int)[:, None]
    is_sampled = (patch.indices % factors == 0).all(0)
    if not isinstance(labels, dask.array.Array):
        chunks = tuple(2048 if letter in "YX" else 1 for letter in axes)
        labels = dask.array.from_array(labels, chunks, name=False, meta=np.empty(0, labels.dtype))
    draw = partial(_draw, patch.indices[:, is_sampled] // factors, patch.values[is_sampled])
    return labels.map_blocks(draw, dtype=labels.dtype, meta=np.empty(0, labels.dtype))


def _draw(indices: np.ndarray, values: np.ndarray, block: np.ndarray, block_info: Any = None) -> np.ndarray:
    starts, stops = np.array(block_info[0]["array-location"]).T[..., None]
    inside = ((indices >= starts) & (indices < stops)).all(0)
    block = np.array(block)
    block[*(indices[:, inside] - starts)] = values[inside]
    return block
