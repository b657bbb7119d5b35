"""How whole default calls fare on one core and two, on a busy machine, from a cold start, and at ten times the size.

Run it on an idle machine, where it takes about five minutes. Each way of running has its own process. The processes
take turns, so that a change in the machine's speed meets them all alike, and each time is a median.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path

import cv2
import h5py
import numpy as np
import skimage.data
from PIL import Image

HERE = Path(__file__).resolve().parents[1]
MEGAPIXELS = ("nuclei", "cells", "photo")
FEATURES = ("time-lapse", "photo-large", "video", "refine", "train")
PARTS = ("older", "cores", "busy", "cold", "growth")
COMMAND = "import sys; from napari_gnnseg.cli import main; sys.exit(main())"


def mirrored(image, shape):
    part = image[tuple(map(slice, shape))]
    return np.pad(part, [(0, new - old) for new, old in zip(shape, part.shape, strict=True)], mode="symmetric")


def inputs(data):
    """Return each case's image and options."""
    nuclei = (np.asarray(Image.open(path)) for path in sorted((data / "DSB2018/train/images").glob("*.png")))
    nuclei = next(image for image in nuclei if image.shape == (256, 256))
    cells = np.asarray(Image.open(min((data / "microscopy/cells/LIVECell/train/images").iterdir())))
    with h5py.File(data / "PlantSeg/1135_mini.h5") as file:
        volume, in_3d = file["raw"][()], {"axes": "ZYX", "spacing": file["raw"].attrs["element_size_um"]}
    return {
        "nuclei": (mirrored(nuclei, (1024, 1024)), {}),
        "cells": (mirrored(cells, (1024, 1024)), {}),
        "photo": (cv2.resize(skimage.data.coffee(), (1254, 836), interpolation=cv2.INTER_CUBIC), {}),
        "3D nuclei": (volume, in_3d),
        "large nuclei": (mirrored(nuclei, (3238, 3238)), {}),
        "large 3D nuclei": (mirrored(volume, (100, 316, 316)), in_3d),
    }


def other_features(gs):
    """Return a call of each of the `FEATURES`, on the samples."""
    from napari_gnnseg.plugin import samples

    lapse, (movie, masks) = samples.time_lapse()[0][0], (layer[0][:12] for layer in samples.noisy_masks())
    options = {"device": "cpu", "progress": False}
    labels = cache(partial(gs.segment, lapse, axes="TYX", **options))
    return {
        "time-lapse": partial(gs.segment, lapse, axes="TYX", **options),
        "photo-large": partial(gs.segment, skimage.data.chelsea(), model="photo-large", **options),
        "video": partial(gs.segment, movie[:5], axes="TYXC", model="video", **options),
        "refine": partial(gs.refine, masks, image=movie, **options),
        "train": lambda: gs.train(lapse[0], np.asarray(labels()[0]), base="nuclei", steps=20, **options),
    }


def serve(data):
    """Run each case that is named on the input, and answer with the seconds on the clock and of CPU time."""
    import torch

    import napari_gnnseg as gs

    cv2.setNumThreads(torch.get_num_threads())
    cases = inputs(data)
    for name in (*MEGAPIXELS, "3D nuclei"):
        image, options = cases[name]
        gs.segment(image[:8, :32, :32] if options else image, **options, device="cpu", progress=False)
    calls = other_features(gs)
    for name, (image, options) in cases.items():
        calls[name] = partial(gs.segment, image, **options, device="cpu", progress=False)
    print("ready", flush=True)
    for line in sys.stdin:
        start = np.array([time.perf_counter(), time.process_time()])
        calls[line.strip()]()
        print(json.dumps(([time.perf_counter(), time.process_time()] - start).tolist()), flush=True)


def environment(checkout, cores):
    found = os.environ | {"PYTHONPATH": f"{checkout / 'src'}{os.pathsep}{checkout}", "OMP_NUM_THREADS": str(cores)}
    # An installed package has its bytecode.
    found.pop("PYTHONDONTWRITEBYTECODE", None)
    return found


class Workers(ExitStack):
    """Starts a process for each checkout and number of cores, when it is first needed."""

    def __init__(self, data):
        super().__init__()
        self.data, self.started = data, {}

    def get(self, checkout, cores, copy=0):
        if (key := (checkout, cores, copy)) not in self.started:
            words, pipes = [sys.executable, __file__, self.data, "--serve"], subprocess.PIPE
            process = subprocess.Popen(words, env=environment(checkout, cores), stdin=pipes, stdout=pipes, text=True)
            self.started[key] = self.enter_context(process)
            if not process.stdout.readline():
                raise SystemExit(f"The code in {checkout} did not start.")
        return self.started[key]


