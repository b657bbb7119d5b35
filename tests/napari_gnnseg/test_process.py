"""The public calls leave the process as they found it.

Each test runs this file in a new interpreter, so that its first call does the importing, and on two threads.
"""

import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import threadpoolctl
import torch

import napari_gnnseg as gs

Y, X = np.ogrid[:96, :96]
DISCS = np.hypot(Y % 48 - 24, X % 48 - 24) < 12
MOVIE = np.stack([np.roll(DISCS, shift, 1) for shift in range(4)])
PICTURE = np.where(DISCS[..., None], np.uint8([220, 60, 30]), np.uint8([40, 90, 170]))


def stream_to_disk():
    with tempfile.TemporaryDirectory() as folder:
        gs.segment(MOVIE, axes="TYX", out=f"{folder}/labels.zarr")


def train():
    return gs.train(PICTURE, DISCS, base="photo", steps=1).pixels.colours.weight.detach()


CALLS = {
    "stream": stream_to_disk,
    "measure": lambda: gs.measure(DISCS.astype(int)),
    "load_model": lambda: gs.load_model("photo"),
    "segment": lambda: gs.segment(MOVIE, axes="TYX"),
    "cut": lambda: gs.build_graph(PICTURE).cut(detail=0.7),
    "refine": lambda: gs.refine(MOVIE, image=MOVIE * 0.5),
    "refine_stream": lambda: next(gs.refine_stream(iter(MOVIE))),
    "train": train,
}


def settings():
    with ThreadPoolExecutor(1) as new_thread:
        default_threads = new_thread.submit(torch.get_num_threads).result()
    _, keys, position, *_ = np.random.get_state()  # noqa: NPY002
    return {
        "Python's random state": random.getstate(),
        "numpy's random state": (keys.tobytes(), position),
        "torch's random state": torch.get_rng_state().numpy().tobytes(),
        "torch's threads": (torch.get_num_threads(), default_threads),
        "torch's modes": (torch.is_grad_enabled(), torch.get_default_dtype(), torch.get_default_device()),
        "OpenCV's threads": cv2.getNumThreads(),
        "numpy's errors": np.geterr(),
        "the format of warnings": warnings.formatwarning,
        **{pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()},
    }


def check_unchanged(before, call):
    after = settings()
    changed = [name for name in before if after[name] != before[name]]
    assert not changed, f"{call} changed {changed}"


def one_after_another():
    before = settings()
    for name, call in CALLS.items():
        call()
        check_unchanged(before, name)


def all_at_once():
    before = settings()
    with ThreadPoolExecutor(6) as pool:
        names = ["segment", "load_model", "segment", "load_model", "train", "train", *CALLS, "segment", "segment"]
        results = list(pool.map(lambda name: CALLS[name](), names))
    check_unchanged(before, "calls from several threads")
    assert torch.allclose(results[4], results[5], atol=1e-5), "one seed gave two models"


def count_in_child(_):
    return gs.segment(DISCS).max(), torch.get_num_threads()


def forked():
    expected = count_in_child(None)
    assert multiprocessing.get_start_method(allow_none=True) is None, "the caller can no longer choose a start method"
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map_async(count_in_child, range(2)).get(timeout=120) == [expected] * 2
    assert count_in_child(None) == expected == (4, 2)


@pytest.mark.parametrize("scenario", ["one_after_another", "all_at_once", "forked"])
def test_the_process_is_left_alone(scenario):
    if scenario == "forked" and sys.platform != "linux":
        pytest.skip("only Linux forks safely")
    # Waiting threads sleep, so that the test stays quick on a busy machine.
    environment = os.environ | {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}
    done = subprocess.run([sys.executable, "-P", __file__, scenario], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    globals()[sys.argv[1]]()
