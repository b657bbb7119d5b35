"""Streaming to disk: against the whole in memory, its time and memory on a large volume, and on Dask workers."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import zarr
from distributed import Client
from microscopy_speed import mirrored, seconds, volume
from PIL import Image

import napari_gnnseg as gs
from napari_gnnseg.blockwise import solve
from napari_gnnseg.core import blocks
from napari_gnnseg.core.boxes import divide, whole_box
from napari_gnnseg.metrics.regions import region_scores

VOLUMES = {"nuclei": ("PlantSeg/1135_mini.h5", "raw"), "membranes": ("FlyEM-gala/test-image.h5", "stack")}


def mosaic(data, side):
    """Different grey test images of DSB2018, each stretched and faded toward its rim."""
    images = (np.asarray(Image.open(path), np.float32) for path in sorted((data / "DSB2018/test/images").glob("*.png")))
    tiles = [x / x.max() for x in images if x.shape == (256, 256)]
    fade = np.minimum(np.hanning(256) * 40, 1)
    tiles = [np.rot90(tiles[n % len(tiles)], n // len(tiles)) * fade * fade[:, None] for n in range(side * side)]
    return np.roll(np.block([tiles[row * side : (row + 1) * side] for row in range(side)]), (100, 100), (0, 1))


def on_seams(labels, tiling):
    """The number of edges between two objects that cross a seam."""
    pairs = (
        (labels.take(at - 1, axis), labels.take(at, axis))
        for axis, side in enumerate(tiling.sides)
        for at in range(side, labels.shape[axis], side)
    )
    return sum(np.count_nonzero((a != b) & (a > 0) & (b > 0)) for a, b in pairs)


def quality(data):
    """The whole is one block in memory. The tiles have half the default side, so that there are more seams."""
    sections = [np.asarray(Image.open(data / f"ISBI2012/image/{n}.png")) for n in (26, 27, 28, 29)]
    cases = [
        ("nuclei", mosaic(data, 8), None, 512),
        ("membranes", np.block([sections[:2], sections[2:]])[100:, 100:], None, 512),
        ("nuclei", mirrored(volume(data / "PlantSeg/1135_mini.h5", "raw")[0], (100, 190, 190)), None, 128),
        ("membranes", *volume(data / "FlyEM-gala/test-image.h5", "stack"), 128),
    ]
    halos = blocks.FLAT[1], blocks.VOLUME[1]
    print("model, shape, blocks: VI; objects, whole and tiled; cut edges on the seams, whole and tiled")
    for model, image, spacing, side in cases:
        run = partial(gs.segment, image, axes="ZYX"[-image.ndim :], spacing=spacing, model=model, progress=False)
        blocks.FLAT, blocks.VOLUME = (1 << 14, 0), (1 << 14, 0)
        whole = run()
        blocks.FLAT, blocks.VOLUME = (side, halos[0]), (side, halos[1])
        tiling = blocks.split(image.shape)
        for name, solve.MOST_NODES in (("", 1 << 17), (", contracted", 0)):
            tiled = run(out=np.zeros_like(whole))
            information = region_scores(tiled, whole[None]).variation_of_information
            counts, seams = (whole.max(), tiled.max()), (on_seams(whole, tiling), on_seams(tiled, tiling))
            print(f"{model}, {image.shape}, {len(tiling)}{name}: {information:.3f};", *counts, ";", *seams, flush=True)


def large_volume(data, model, shape, path):
    """Mirrored copies of a real volume."""
    small = volume(data / VOLUMES[model][0], VOLUMES[model][1])[0]
    array = zarr.create_array(path, shape=shape, dtype=small.dtype, chunks=(64, 128, 128), dimension_names=list("zyx"))
    folded = [mirrored(np.arange(n), [size]) for n, size in zip(small.shape, shape, strict=True)]
    for box in divide(whole_box(shape), (64, 512, 512)):
        array[box] = small[np.ix_(*(one[span] for one, span in zip(folded, box, strict=True)))]
    return array


def large(data, model, shape, folder):
    array, stages = large_volume(data, model, shape, folder / "in.zarr"), {}
    gs.segment(array[:32, :64, :64], axes="ZYX", model=model)

    def note(stage, done, total):
        stages[stage] = time.perf_counter()

    start = time.perf_counter()
    gs.segment(folder / "in.zarr", model=model, out=folder / "labels.zarr", progress=note)
    streamed, peak = (time.perf_counter() - start) / array.size, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        {stage: round(step) for stage, step in zip(stages, np.diff([start, *stages.values()]), strict=True)}, flush=True
    )
    part, start = array[:256, :256, :512], time.perf_counter()
    gs.segment(part, axes="ZYX", model=model, progress=False)
    held = (time.perf_counter() - start) / part.size
    print(f"{array.size / 1e9:.2f} gigavoxels: {streamed * 1e9:.0f} ns per voxel, peak {peak / 1e6:.2f} GB")
    print(f"{part.shape} in memory: {held * 1e9:.0f} ns per voxel, so the ratio is {streamed / held:.2f}")


@contextmanager
def cluster(folder):
    """Gives the scheduler's address, and a function that starts a worker."""
    with ExitStack() as running:

        def start(*words):
            command = [Path(sys.executable).with_name("dask"), *words, "--host", "127.0.0.1", "--no-dashboard"]
            options = ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", folder / "scheduler.json"]
            process = running.enter_context(subprocess.Popen([*command, *options], stderr=subprocess.DEVNULL))
            running.callback(process.kill)
            return process

        start("scheduler", "--port", "0")
        with Client(scheduler_file=folder / "scheduler.json") as client:
            yield client, partial(start, "worker", "--nthreads", "1", "--no-nanny", "--local-directory", folder)


def workers(data, folder):
    image = mosaic(data, 16)
    zarr.create_array(folder / "in.zarr", data=image, chunks=(1024, 1024))
    run = partial(gs.segment, folder / "in.zarr", out=folder / "labels.zarr", overwrite=True, progress=False)
    with cluster(folder) as (client, start):
        times = []
        for count in (1, 2):
            last = start()
            client.wait_for_workers(count)
            expected = run()[:]
            times.append(np.median([seconds(run) for _ in range(3)]))
        print(f"{image.shape}: {times[0]:.1f} s on one worker, {times[1]:.1f} s on two: {times[0] / times[1]:.2f}")
        lost = run(progress=lambda stage, done, total: stage == "segment" and done >= 4 and last.kill())
        print("with a worker lost, equal:", np.array_equal(lost, expected), flush=True)
    command = [Path(sys.executable).with_name("gnnseg"), "segment", folder / "in.zarr", "-o", folder / "killed.zarr"]
    with subprocess.Popen(command) as process:
        while len(list(folder.glob("killed.zarr.unfinished/blocks/*/regions/[0-9]*"))) < 8:
            time.sleep(0.05)
        process.kill()
    assert not (folder / "killed.zarr").exists()
    subprocess.run(command, check=True)
    print("killed and resumed, equal:", np.array_equal(zarr.open(folder / "killed.zarr/0"), expected))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with DSB2018, FlyEM-gala, ISBI2012 and PlantSeg")
    parser.add_argument("what", choices=("quality", "large", "workers"))
    parser.add_argument("--model", choices=VOLUMES, default="membranes")
    parser.add_argument("--shape", type=int, nargs=3, default=(1000, 1000, 1000))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if options.what == "large":
            large(options.data, options.model, tuple(options.shape), Path(name))
        else:
            quality(options.data) if options.what == "quality" else workers(options.data, Path(name))
