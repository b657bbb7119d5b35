"""Segment flawed affinities that are made from true labels, beside elf's mutex watershed.

Prints a table of the variation of information in bits, and of the CPU seconds on one thread.
"""

import argparse
import time
from pathlib import Path

import h5py
import numpy as np
import torch
from elf.evaluation import variation_of_information
from elf.segmentation.mutex_watershed import mutex_watershed
from PIL import Image
from scipy import ndimage

import napari_gnnseg as gs

REACHES = (1, 3, 9)
STRIDES = (1, 2, 4)
CASES = {
    "holes in 10%, no noise": {"holes": 0.1, "noise": 0},
    "shallow holes in 30%": {"holes": 0.3, "depth": 0.8},
    "holes in 50%": {"holes": 0.5},
    "blur of 1": {"blur": 1},
    "blur of 1.5, no noise": {"blur": 1.5, "noise": 0},
    "blur of 2": {"blur": 2},
    "holes, blur and noise": {"holes": 0.2, "blur": 1, "noise": 0.1},
    "errors in all maps": {"blur": 0.7, "noise": 0.1, "errors": 0.2},
}


def offsets_for(ndim):
    return np.concatenate([-reach * np.eye(ndim, dtype=int) for reach in REACHES]).tolist()


def filled(truth):
    """Give each pixel of the membranes, which are 0, to the nearest object."""
    return truth[tuple(ndimage.distance_transform_edt(truth == 0, return_distances=False, return_indices=True))]


def smooth_noise(rng, shape, sigma):
    field = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), sigma)
    return field / field.std()


def flawed_affinities(truth, *, holes=0.0, depth=1.0, blur=0.0, noise=0.05, errors=0.0):
    """Return the affinities of ``truth``, which are 0 on its membranes, with some flaws.

    ``holes`` is the share of the image, in patches, in which the short-range maps are at least ``depth``. ``blur`` is
    a Gaussian's sigma. ``noise`` and ``errors`` are the deviations of white noise, and of noise that comes in patches.
    """
    rng, axes, maps = np.random.default_rng(0), range(truth.ndim), []
    field = smooth_noise(rng, truth.shape, 2)
    in_hole = field > np.quantile(field, 1 - holes)
    padded = np.pad(truth, max(REACHES), mode="edge")
    for number, offset in enumerate(offsets_for(truth.ndim)):
        other = padded[tuple(slice(max(REACHES) + offset[a], max(REACHES) + offset[a] + truth.shape[a]) for a in axes)]
        same = np.maximum((truth == other) & (truth > 0), depth * in_hole * (number < truth.ndim))
        values = ndimage.gaussian_filter(same.astype(np.float32), blur)
        values += noise * rng.standard_normal(truth.shape, np.float32)
        if errors:
            values += errors * smooth_noise(rng, truth.shape, 2)
        maps.append(values.clip(0, 1))
    return np.stack(maps)


def ours(affinities, with_offsets):
    ndim = affinities.ndim - 1
    maps = (
        {"affinities": affinities, "offsets": offsets_for(ndim)} if with_offsets else {"affinities": affinities[:ndim]}
    )
    return gs.segment(affinities[0], axes="ZYX"[-ndim:], progress=False, **maps)


def mutex(affinities, stride):
    ndim = affinities.ndim - 1
    return mutex_watershed(1 - affinities, offsets_for(ndim), [stride] * ndim, randomize_strides=stride > 1)


def variation(labels, truth):
    """Return the variation of information outside the membranes."""
    return sum(variation_of_information(labels[truth > 0], truth[truth > 0]))


def read_truth(data, name):
    if name == "isbi":
        return ndimage.label(np.asarray(Image.open(data / "ISBI2012/label/00.png")))[0]
    with h5py.File(data / f"FlyEM-gala/{name}-gt.lzf.h5") as file:
        return file["stack"][:].astype(np.int32)


def main(data, name, membranes):
    torch.set_num_threads(1)
    truth = read_truth(data, name)
    source = truth if membranes else filled(truth)
    methods = {"with offsets": (ours, True), "short range only": (ours, False)}
    methods |= {f"mutex, strides of {stride}": (mutex, stride) for stride in STRIDES}
    ours(flawed_affinities(source[..., :32, :32]), True)
    print("| Flaw |", " | ".join(methods), "|")
    for case, flaws in CASES.items():
        affinities, cells = flawed_affinities(source, **flaws), []
        for method, setting in methods.values():
            start = time.process_time()
            labels = method(affinities, setting)
            seconds = time.process_time() - start
            cells.append(f"{variation(labels, truth):.2f} ({seconds:.1f} s)")
        print(f"| {case} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with FlyEM-gala and ISBI2012")
    parser.add_argument("name", choices=["train", "test", "isbi"], help="a volume of FlyEM, or a section of ISBI")
    parser.add_argument("--membranes", action="store_true", help="keep the truth's membranes, and do not fill them")
    main(**vars(parser.parse_args()))
