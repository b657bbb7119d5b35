"""Memory for the layers' outputs, which is used again once they are gone.

The system takes large arrays back at once, and must clear their pages for the next ones, which can take a fifth of a
network's time. Spare memory is therefore kept, but for no more than a minute.
"""

import math
import threading
import weakref
from collections import defaultdict

import numpy as np

_SECONDS_KEPT = 60
# The allocator itself reuses smaller arrays.
_LEAST_BYTES = 1 << 20
_CACHE_LINE = 64
# The blocks that are not in use, by their size. Each step on them is atomic, so they need no lock.
_spare: defaultdict[int, list[np.ndarray]] = defaultdict(list)
_timer: threading.Timer | None = None


def empty(*shape: int, dtype: type = np.float32) -> np.ndarray:
    """Return an `aligned` array with arbitrary values, for a result that is soon dropped."""
    count = math.prod(shape)
    needed = count * np.dtype(dtype).itemsize
    if needed < _LEAST_BYTES:
        return aligned(needed).view(dtype).reshape(shape)
    size = 1 << (needed - 1).bit_length()
    try:
        block = _spare[size].pop()
    except IndexError:
        block = aligned(size)
    _clear_later()
    # All later views refer to this array and not to the block, so it is the last of them to go.
    owner: np.ndarray = np.frombuffer(block.data, dtype, count)
    # If the lists have been cleared by then, the block goes with its list.
    weakref.finalize(owner, _spare[size].append, block).atexit = False
    return owner.reshape(shape)


def aligned(size: int) -> np.ndarray:
    """Return ``size`` new bytes that start at a line of the cache, so that no vector straddles two lines."""
    # numpy asks for huge pages, which the system provides many times as fast as torch's small ones.
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE :][:size]


def _clear_later() -> None:
    global _timer
    if _timer is None or not _timer.is_alive():
        _timer = timer = threading.Timer(_SECONDS_KEPT, _spare.clear)
        timer.daemon = True
        timer.start()
