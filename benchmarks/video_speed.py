"""The time of the model `video` beside that of its encoders on every frame, and its memory on a long movie."""

import argparse
import resource
import time
from pathlib import Path

import numpy as np
import torch
from composed import read

import napari_gnnseg as gs
from napari_gnnseg.core.devices import fast_dtype
from napari_gnnseg.io.lazy import Frames
from napari_gnnseg.models.encoders.sam_dino import load_networks


@torch.inference_mode()
def encoders(frames=6):
    """Seconds per frame of SAM 2.1 tiny at 384x672 and DINOv2 small at 322x574, in the fastest precision."""
    cpu = torch.device("cpu")
    inputs = [torch.randn(1, 3, *size).to(fast_dtype(cpu)) for size in ((384, 672), (322, 574))]
    times = []
    for _ in range(frames + 1):
        start = time.perf_counter()
        for network, x in zip(load_networks(cpu, "sdpa"), inputs, strict=True):
            network(x)
        times.append(time.perf_counter() - start)
    return np.mean(times[1:])


def speed(data, sequences):
    gs.segment(read(data, "JPEGImages", sequences[0])[:5], axes="TYXC", model="video", device="cpu", progress=False)
    for name in sequences:
        movie, before, start = read(data, "JPEGImages", name), encoders(), time.perf_counter()
        gs.segment(movie, axes="TYXC", model="video", device="cpu", progress=False)
        own, reference = (time.perf_counter() - start) / len(movie), (before + encoders()) / 2
        print(f"{name:16} {1000 * own:.0f} ms per frame, encoders {1000 * reference:.0f}: {own / reference:.2f}")


def memory(data, sequence, count):
    """The sequence plays forward and back. Neither it nor its labels are ever in memory at full length."""
    movie = read(data, "JPEGImages", sequence)
    last = len(movie) - 1
    frames = Frames(
        (count, *movie.shape[1:]),
        np.uint8,
        lambda t: (movie[abs((u + last) % (2 * last) - last)] for u in range(t, count)),
    )

    def peak(stage, done, total):
        if done % (count // 4) == 0:
            peaks[done] = round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, 2)

    peaks = {}
    graph = gs.build_graph(frames, axes="TYXC", model="video", progress=peak)
    ids = [set(np.unique(labels[::4, ::4]).tolist()) - {0} for labels in graph.frames()]
    peak("", count, count)
    print(f"peak GB by frame: {peaks}; {len(set.union(*ids))} ids, of which in every frame: {set.intersection(*ids)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="DAVIS 2016")
    parser.add_argument("--sequences", nargs="+", default=["dog", "kite-surf", "scooter-black"])
    parser.add_argument("--memory", type=int, metavar="FRAMES", help="measure the memory instead")
    options = parser.parse_args()
    memory(options.data, options.sequences[0], options.memory) if options.memory else speed(
        options.data, options.sequences
    )
