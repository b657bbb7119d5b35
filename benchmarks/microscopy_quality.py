"""The scores of `nuclei` and `membranes` at their default settings, on data that they have not learned from."""

import argparse
from pathlib import Path

import h5py
import numpy as np
from elf.evaluation import matching, variation_of_information
from PIL import Image

import napari_gnnseg as gs


def ap50(labels, truth):
    return matching(labels, truth, 0.5)["segmentation_accuracy"]


def main(data):
    scores, grey = [], []
    for path in sorted((data / "DSB2018/test/images").glob("*.png")):
        image, truth = (
            np.asarray(Image.open(data / "DSB2018/test" / kind / path.name)) for kind in ("images", "labels")
        )
        scores.append(ap50(gs.segment(image, model="nuclei"), truth))
        grey.append(image.ndim == 2)
    scores, grey = np.array(scores), np.array(grey)
    print(
        f"DSB2018 test, AP50: {scores.mean():.3f}"
        f"; {grey.sum()} grey {scores[grey].mean():.3f}; colour {scores[~grey].mean():.3f}"
    )

    with h5py.File(data / "PlantSeg/1135_mini.h5") as file:
        labels = gs.segment(file["raw"], axes="ZYX", spacing=file["raw"].attrs["element_size_um"])
        print(f"PlantSeg nuclei, AP50: {ap50(labels, file['label'][()]):.3f}")

    with h5py.File(data / "FlyEM-gala/test-image.h5") as image, h5py.File(data / "FlyEM-gala/test-gt.lzf.h5") as file:
        labels, truth = gs.segment(image["stack"], axes="ZYX", model="membranes"), file["stack"][()]
    split, merge = variation_of_information(labels[truth > 0], truth[truth > 0])
    print(f"FlyEM test, VI without label 0: {split + merge:.3f} (split {split:.3f}, merge {merge:.3f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with DSB2018, FlyEM-gala and PlantSeg")
    main(parser.parse_args().data)
