"""The FBMS-59 data set: a folder per sequence, with its frames and a GroundTruth folder for a few of them."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from napari_gnnseg.io.movies import frame_paths
from napari_gnnseg.metrics.masks import jaccard

_SPLITS = {"train": "Trainingset", "val": "Trainingset", "test": "Testset"}


def sequences(data: Path, split: str | None) -> list[Path]:
    """List the sequences in ``data``, or in its Testset or Trainingset. The list is empty for another data set."""
    folders = (sorted(top.glob("*/GroundTruth")) for top in (data, data / _SPLITS[split or "test"]))
    # Some file systems ignore case, and BSDS500 has a groundTruth too.
    return [truth.parent for truth in next(filter(None, folders), []) if _annotations(truth.parent)]


def score_sequence(sequence: Path, labels: Iterable[np.ndarray]) -> float:
    """Return the mean J over the annotated frames, with all objects as foreground. ``labels`` has every frame."""
    truths = {
        _number(path): np.asarray(Image.open(path).convert("RGB")) @ [1 << 16, 1 << 8, 1]
        for path in _annotations(sequence)
    }
    # The background is black in some sequences, and white or grey in others. It has the most of the border.
    border = np.concatenate([side for truth in truths.values() for side in (*truth[[0, -1]], *truth.T[[0, -1]])])
    colours, counts = np.unique(border, return_counts=True)
    numbers = [_number(path) for path in frame_paths(sequence)]
    if lacking := set(truths) - set(numbers):
        raise ValueError(f"{sequence} has a ground truth for frame {min(lacking)}, but no such frame.")
    pairs = ((found, truths[number]) for number, found in zip(numbers, labels, strict=True) if number in truths)
    return float(np.mean([jaccard(found > 0, truth != colours[counts.argmax()]) for found, truth in pairs]))


def _annotations(sequence: Path) -> list[Path]:
    """List a sequence's ground truth images, without the PROB files, which hold the annotators' confidence."""
    files = sorted((sequence / "GroundTruth").glob("[!.]*[0-9]*"))
    return [path for path in files if path.suffix.lower() in (".pgm", ".ppm", ".png") and "PROB" not in path.name]


def _number(path: Path) -> int:
    """Return the last number in a file's name, or -1 if it has none."""
    return int((re.findall(r"\d+", path.stem) or [-1])[-1])
