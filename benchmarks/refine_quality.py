"""The gain in J from `gs.refine`, and from the plain published filter, on six published methods' DAVIS 2016 masks."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

import napari_gnnseg as gs
from graph_ops import fuse_masks, spectral_filter
from napari_gnnseg.core.flow import optical_flow
from napari_gnnseg.core.options import WEIGHTS
from napari_gnnseg.metrics.masks import jaccard
from napari_gnnseg.models.refiner import load_refiner
from napari_gnnseg.refinement import boundaries, stream
from napari_gnnseg.refinement.model_evidence import moving_foreground

METHODS = ["pdb", "lvo", "fseg", "onavos", "osvoss", "premvos"]
INPUTS = [*METHODS, "truth", "corrupted"]
TUNING = ["blackswan", "car-shadow", "drift-chicane", "horsejump-high", "libby"]
WAYS = ["movie", "no-iteration", "video", "alone", "plain"]


def corrupt(truth, seed=0):
    """Five holes in the object and five specks outside it, of radius 12, in each frame; every tenth frame emptied."""
    rng, masks = np.random.default_rng(seed), truth.astype(np.uint8)
    for mask, true in zip(masks, truth, strict=True):
        for value in (0, 1):
            if len(places := np.argwhere(true != value)):
                for y, x in places[rng.integers(len(places), size=5)].tolist():
                    cv2.circle(mask, (x, y), 12, value, -1)
    masks[5::10] = 0
    return masks > 0


def read_movie(data, sequence, frames=None):
    paths = sorted((data / "JPEGImages/480p" / sequence).glob("*.jpg"))[:frames]
    return np.stack([np.asarray(Image.open(path)) for path in paths])


def read_masks(data, sequence, method, frames=None):
    """A method's masks, or the truth. A frame that the method lacks is empty."""
    paths = sorted((data / "Annotations/480p" / sequence).glob("*.png"))[:frames]
    empty = np.zeros_like(Image.open(paths[0]), bool)
    if method != "truth":
        paths = [data / "Results/Segmentations/480p" / method / sequence / path.name for path in paths]
    return np.stack([np.asarray(Image.open(path)) > 0 if path.exists() else empty for path in paths])


def flow_of(movie):
    return optical_flow(np.stack([cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in movie]))


def mean_j(masks, truth):
    """In points, and without the first and last frames, as in the official protocol."""
    return 100 * np.mean(list(map(jaccard, masks[1:-1], truth[1:-1])))


def published_filter(unary, flow):
    """SFSeg as published: S = F = X is the soft mask, with warping, and each frame rescaled between iterations."""
    x = unary
    for _ in range(4):
        x = spectral_filter(unary, start=x, kernel=(3, 5, 5), iterations=1, flow=flow)
        low, high = (end[:, None, None] for end in x.flatten(1).aminmax(dim=1))
        x = (10 * ((x - low) / (high - low) - 0.4)).sigmoid()
    return (x > 0.5).numpy()


def score(options, sequence):
    """J as (inputs, the input itself and each way)."""
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    movie, seen = read_movie(options.data, sequence, options.frames), {}
    flow = flow_of(movie) if "plain" in options.ways else None
    refiner = load_refiner(torch.device("cpu"), options.refiner)
    unfiltered = deepcopy(refiner)
    unfiltered.large.iterations = unfiltered.small.iterations = 0

    def watched(model, frames, tick):
        """What the model sees in a window does not depend on the masks, so all methods share it."""
        if (key := frames[:, ::9, ::9].tobytes()) not in seen:
            seen[key] = moving_foreground(model, frames, tick)
        return seen[key]

    def refine(masks, filters=refiner, **more):
        stream.moving_foreground, boundaries.load_refiner = watched, lambda _: filters
        return gs.refine(masks, device="cpu", progress=False, **more)

    clean = {
        "input": lambda masks: masks,
        "movie": partial(refine, image=movie),
        "no-iteration": partial(refine, image=movie, filters=unfiltered),
        "video": partial(refine, image=movie, model=options.model),
        "alone": refine,
        "plain": lambda masks: published_filter(fuse_masks(torch.from_numpy(masks)[:, None]), flow),
    }
    *inputs, truth = (read_masks(options.data, sequence, method, options.frames) for method in [*METHODS, "truth"])
    ways = [clean[way] for way in ["input", *options.ways]]
    return [[mean_j(way(masks), truth) for way in ways] for masks in [*inputs, truth, corrupt(truth)]]


def show(title, table, ways):
    print(f"\n{title:24}", *(f"{name:>9}" for name in [*INPUTS, "mean gain", "recovered"]))
    print(f"{'input':24}", *(f"{value:9.2f}" for value in table[:, 0]))
    for way, gains in zip(ways, (table[:, 1:] - table[:, :1]).T, strict=True):
        summary = f"{gains[:6].mean():+9.2f} {gains[-1] / (100 - table[-1, 0]):9.1%}"
        print(f"{way:24}", *(f"{gain:+9.2f}" for gain in gains), summary)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="DAVIS 2016, with the masks in Results/Segmentations/480p")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--tuning", action="store_true", help="only the sequences that settings are chosen on")
    parser.add_argument("--frames", type=int, help="only the first so many frames of each sequence")
    parser.add_argument("--refiner", type=Path, default=WEIGHTS / "refiner", help="the folder of the learned filter")
    parser.add_argument("--model", default="video", help="the name or folder of the model for the way called video")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    names = TUNING if options.tuning else sorted(x.name for x in (options.data / "JPEGImages/480p").iterdir())
    with ProcessPoolExecutor(options.workers) as pool:
        scores = np.array(list(pool.map(partial(score, options), names)))
    show(f"all {len(names)} sequences", scores.mean(0), options.ways)
    if others := [name not in TUNING for name in names] if not options.tuning else []:
        show(f"the {sum(others)} not tuned on", scores[others].mean(0), options.ways)
