"""Whole `nuclei` and `membranes` calls beside elf's grid multicut, their growth with size, and their memory."""

import argparse
import resource
import time
from pathlib import Path

import bioimage_cpp as bic
import h5py
import numpy as np
import torch
from elf.segmentation.multicut import compute_edge_costs, multicut_gaec
from PIL import Image
from scipy import ndimage

import napari_gnnseg as gs
from graph_ops import Grid


def seconds(call, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return np.median(times)


def elf_seconds(image, repeats):
    """Only building and solving. The costs, from differences of the smoothed image, are made beforehand."""
    pairs = torch.stack(Grid(image.shape).edges(), 1).numpy()
    squared = np.square(np.diff(ndimage.gaussian_filter(image.astype(float), 1.5).ravel()[pairs])[:, 0])
    costs, pairs = compute_edge_costs(squared / (squared + np.percentile(squared, 80) + 1e-9)), pairs.astype(np.uint64)
    return seconds(lambda: multicut_gaec(bic.graph.UndirectedGraph.from_edges(image.size, pairs), costs), repeats)


def mirrored(image, shape):
    return np.pad(image, [(0, new - old) for new, old in zip(shape, image.shape, strict=True)], mode="symmetric")


def volume(path, name):
    with h5py.File(path) as file:
        return file[name][()], file[name].attrs.get("element_size_um")


def cases(data):
    """The model, a real image, its spacing, and a shape that is ten times as large."""
    images = (np.asarray(Image.open(path)) for path in sorted((data / "DSB2018/test/images").glob("*.png")))
    grey = {image.shape: image for image in images if image.ndim == 2}
    yield "nuclei", grey[256, 256], None, (810, 810)
    yield "nuclei", grey[520, 696], None, (1645, 2200)
    yield "nuclei", *volume(data / "PlantSeg/1135_mini.h5", "raw"), (100, 316, 316)
    section = np.asarray(Image.open(data / "ISBI2012/image/29.png"))
    yield "membranes", section, None, (1620, 1620)
    yield "membranes", *volume(data / "FlyEM-gala/test-image.h5", "stack"), (108, 215, 431)


def speed(data):
    print("model, shape: seconds; times as fast as elf; time per voxel at ten times the size")
    for model, image, spacing, large in cases(data):

        def run(array, model=model, spacing=spacing):
            return lambda: gs.segment(array, axes="ZYX"[-array.ndim :], spacing=spacing, model=model, progress=False)

        run(image)()
        repeats, bigger = 5 if image.ndim == 2 else 1, mirrored(image, large)
        own, growth = seconds(run(image), 5), seconds(run(bigger), repeats) * image.size / bigger.size
        print(
            f"{model}, {image.shape}: {own:.3f}; {elf_seconds(image, repeats) / own:.1f}; {growth / own:.2f}",
            flush=True,
        )


def memory(data, model):
    _, image, spacing, _ = next(case for case in cases(data) if case[0] == model and case[1].ndim == 3)
    stack = mirrored(image, (100, 1024, 1024))
    took = seconds(lambda: gs.segment(stack, axes="ZYX", spacing=spacing, model=model, progress=False))
    print(f"{model}: {took:.0f} s, peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with DSB2018, FlyEM-gala, ISBI2012 and PlantSeg")
    parser.add_argument("--memory", metavar="MODEL", help="segment a 100x1024x1024 stack instead")
    options = parser.parse_args()
    memory(options.data, options.memory) if options.memory else speed(options.data)