def run(case, *workers):
    """Return the mean seconds on the clock and of CPU time, with all the ``workers`` running at once."""
    for worker in workers:
        print(case, file=worker.stdin, flush=True)
    return np.mean([json.loads(worker.stdout.readline()) for worker in workers], axis=0)


def in_turns(repeats, *calls):
    return np.median([[call() for call in calls] for _ in range(repeats)], axis=0)


def compare(title, first, second):
    (clock, cpu), (other_clock, other_cpu) = first, second
    in_cpu_time = f"in CPU time {cpu:.2f} / {other_cpu:.2f} s = {cpu / other_cpu:.2f}"
    print(
        f"  {title:16} {clock:6.2f} / {other_clock:5.2f} s = {clock / other_clock:5.2f}   ({in_cpu_time})", flush=True
    )


def beside_older(workers, older, repeats):
    print("The older checkout / this one, on one core. The aim is at least 2 for nuclei and cells.")
    old, new = workers.get(older, 1), workers.get(HERE, 1)
    for case in (*MEGAPIXELS, "3D nuclei"):
        count = repeats if case in MEGAPIXELS else 1
        compare(case, *in_turns(count, lambda case=case: run(case, old), lambda case=case: run(case, new)))


def on_two_cores(workers, repeats):
    print("One core / two. The aim is at least 1.7.")
    one, two, second = workers.get(HERE, 1), workers.get(HERE, 2), workers.get(HERE, 1, copy=1)
    for case in MEGAPIXELS:
        compare(case, *in_turns(repeats, lambda case=case: run(case, one), lambda case=case: run(case, two)))
    alone, both = in_turns(repeats, lambda: run("nuclei", one), lambda: run("nuclei", one, second))
    print(f"  Two separate processes get {2 * alone[0] / both[0]:.2f}, which is the most that this machine gives.")


@contextmanager
def busy_cores(count):
    """Keep ``count`` other processes computing."""
    with ExitStack() as stack:
        for _ in range(count):
            words = [sys.executable, "-uc", "print()\nwhile True: pass"]
            process = stack.enter_context(subprocess.Popen(words, stdout=subprocess.PIPE))
            stack.callback(process.kill)
            process.stdout.readline()
        yield


def on_busy_machine(workers, cores, repeats):
    print(f"With all {cores} cores busy / idle. The aim is at most 3.")
    worker = workers.get(HERE, cores)

    def when_busy(case):
        with busy_cores(cores):
            return run(case, worker)

    for case in (*MEGAPIXELS, *FEATURES):
        run(case, worker)
        count = repeats if case in MEGAPIXELS else min(repeats, 3)
        compare(case, *in_turns(count, partial(when_busy, case), partial(run, case, worker)))


def from_cold_start(data, cores, repeats):
    print("The command on a small image / importing torch. The aim is at most 2.")

    def seconds(*words):
        start, before = time.perf_counter(), os.times()
        subprocess.run([sys.executable, "-c", *words], env=environment(HERE, cores), check=True, capture_output=True)
        after = os.times()
        return time.perf_counter() - start, sum(after[2:4]) - sum(before[2:4])

    with tempfile.TemporaryDirectory() as folder:
        for case, image in (("nuclei", inputs(data)["nuclei"][0][:256, :256]), ("photo", skimage.data.chelsea())):
            Image.fromarray(image).save(path := f"{folder}/{case}.png")
            words = COMMAND, "segment", path, "-o", f"{folder}/{case}.tif", "--overwrite", "--device", "cpu"
            compare(case, *in_turns(repeats, lambda words=words: seconds(*words), lambda: seconds("import torch")))


def at_ten_times_the_size(workers, cores):
    print("A tenth of the time at ten times the size / the time. The aim is at most 1.2.")
    worker = workers.get(HERE, cores)
    for case in ("nuclei", "3D nuclei"):
        (small,) = in_turns(3, lambda case=case: run(case, worker))
        compare(case, run(f"large {case}", worker) / 10, small)


def main(data, older, parts, repeats):
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with Workers(data) as workers:
        if "older" in parts and older is not None:
            beside_older(workers, older.resolve(), repeats)
        if "cores" in parts:
            on_two_cores(workers, repeats)
        if "busy" in parts:
            on_busy_machine(workers, cores, repeats)
        if "cold" in parts:
            from_cold_start(data, cores, min(repeats, 3))
        if "growth" in parts:
            at_ten_times_the_size(workers, cores)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with DSB2018, PlantSeg and microscopy")
    parser.add_argument("--older", type=Path, metavar="CHECKOUT", help="also compare with the code in this folder")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = vars(parser.parse_args())
    serve(options["data"]) if options.pop("serve") else main(**options)
