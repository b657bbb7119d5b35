"""What holds the GIL for long enough to stall the window: importing torch, and Python's full collections."""

import ctypes
import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

_loading = threading.Lock()


@contextmanager
def short_collections() -> Iterator[None]:
    """Within it the collector passes over the objects that exist already. With torch loaded they take 0.4 s."""
    gc.freeze()
    try:
        yield
    finally:
        gc.freeze()  # This resets the counts, so that a full collection is not due at once.
        gc.unfreeze()


def load_libraries() -> None:
    with _loading:
        _load()


@cache
def _load() -> None:
    collecting = gc.isenabled()
    gc.disable()
    try:
        with short_collections():
            if sys.platform == "linux":
                _open_torch()
            for name in ("napari_gnnseg.api", "napari_gnnseg.refinement.api", "elf.segmentation"):
                import_module(name)
            import_module("graph_ops.engine").load_dgl()
    finally:
        if collecting:
            gc.enable()


def _open_torch() -> None:
    """An import holds the GIL while it opens a library, but a call of ``dlopen`` does not. The import tells errors."""
    spec = find_spec("torch")
    if spec is not None and spec.origin is not None:
        for name, scope in (("libtorch_global_deps.so", os.RTLD_GLOBAL), ("libtorch.so", os.RTLD_LOCAL)):
            ctypes.CDLL(None).dlopen(bytes(Path(spec.origin).parent / "lib" / name), os.RTLD_NOW | scope)
