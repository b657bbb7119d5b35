"""Teach a model from one image of a set, and score it on the set's other images before and after.

    python benchmarks/teaching.py DATA/microscopy/cells/epithelium germband_t0 lec_t0 lec_t2 --base nuclei

Only the set's training split is read. For a fair result, ``--base`` must never have seen the set.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import napari_gnnseg as gs
from napari_gnnseg.core.options import TRAINING_STEPS
from napari_gnnseg.io.registry import read_image
from napari_gnnseg.metrics.instances import ap50
from napari_gnnseg.models.model import Model

Pair = tuple[np.ndarray, np.ndarray]


def read(folder: Path, name: str) -> Pair:
    """Return an image and its labels, which are -1 where nothing was labelled."""
    image = read_image(next((folder / "train/images").glob(f"{name}.*"))).data
    labels = read_image(next((folder / "train/labels").glob(f"{name}.*")), ids=True).data.astype(np.int32)
    for known in (folder / "train/known").glob(f"{name}.*"):
        labels[(read_image(known).data == 0) & (labels == 0)] = -1
    return image, labels


def crop(image: np.ndarray, labels: np.ndarray, side: int) -> Pair:
    """Cut a square out around the middle of the labelled objects."""
    middle = np.median(np.argwhere(labels > 0), axis=0).astype(int)
    starts = np.minimum(middle - side // 2, np.subtract(labels.shape, side)).clip(0)
    box = tuple(slice(start, start + side) for start in starts)
    return image[box], labels[box]


def describe(model: str | Model, pairs: list[Pair]) -> str:
    """Return the model's mean AP50, and that of each image."""
    scores = [ap50(gs.segment(image, model=model, progress=False), labels) for image, labels in pairs]
    return f"{np.mean(scores):.3f} ({', '.join(f'{score:.2f}' for score in scores)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the set")
    parser.add_argument("taught", help="the name of the image to teach from")
    parser.add_argument("scored", nargs="+", help="the names of the images to score")
    parser.add_argument("--base", default="nuclei", help="the model to start from")
    parser.add_argument("--beside", help="another model to score, for comparison")
    parser.add_argument("--steps", type=int, default=TRAINING_STEPS)
    parser.add_argument("--side", type=int, default=512, help="the side of the scored part of each image")
    options = parser.parse_args()

    image, labels = read(options.folder, options.taught)
    pairs = [crop(*read(options.folder, name), options.side) for name in options.scored]
    print("before:", describe(options.base, pairs))
    start = time.process_time()
    sparse = bool((labels < 0).any())
    model = gs.train(image, labels.clip(0), base=options.base, sparse=sparse, steps=options.steps, progress=False)
    print(f"teaching: {time.process_time() - start:.1f} s of CPU, sparse={sparse}, {model.config.validation}")
    print("after:", describe(model, pairs))
    if options.beside:
        print(f"{options.beside}:", describe(options.beside, pairs))


if __name__ == "__main__":
    main()
