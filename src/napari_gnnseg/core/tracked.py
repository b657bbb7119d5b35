"""How the parents of a movie's tracks travel with its labels."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

Parents = dict[int, list[int]]
"""For each daughter's id, a list with her mother's. This is the ``graph`` of napari's Tracks layer."""


class TrackedLabels(np.ndarray):
    """Labels that know their `parents`. Copies, views and pickles keep them, and computed arrays are plain."""

    parents: Parents | None

    def __array_finalize__(self, source: Any) -> None:
        parents = source.parents if isinstance(source, TrackedLabels) else None
        is_copy = self.base is None
        self.parents = dict(parents) if parents is not None and is_copy else parents

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if array is self:  # The operation was in place.
            return self
        plain = np.asarray(array)
        return plain[()] if return_scalar else plain

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        result = super().__array_function__(function, types, args, kwargs)
        if function is np.copy and self.parents is not None:
            return with_parents(result, self.parents)
        return tuple(map(self._plain_unless_view, result)) if type(result) is tuple else self._plain_unless_view(result)

    def __reduce_ex__(self, protocol: Any) -> Any:
        plain = np.asarray(self)
        return plain.__reduce_ex__(protocol) if self.parents is None else (with_parents, (plain, self.parents))

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def _plain_unless_view(self, result: Any) -> Any:
        computed = isinstance(result, TrackedLabels) and not np.may_share_memory(np.asarray(result), np.asarray(self))
        return np.asarray(result) if computed else result


def with_parents(labels: np.ndarray, parents: Mapping[Any, Any]) -> TrackedLabels:
    """Return a view of a movie's ``labels`` that carries their ``parents``."""
    tracked = np.asarray(labels).view(TrackedLabels)
    tracked.parents = check_parents(parents)
    return tracked


def carrying(array: Any, parents: Parents | None) -> Any:
    """Return ``array`` so that `parents_of` gives these ``parents``. A lazy array is marked in place."""
    if parents is None:
        return array
    if isinstance(array, np.ndarray):
        return with_parents(array, parents)
    with suppress(AttributeError):  # Some arrays, such as xarray's, take no attributes.
        array.parents = parents
    return array


def parents_of(labels: Any) -> Parents | None:
    """Return a copy of the parents that an array, a napari layer or an opened file records, or None if it has none.

    An empty dictionary says that nothing divides. The labels may have been cropped or painted since: see `still_true`.
    """
    metadata = getattr(labels, "metadata", None)
    if isinstance(metadata, Mapping):
        recorded = metadata.get("parents")
        return check_parents(recorded) if isinstance(recorded, Mapping) else parents_of(getattr(labels, "data", None))
    recorded = getattr(labels, "parents", None)
    return check_parents(recorded) if isinstance(recorded, Mapping) else None


def check_parents(parents: Mapping[Any, Any]) -> Parents:
    """Return a copy of ``parents`` with plain integers. A mother may stand without a list, and 0 means none."""
    try:
        listed = {int(child): its if isinstance(its, Iterable) else [its] for child, its in parents.items()}
        mothers = {child: [int(mother) for mother in its if mother] for child, its in listed.items()}
    except (AttributeError, TypeError, ValueError) as error:
        raise TypeError("parents must map each daughter's id to her mother's, as in {2: [1], 3: [1]}.") from error
    return {child: its for child, its in mothers.items() if its}


def still_true(parents: Parents, ids: np.ndarray, frames: np.ndarray) -> Parents:
    """Keep the entries whose mother is last seen before her daughter is first seen.

    ``ids`` and ``frames`` have one element for each object in each frame.
    """
    order = np.argsort(frames, kind="stable")
    seen = list(zip(ids[order].tolist(), frames[order].tolist(), strict=True))
    first, last = dict(reversed(seen)), dict(seen)
    mothers = {
        child: [mother for mother in its if mother in last and last[mother] < first[child]]
        for child, its in parents.items()
        if child in first
    }
    return {child: its for child, its in mothers.items() if its}


def mothers_of(ids: np.ndarray, parents: Parents) -> np.ndarray:
    """Return the mother of each of ``ids``, or 0 where there is none."""
    distinct, rows = np.unique(ids, return_inverse=True)
    mothers = [parents.get(one, [0])[0] for one in distinct.tolist()]
    return np.array(mothers, np.uint64 if ids.dtype == np.uint64 else np.int64)[rows]
