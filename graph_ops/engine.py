"""The one place that imports DGL."""

import os
import threading
import warnings
from functools import cache
from importlib.util import find_spec
from types import ModuleType

_importing = threading.Lock()


@cache
def load_dgl() -> ModuleType | None:
    """Import DGL without its side effects on the process.

    Returns
    -------
    module or None
        The ``dgl`` module, or None where it is not installed. It has no wheel past Python 3.11.
    """
    if find_spec("dgl") is None:
        return None
    # Without this DGL prints a notice, and fails if it cannot write to the home folder.
    os.environ.setdefault("DGLBACKEND", "pytorch")
    # DGL replaces the format of all warnings with its own.
    with _importing:
        format_warning = warnings.formatwarning
        import dgl

        warnings.formatwarning = format_warning
    return dgl
