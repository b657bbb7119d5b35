"""With real Dask processes on loopback."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import tifffile
from distributed import Client, get_task_stream
from numpy.testing import assert_array_equal

import napari_gnnseg as gs
from napari_gnnseg.cli import main
from napari_gnnseg.io.registry import read_image

pytestmark = pytest.mark.usefixtures("small_blocks")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The scheduler's address, and its two workers' processes."""
    folder = tmp_path_factory.mktemp("cluster")
    with ExitStack() as running:

        def start(*words):
            command = [Path(sys.executable).with_name("dask"), *words, "--host", "127.0.0.1", "--no-dashboard"]
            options = ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", folder / "scheduler.json"]
            process = running.enter_context(subprocess.Popen([*command, *options], cwd=folder))
            running.callback(process.kill)
            return process

        start("scheduler", "--port", "0")
        workers = [start("worker", "--nthreads", "1", "--no-nanny", "--local-directory", folder) for _ in range(2)]
        deadline = time.monotonic() + 90
        while not (folder / "scheduler.json").exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        with Client(scheduler_file=folder / "scheduler.json") as client:
            client.wait_for_workers(2, timeout=90)
        yield json.loads((folder / "scheduler.json").read_text())["address"], workers


def loads():
    from napari_gnnseg.blockwise.executor import _fetch

    return _fetch.cache_info().misses


def test_the_command_on_a_cluster_loads_the_model_once_per_worker(cluster, field, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", field)
    expected = gs.segment(field, out=np.zeros(field.shape, np.uint32))
    assert main(["segment", str(tmp_path / "in.tif"), "-o", str(tmp_path / "a.zarr"), "--scheduler", cluster[0]]) == 0
    assert_array_equal(read_image(tmp_path / "a.zarr").data, expected)
    with Client(cluster[0]) as client:
        assert list(client.run(loads).values()) == [1, 1]


def test_a_worker_s_error_names_the_file(cluster, field, tmp_path):
    gs.segment(field, out=tmp_path / "in.zarr")
    next((tmp_path / "in.zarr/0/0").iterdir()).write_bytes(b"damaged")
    with Client(cluster[0]), pytest.raises(ValueError, match=r"cannot read .*in\.zarr"):
        gs.segment(tmp_path / "in.zarr", out=tmp_path / "a.zarr")
    assert [path.name for path in tmp_path.iterdir()] == ["in.zarr"]


def test_a_lost_worker_changes_nothing_and_its_finished_blocks_are_kept(cluster, field, tmp_path):
    image, (address, workers), seen = np.tile(field, (2, 2)), cluster, []
    expected = gs.segment(image, out=np.zeros(image.shape, np.uint32))

    def kill(stage, done, total):
        if stage == "segment" and done >= 12 and not seen:
            workers[0].kill()
            seen.extend([done, total])

    with Client(address), get_task_stream() as stream:
        assert_array_equal(gs.segment(image, out=tmp_path / "a.zarr", progress=kill), expected)
    assert seen[0] < seen[1]
    # A block or two may end between the last report and the loss, too late to be fetched.
    assert seen[1] <= sum(str(task["key"]).startswith("infer_block") for task in stream.data) <= seen[1] + 2
