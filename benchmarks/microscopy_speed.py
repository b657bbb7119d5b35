"""Whole calls of the microscopy models beside elf, InstanSeg and Cellpose, their growth with size, and their memory.

The option --rivals needs the code of two networks, but neither their weights nor their other dependencies:

    pip install --no-deps --target RIVALS instanseg-torch==0.1.2 cellpose==3.1.1.1 einops
    PYTHONPATH=RIVALS python benchmarks/microscopy_speed.py DATA --rivals

It times our whole default call, with the choice of model and scale, against the other networks alone, on one thread.
They have random weights, and run in float32 without gradients, as their packages run them on a CPU. InstanSeg is
TorchScript and takes the whole image. Cellpose is converted to MKL-DNN and takes overlapping tiles of 224 pixels in
batches of 8: 4 tiles for 256x256 and 36 for 1024x1024. Its time for the whole image in one pass is given too. Neither
rival's normalisation, estimate of size, or way from maps to labels is counted.
"""

import argparse
import importlib.util
import math
import resource
import time
from functools import partial
from pathlib import Path

import bioimage_cpp as bic
import cv2
import h5py
import numpy as np
import torch
from elf.segmentation.multicut import compute_edge_costs, multicut_gaec
from PIL import Image
from scipy import ndimage
from threadpoolctl import threadpool_limits
from torch.utils.mkldnn import to_mkldnn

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


def load_file(package, path):
    """Import one file of a package without the rest, which needs more dependencies."""
    found = importlib.util.find_spec(package)
    if found is None:
        raise SystemExit(f"{package} is not installed. See --help.")
    spec = importlib.util.spec_from_file_location(package, Path(found.origin).parent / path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def cellpose_batches(side):
    """The input that `cellpose.core.run_net` makes of a square image, which it first pads by 8 pixels all round."""
    tiles = math.ceil(1.2 * (side + 16) / 224) ** 2
    return torch.rand(tiles, 2, 224, 224).split(8)


def rival_calls(side):
    """InstanSeg, Cellpose in tiles and Cellpose in one pass, each for a square image."""
    unet = load_file("instanseg", "utils/models/InstanSeg_UNet.py").InstanSeg_UNet
    instanseg = torch.jit.trace(unet(3, [[2, 2, 1]], layers=[256, 128, 64, 32]).eval(), torch.rand(1, 3, 32, 32))
    cpnet = load_file("cellpose", "resnet_torch.py").CPnet
    cellpose = to_mkldnn(cpnet([2, 32, 64, 128, 256], 3, sz=3, mkldnn=True).eval())
    # TorchScript optimises itself during the first two calls.
    for _ in range(2):
        instanseg(torch.rand(1, 3, 32, 32))
        cellpose(torch.rand(1, 2, 32, 32))
    image, batches = torch.rand(1, 3, side, side), cellpose_batches(side)
    return {
        "InstanSeg": partial(instanseg, image),
        "Cellpose in tiles": lambda: [cellpose(batch)[0] for batch in batches],
        "Cellpose in one pass": partial(cellpose, image[:, :2].contiguous()),
    }


def rivals(data):
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    threadpool_limits(1)
    nuclei = (np.asarray(Image.open(path)) for path in sorted((data / "DSB2018/train/images").glob("*.png")))
    images = {
        "nuclei": next(image for image in nuclei if image.shape == (256, 256)),
        "cells": np.asarray(Image.open(min((data / "microscopy/cells/LIVECell/train/images").iterdir()))),
    }
    for side, repeats in ((256, 3), (1024, 1)):
        with torch.no_grad():
            others = {name: seconds(call, repeats) for name, call in rival_calls(side).items()}
        print(f"{side}x{side}: " + ", ".join(f"{name} {took:.2f} s" for name, took in others.items()))
        for subject, image in images.items():
            square = mirrored(image[:side, :side], (side, side))
            chosen = gs.build_graph(square, progress=False).model
            own = seconds(partial(gs.segment, square, progress=False), 2 * repeats + 1)
            ratios = ", ".join(f"{took / own:.1f}x {name}" for name, took in others.items())
            print(f"  an image of {subject}, by `{chosen}`: {own:.3f} s, {ratios}", flush=True)


def memory(data, model):
    _, image, spacing, _ = next(case for case in cases(data) if case[0] == model and case[1].ndim == 3)
    stack = mirrored(image, (100, 1024, 1024))
    took = seconds(lambda: gs.segment(stack, axes="ZYX", spacing=spacing, model=model, progress=False))
    print(f"{model}: {took:.0f} s, peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "data", type=Path, help="the folder with DSB2018, FlyEM-gala, ISBI2012, PlantSeg and microscopy"
    )
    parser.add_argument("--memory", metavar="MODEL", help="segment a 100x1024x1024 stack instead")
    parser.add_argument("--rivals", action="store_true", help="compare with InstanSeg and Cellpose instead")
    options = parser.parse_args()
    if options.memory:
        memory(options.data, options.memory)
    elif options.rivals:
        rivals(options.data)
    else:
        speed(options.data)
