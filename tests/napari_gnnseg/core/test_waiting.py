import os
import sys
import time
from pathlib import Path

import pytest
import torch

from napari_gnnseg.core.threads import using_torch_cores
from napari_gnnseg.core.waiting import sleeping_threads


@pytest.mark.skipif(sys.platform != "linux", reason="needs GNU's OpenMP")
def test_there_are_more_threads_than_cores_only_for_the_time_of_the_block():
    def threads():
        return set(Path("/proc/self/task").iterdir())

    with using_torch_cores(2):
        before = threads()
        with sleeping_threads():
            team = threads() - before
            with sleeping_threads():
                assert threads() - before <= team
            assert torch.get_num_threads() == 2
    assert len(team) > len(os.sched_getaffinity(0))
    deadline = time.monotonic() + 60
    while team & threads() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not team & threads()
