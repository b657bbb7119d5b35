"""An array whose frames are made when they are asked for."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike


class Frames:
    """``read(start)`` yields the entries of the first axis from ``start`` on. Asking for them in order is fastest."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike, read: Callable[[int], Iterator[np.ndarray]]) -> None:
        self.shape, self.dtype, self.ndim, self._read = shape, np.dtype(dtype), len(shape), read
        self._next, self._stream = -1, iter(list[np.ndarray]())

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[np.ndarray]:
        return self._read(0)

    def __getitem__(self, index: tuple[Any, ...]) -> np.ndarray:
        if index[0] != self._next:
            self._stream = self._read(index[0])
        self._next = index[0] + 1
        return next(self._stream)[index[1:]]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.fromiter(self, (dtype or self.dtype, self.shape[1:]), len(self))
