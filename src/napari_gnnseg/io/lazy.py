"""Arrays whose pixels are read when they are asked for. They can be shared by threads, and sent to other processes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from napari_gnnseg.core.tracked import carrying, parents_of

_OPEN_STREAMS = 8


@contextmanager
def naming(path: Path | str) -> Iterator[None]:
    """Turn any error within the block into a ValueError that names the file, which few decoders do."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        if str(error).startswith(f"cannot read {path}: "):
            raise
        raise ValueError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


class _Lazy:
    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        self.ndim, self.size = len(shape), int(np.prod(shape))

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<lazy array of shape {self.shape} and dtype {self.dtype}>"


class Stored(_Lazy):
    """An array in a file, of which ``read(index)`` gives a part."""

    def __init__(
        self, name: Path | str, shape: tuple[int, ...], dtype: DTypeLike, read: Callable[[Any], np.ndarray]
    ) -> None:
        super().__init__(shape, dtype)
        self._name, self._read = name, read

    def __getitem__(self, index: Any) -> np.ndarray:
        with naming(self._name):
            return self._read(index)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[index] for index in range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)


class Frames(_Lazy):
    """An array that is read frame by frame. Asking for the frames in order is fastest.

    ``read(start)`` yields the entries of the first axis from ``start`` on. Pass ``seek=False`` if it has to decode all
    the frames before ``start``, so that a reader that is already open is continued instead.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: DTypeLike,
        read: Callable[[int], Iterator[np.ndarray]],
        *,
        seek: bool = True,
    ) -> None:
        super().__init__(shape, dtype)
        self._read, self._seek = read, seek
        self._streams: dict[int, tuple[np.ndarray, Iterator[np.ndarray]]] = {}
        """The open readers and their last frames, by that frame's number. A thread removes one while it uses it."""

    def __iter__(self) -> Iterator[np.ndarray]:
        return self._read(0)

    def __getitem__(self, index: Any) -> np.ndarray:
        first, *rest = index if isinstance(index, tuple) else (index,)
        if first is ...:
            first, rest = slice(None), [..., *rest]
        if not isinstance(first, slice):
            return self._frame(range(len(self))[first])[*rest]
        wanted = range(len(self))[first]
        found = np.empty((len(wanted), *np.broadcast_to(0, self.shape[1:])[*rest].shape), self.dtype)
        for place, number in enumerate(wanted):
            found[place] = self._frame(number)[*rest]
        return found

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.fromiter(self, (dtype or self.dtype, self.shape[1:]), len(self))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_streams": {}}

    def _frame(self, number: int) -> np.ndarray:
        """Return one frame, from the nearest open reader that has not passed it, or else from a new one."""
        earliest = number - 1 if self._seek else 0
        at = max((one for one in list(self._streams) if earliest <= one <= number), default=-1)
        if (found := self._streams.pop(at, None)) is None:
            at, found = number - 1, (np.empty(0), self._read(number))
        frame, stream = found
        for _ in range(at, number):
            frame = next(stream)
        self._streams[number] = frame, stream
        for old in list(self._streams)[:-_OPEN_STREAMS]:
            with suppress(KeyError):
                del self._streams[old]
        return frame


def restored(array: Any, shape: tuple[int, ...]) -> Any:
    """Return ``array`` in ``shape``, with the axes of length 1 that OME-TIFF drops put back."""
    if tuple(array.shape) == shape:
        return array
    if [size for size in array.shape if size > 1] != [size for size in shape if size > 1]:
        raise ValueError(f"the labels have shape {tuple(array.shape)}, and not their image's {shape}")
    import dask.array

    reshaped = (array if isinstance(array, np.ndarray) else dask.array.from_array(array)).reshape(shape)
    return carrying(reshaped, parents_of(array))


def as_dtype(array: Any, dtype: DTypeLike, name: Path) -> Any:
    """Return ``array`` in ``dtype``. The parts of a lazy one are cast as they are read."""
    if array.dtype == dtype or isinstance(array, np.ndarray):
        return array if array.dtype == dtype else array.astype(dtype)
    return carrying(Stored(name, array.shape, dtype, partial(_read_as, array, dtype)), parents_of(array))


def _read_as(array: Any, dtype: DTypeLike, index: Any) -> np.ndarray:
    return np.asarray(array[index], dtype)


def first_along(array: Any, axis: int, name: Path) -> Stored:
    """Return a lazy view of the first entry along ``axis``."""
    return Stored(name, (*array.shape[:axis], *array.shape[axis + 1 :]), array.dtype, partial(_read_first, array, axis))


def _read_first(array: Any, axis: int, index: Any) -> np.ndarray:
    entries = one_per_axis(index, len(array.shape) - 1)
    return array[*entries[:axis], 0, *entries[axis:]]


def transposed(array: Any, axes: str, new_axes: str, name: Path | str) -> Any:
    """Return ``array``, which has ``axes``, with them in the order of ``new_axes``. Errors cite its ``name``."""
    if axes == new_axes:
        return array
    shape = tuple(array.shape[axes.index(letter)] for letter in new_axes)
    return Stored(name, shape, array.dtype, partial(_read_transposed, array, axes, new_axes))


def _read_transposed(array: Any, axes: str, new_axes: str, index: Any) -> np.ndarray:
    by_letter = dict(zip(new_axes, one_per_axis(index, len(axes)), strict=True))
    part = np.asarray(array[tuple(by_letter[letter] for letter in axes)])
    # An integer index drops its axis.
    left = [letter for letter in axes if not isinstance(by_letter[letter], int | np.integer)]
    return part.transpose([left.index(letter) for letter in new_axes if letter in left])


def one_per_axis(index: Any, ndim: int) -> list[Any]:
    """Return the index with an entry for each of the axes that it leaves out or covers by ``...``."""
    entries = list(index) if isinstance(index, tuple) else [index]
    gap = next((place for place, entry in enumerate(entries) if entry is ...), len(entries))
    before, after = entries[:gap], entries[gap + 1 :]
    return [*before, *[slice(None)] * (ndim - len(before) - len(after)), *after]
