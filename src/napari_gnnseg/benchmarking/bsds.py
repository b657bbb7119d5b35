"""Folders in the layout of the Berkeley Segmentation Data Set."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.io import loadmat

from napari_gnnseg.io.registry import read_image


@dataclass(frozen=True)
class Example:
    """One photograph, and the file with its annotators' segmentations."""

    image_path: Path
    truth_path: Path

    def image(self) -> np.ndarray:
        return read_image(self.image_path).data

    def truths(self) -> np.ndarray:
        return read_truths(self.truth_path)


def examples(folder: Path, split: str) -> list[Example]:
    """List the examples in ``folder/images/split``, in name order."""
    images = sorted((folder / "images" / split).glob("*.jpg"))
    found = [Example(path, folder / "groundTruth" / split / f"{path.stem}.mat") for path in images]
    if not found:
        raise ValueError(
            f"{folder} has no images/{split}/*.jpg. Pass the folder of BSDS500 that holds images and groundTruth."
        )
    for example in found:
        if not example.truth_path.is_file():
            raise ValueError(f"{example.truth_path} is missing: {example.image_path.name} has no ground truth.")
    return found


def read_truths(path: Path, field: str = "Segmentation") -> np.ndarray:
    """Read each annotator's ``Segmentation`` or ``Boundaries``, as (annotators, Y, X)."""
    return np.stack([truth[field][0, 0] for truth in _matlab_array(path, "groundTruth")])


def read_segmentations(path: Path) -> list[np.ndarray]:
    """Read the label images, one per setting, of a result file in the official format."""
    return list(_matlab_array(path, "segs"))


def _matlab_array(path: Path, name: str) -> np.ndarray:
    try:
        return loadmat(path)[name].ravel()
    except Exception as error:  # scipy raises many kinds on a damaged file.
        raise ValueError(f"{path} is not a MATLAB file with a cell array {name!r}: {error}") from error
