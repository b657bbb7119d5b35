"""The one place that imports DGL."""

import logging
import os
import threading
import warnings
from functools import cache
from types import ModuleType

import torch

log = logging.getLogger(__name__)
_importing = threading.Lock()


@cache
def load_dgl() -> ModuleType | None:
    """Import DGL without its side effects on the process.

    Returns
    -------
    module or None
        The ``dgl`` module, or None where it is not installed or does not work. It has no wheel past Python 3.11.
    """
    # Without this DGL prints a notice, and fails if it cannot write to the home folder.
    os.environ.setdefault("DGLBACKEND", "pytorch")
    with _importing:
        format_warning = warnings.formatwarning
        try:
            return _working_dgl()
        except (Exception, SystemExit) as error:  # Its libraries fail in many ways, and some of its checks exit.
            if not (isinstance(error, ModuleNotFoundError) and error.name == "dgl"):
                cause = f"{type(error).__name__}: {error}".partition("\n")[0]
                log.warning('DGL does not work (%s), so torch is used. "pip uninstall dgl" ends this notice.', cause)
            return None
        finally:
            # DGL replaces the format of all warnings with its own.
            warnings.formatwarning = format_warning


def _working_dgl() -> ModuleType:
    """Import DGL and build a tiny graph, which fails if it was built or set up for another library than this torch."""
    import dgl

    nodes = torch.arange(2, device="cpu")
    dgl.graph((nodes, nodes)).edges()
    return dgl
