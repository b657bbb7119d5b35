"""Shortening the start and the end of the command. This suits only a process that does nothing else."""

import atexit
import gc
import sys
from importlib.util import find_spec, module_from_spec

_YOUNG_COLLECTIONS_PER_FULL_ONE = 200


def shorten_start_up() -> None:
    """Spare the process the work that its imports would cause and that no command needs."""
    # The imports make half a million objects that live to the end. Each full collection would visit them all.
    gc.set_threshold(*gc.get_threshold()[:2], _YOUNG_COLLECTIONS_PER_FULL_ONE)
    atexit.register(gc.freeze)
    # The commands need only elf's solvers, but their package would import scikit-learn, pandas and scipy.stats too.
    if (package := find_spec("elf.segmentation")) is not None:
        sys.modules.setdefault(package.name, module_from_spec(package))
