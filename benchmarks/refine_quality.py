"""The gain in J from `gs.refine`, and from the plain published filter, on six published methods' DAVIS 2016 masks."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

import napari_gnnseg as gs
from graph_ops import fuse_masks, spectral_filter
from napari_gnnseg.core.flow import optical_flow
from napari_gnnseg.metrics.masks import jaccard
from napari_gnnseg.refinement import stream
from napari_gnnseg.refinement.model_evidence import VideoEvidence

METHODS = ["pdb", "lvo", "fseg", "onavos", "osvoss", "premvos"]
INPUTS = [*METHODS, "truth", "corrupted"]
TUNING = ["blackswan", "car-shadow", "drift-chicane", "horsejump-high", "libby"]
WAYS = ["movie", "video", "alone", "plain"]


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


def plain(masks, flow):
    """SFSeg as published: S = F = X is the softened mask, with warping, and each frame rescaled between iterations."""
    x = unary = fuse_masks(torch.from_numpy(masks)[:, None])
    for _ in range(4):
        x = spectral_filter(unary, start=x, kernel=(3, 5, 5), iterations=1, flow=flow)
        low, high = (end[:, None, None] for end in x.flatten(1).aminmax(dim=1))
        x = (10 * ((x - low) / (high - low) - 0.4)).sigmoid()
    return (x > 0.5).numpy()


def score(data, ways, sequence):
    """J as (inputs, the input itself and each way)."""
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    paths = sorted((data / "JPEGImages/480p" / sequence).glob("*.jpg"))
    movie = np.stack([np.asarray(Image.open(path)) for path in paths])
    flow = optical_flow(np.stack([cv2.cvtColor(x, cv2.COLOR_RGB2GRAY) for x in movie])) if "plain" in ways else None

    def read(folder):
        files = [folder / sequence / f"{path.stem}.png" for path in paths]
        return np.stack(
            [np.asarray(Image.open(f)) > 0 if f.exists() else np.zeros_like(movie[0, ..., 0], bool) for f in files]
        )

    truth = read(data / "Annotations/480p")
    video, seen = gs.load_model("video"), {}

    def watched(model, frames, tick):
        """What the model sees in a window does not depend on the masks."""
        return seen.get(key := frames[:, ::9, ::9].tobytes()) or seen.setdefault(
            key, VideoEvidence(model, frames, tick)
        )

    stream.VideoEvidence = watched
    clean = {
        "input": lambda masks: masks,
        "movie": partial(gs.refine, image=movie, progress=False),
        "video": partial(gs.refine, image=movie, model=video, progress=False),
        "alone": partial(gs.refine, progress=False),
        "plain": partial(plain, flow=flow),
    }
    inputs = [*(read(data / "Results/Segmentations/480p" / method) for method in METHODS), truth, corrupt(truth)]
    return [
        [100 * np.mean(list(map(jaccard, clean[way](masks)[1:-1], truth[1:-1]))) for way in ["input", *ways]]
        for masks in inputs
    ]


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
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    names = TUNING if options.tuning else sorted(x.name for x in (options.data / "JPEGImages/480p").iterdir())
    with ProcessPoolExecutor(options.workers) as pool:
        scores = np.array(list(pool.map(partial(score, options.data, options.ways), names)))
    show(f"all {len(names)} sequences", scores.mean(0), options.ways)
    if others := [name not in TUNING for name in names] if not options.tuning else []:
        show(f"the {sum(others)} not tuned on", scores[others].mean(0), options.ways)
