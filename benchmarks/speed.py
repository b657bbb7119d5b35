"""Warm times of each call beside its reference, and the peak memory for 12 megapixels.

python benchmarks/speed.py BSDS500_FOLDER
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import bioimage_cpp as bic
import cv2
import numpy as np
import torch
from elf.segmentation.multicut import compute_edge_costs, multicut_gaec
from scipy import ndimage
from skimage.color import rgb2lab

import napari_gnnseg as gs
from graph_ops import Grid
from napari_gnnseg.benchmarking.bsds import examples
from napari_gnnseg.core.devices import fast_dtype
from napari_gnnseg.models.encoders.sam_dino import load_networks

CPU = torch.device("cpu")
RATIOS = [
    ("elf on the pixel grid", "segment, photo", "at least 2"),
    ("segment, photo-large", "the two encoders", "at most 1.2"),
    ("cut, photo", "segment, photo", "at most 0.1"),
]
# The high-water mark, unlike ru_maxrss, is not inherited from the parent.
LARGE_PHOTOGRAPH = """
import re, sys, time, cv2, napari_gnnseg as gs
small = cv2.imread(sys.argv[1], cv2.IMREAD_COLOR_RGB)
image = cv2.resize(small, (4240, 2830), interpolation=cv2.INTER_CUBIC)
gs.segment(small, model=sys.argv[2], device="cpu")
start = time.perf_counter()
count = gs.segment(image, model=sys.argv[2], device="cpu").max()
seconds = time.perf_counter() - start
peak = int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
print(f"12 megapixels, {sys.argv[2]}: {seconds:.2f} s, {count} objects, peak {peak / 1e9:.2f} GB")
"""


def grid_problem(image):
    """The pixel grid, with cut probabilities from the distance between smoothed Lab colours."""
    colours = ndimage.gaussian_filter(rgb2lab(image), 1.5, axes=(0, 1)).reshape(-1, 3)
    pairs = torch.stack(Grid(image.shape[:2]).edges(), 1).numpy()
    squared = np.square(colours[pairs[:, 0]] - colours[pairs[:, 1]]).sum(1)
    return len(colours), pairs.astype(np.uint64), compute_edge_costs(squared / (squared + np.percentile(squared, 80)))


def calls_for(image):
    count, pairs, costs = grid_problem(image)
    sam, dino = load_networks(CPU, "sdpa")
    sam_input, dino_input = (
        torch.from_numpy(cv2.resize(image, size) / 255).permute(2, 0, 1)[None].to(fast_dtype(CPU))
        for size in ((512, 384), (476, 322))
    )
    graph = gs.build_graph(image, model="photo", device="cpu")
    return {
        "elf on the pixel grid": lambda: multicut_gaec(bic.graph.UndirectedGraph.from_edges(count, pairs), costs),
        "segment, photo": lambda: gs.segment(image, model="photo", device="cpu"),
        "cut, photo": graph.cut,
        "segment, photo, pixels": lambda: gs.segment(image, model="photo", method="pixels", device="cpu"),
        "segment, photo, lifted": lambda: gs.segment(image, model="photo", method="lifted", device="cpu"),
        "the two encoders": torch.inference_mode()(lambda: (sam(sam_input), dino(dino_input))),
        "segment, photo-large": lambda: gs.segment(image, model="photo-large", device="cpu"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, default=20)
    options = parser.parse_args()
    chosen = examples(options.data, "test")[: options.images]
    times = defaultdict(list)
    for example in chosen:
        for name, call in calls_for(example.image()).items():
            call()
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)

    print(f"Median of {len(chosen)} images, {torch.get_num_threads()} threads, {fast_dtype(CPU)}")
    median = {name: statistics.median(seconds) for name, seconds in times.items()}
    for name, seconds in median.items():
        print(f"{name:24} {1000 * seconds:7.1f} ms")
    for top, bottom, aim in RATIOS:
        print(f"{top} / {bottom}: {median[top] / median[bottom]:.3f} (aim: {aim})")
    if sys.platform == "linux":
        for model in ("photo", "photo-large"):
            subprocess.run([sys.executable, "-c", LARGE_PHOTOGRAPH, chosen[0].image_path, model], check=True)


if __name__ == "__main__":
    main()
