"""The time of `gs.refine` beside that of optical flow, its cost for many cells, and the memory of a long stream."""

import argparse
import itertools
import resource
import time
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import napari_gnnseg as gs


def read(folder):
    return np.stack([np.asarray(Image.open(path)) for path in sorted(folder.iterdir())])


def per_frame(frames, call, *arguments, **options):
    start = time.perf_counter()
    call(*arguments, **options)
    return 1000 * (time.perf_counter() - start) / frames


def flow_both_ways(grey):
    solver = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    for a, b in itertools.pairwise(grey):
        solver.calc(a, b, None), solver.calc(b, a, None)


def cells(per_side, frames=24, side=1024):
    """Drifting discs of radius 9, one in ten of them missing from each frame, and their movie."""
    t, y, x = np.ogrid[:frames, :side, :side]
    x = x + t
    ids = 1 + y // 32 * 64 + x // 32
    truth = ids * (np.hypot(y % 32 - 16, x % 32 - 16) < 9) * (y < 32 * per_side) * (x < 32 * per_side)
    movie = np.random.default_rng(0).normal(50 + 100 * (truth > 0), 10).astype(np.uint8)
    return (truth * ((ids + t) % 10 > 0)).astype(np.int32), movie


def clip(data, sequence):
    return read(data / "Results/Segmentations/480p/pdb" / sequence), read(data / "JPEGImages/480p" / sequence)


def speed(data):
    masks, movie = clip(data, "libby")
    gs.refine(masks[:8], image=movie[:8], progress=False)
    print("ms per frame:            flow both ways, with the movie, alone")
    rows = []
    for folder in sorted((data / "JPEGImages/480p").iterdir()):
        masks, movie = clip(data, folder.name)
        flow = per_frame(len(masks), flow_both_ways, [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in movie])
        rows.append([flow, *(per_frame(len(masks), gs.refine, masks, image=x, progress=False) for x in (movie, None))])
        print(f"{folder.name:24}", np.round(rows[-1]), f"{rows[-1][1] / flow:.1f} times the flow", flush=True)
    mean = np.mean(rows, 0)
    print(f"{'mean':24}", mean.round(), f"{mean[1] / mean[0]:.1f} times the flow")
    for per_side in (1, 10, 30):
        masks, movie = cells(per_side)
        times = [per_frame(len(masks), gs.refine, masks, image=x, progress=False) for x in (movie, None)]
        print(f"{per_side**2} cells in 1024x1024:", np.round(times))


def memory(data, frames):
    masks, movie = clip(data, "car-shadow")
    there_and_back = [*range(len(masks)), *range(len(masks) - 2, 0, -1)]
    order = list(itertools.islice(itertools.cycle(there_and_back), frames))
    count = sum(1 for _ in gs.refine_stream((masks[t] for t in order), image=(movie[t] for t in order)))
    print(f"{count} frames: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB at the peak")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="DAVIS 2016, with PDB's masks in Results/Segmentations/480p/pdb")
    parser.add_argument("--stream", type=int, metavar="FRAMES", help="measure the memory of a stream instead")
    options = parser.parse_args()
    memory(options.data, options.stream) if options.stream else speed(options.data)
