"""The scores of the microscopy models on the test splits, and how often the right model is chosen.

No option is given but the axes and the spacing, unless --nuclei or --cells names a model.
"""

import argparse
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import tifffile
from elf.evaluation import matching, variation_of_information
from PIL import Image

import napari_gnnseg as gs
from napari_gnnseg.core.devices import resolve_device
from napari_gnnseg.io.source import Source
from napari_gnnseg.plan import choose_model


def read(path):
    return tifffile.imread(path) if path.suffix == ".tif" else np.asarray(Image.open(path))


def examples(folder):
    """Yield each image with its labels and its options. Pixels that nobody labelled are -1."""
    for path in sorted((folder / "images").iterdir()):
        truth = read(next((folder / "labels").glob(f"{path.stem}.*"))).astype(np.int32)
        if (folder / "known").is_dir():
            truth[(read(next((folder / "known").glob(f"{path.stem}.*"))) == 0) & (truth == 0)] = -1
        # The only volumes are those of BBBC050.
        yield read(path), truth, {"axes": "ZYX", "spacing": (2.0, 0.8, 0.8)} if truth.ndim == 3 else {}


def plantseg(data):
    with h5py.File(data / "PlantSeg/1135_mini.h5") as file:
        options = {"axes": "ZYX", "spacing": file["raw"].attrs["element_size_um"]}
        yield file["raw"][()], file["label"][()].astype(np.int32), options


def ap50(labels, truth):
    """Return elf's AP50, without the objects that lie mostly where nobody labelled."""
    unknown = np.bincount(labels.ravel(), (truth < 0).ravel()) > np.bincount(labels.ravel()) / 2
    return matching(np.where(unknown[labels], 0, labels), truth.clip(0), 0.5)["segmentation_accuracy"]


def score_sets(kind, sets, model):
    means = []
    for name, found in sets.items():
        scores, chosen = [], Counter()
        for image, truth, options in found:
            graph = gs.build_graph(image, model=model, progress=False, **options)
            scores.append(ap50(graph.cut(), truth))
            chosen[graph.model] += 1
        means.append(np.mean(scores))
        print(f"{kind:7} {name:12} AP50 {means[-1]:.3f}   {dict(chosen)}", flush=True)
    print(f"{kind:7} {'mean':12} AP50 {np.mean(means):.3f}")


def score_membranes(data):
    with h5py.File(data / "FlyEM-gala/test-image.h5") as image, h5py.File(data / "FlyEM-gala/test-gt.lzf.h5") as file:
        graph, truth = gs.build_graph(image["stack"], axes="ZYX", progress=False), file["stack"][()]
    split, merge = variation_of_information(graph.cut()[truth > 0], truth[truth > 0])
    print(f"FlyEM, by {graph.model}: VI without label 0 {split + merge:.3f} (split {split:.3f}, merge {merge:.3f})")


def count_photographs(data):
    paths = sorted((data / "BSDS500/images/test").glob("*.jpg"))
    for mode in ("RGB", "L"):
        images = (np.asarray(Image.open(path).convert(mode)) for path in paths)
        chosen = Counter(choose_model(Source(image, None, None), resolve_device("auto")) for image in images)
        print(f"BSDS500 as {mode}: {dict(chosen)}")


def main(data, parts, nuclei, cells):
    def test_splits(kind):
        return {folder.parent.name: examples(folder) for folder in sorted(data.glob(f"microscopy/{kind}/*/test"))}

    if "nuclei" in parts:
        sets = {"DSB2018": examples(data / "DSB2018/test"), **test_splits("nuclei"), "PlantSeg": plantseg(data)}
        score_sets("nuclei", sets, nuclei)
    if "cells" in parts:
        score_sets("cells", test_splits("cells"), cells)
    if "membranes" in parts:
        score_membranes(data)
    if "photo" in parts:
        count_photographs(data)


if __name__ == "__main__":
    kinds = ["nuclei", "cells", "membranes", "photo"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with microscopy, DSB2018, FlyEM-gala, PlantSeg and BSDS500")
    parser.add_argument("--parts", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--nuclei", help="the model for the sets of nuclei")
    parser.add_argument("--cells", help="the model for the sets of cells")
    main(**vars(parser.parse_args()))
