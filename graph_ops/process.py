"""Undo what our dependencies would otherwise do to the process that calls us."""

import os
import random
import sys
from importlib import import_module
from importlib.util import find_spec

import torch
from threadpoolctl import ThreadpoolController

_OMP_PAUSE_SOFT = 1


def import_rich() -> None:
    """Import ``rich`` now, and take back the random number that this draws from Python's generator.

    elf and transformers would import it later. Restoring the generator around their imports, which take seconds,
    would make the caller's other threads draw the same numbers twice.
    """
    if "rich.style" in sys.modules or find_spec("rich") is None:
        return
    state = random.getstate()
    import_module("rich.style")
    random.setstate(state)


def allow_forking() -> None:
    """Let torch work in a forked process, such as a worker of a ``multiprocessing.Pool``.

    GNU OpenMP keeps idle threads, which a fork does not copy, and the child would wait for them for ever.
    They are therefore ended before each fork. OpenMP starts new ones when it needs them.
    """
    idle_threads_remain = False

    def end_idle_threads() -> None:
        nonlocal idle_threads_remain
        idle_threads_remain = False
        for library in ThreadpoolController().select(prefix="libgomp").lib_controllers:
            if hasattr(library.dynlib, "omp_pause_resource_all"):
                library.dynlib.omp_pause_resource_all(_OMP_PAUSE_SOFT)
            elif "torch" in library.filepath:
                idle_threads_remain = True

    def avoid_idle_threads() -> None:
        # Older builds of torch cannot end them. On one thread, the child never waits for another.
        if idle_threads_remain:
            torch.set_num_threads(1)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=end_idle_threads, after_in_child=avoid_idle_threads)
