"""The gain from `gs.refine` on masks of real nuclei and cells, whose still images are set in motion."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

import napari_gnnseg as gs

FRAMES, SIDE, IMAGES = 12, 128, 6
SETS = {"nuclei": "DSB2018/train", "cells": "microscopy/cells/Cellpose/train"}


def waves(rng, grain):
    """Smooth displacements (T, 2, Y, X), with a standard deviation of 1 pixel."""
    field = ndimage.gaussian_filter(rng.normal(size=(FRAMES, 2, SIDE, SIDE)), (0, 0, grain, grain), mode="wrap")
    return field / field.std()


def moved(picture, shifts, order=0):
    return ndimage.map_coordinates(picture, np.indices((SIDE, SIDE)) + shifts, order=order, mode="reflect")


def clips(data, model):
    """Yield each movie, its true labels, and masks: exact, with flickering outlines, and the model's own."""
    rng, folder = np.random.default_rng(0), data / SETS[model]
    paths = sorted((folder / "images").iterdir())
    for path in paths[-64::11] if model == "nuclei" else paths[:: len(paths) // IMAGES + 1]:
        labels = np.asarray(Image.open(next(x for x in folder.glob(f"*/{path.stem}.*") if x != path)))
        image = np.atleast_3d(Image.open(path)).astype(np.float32)
        top, left = (max(side - SIDE, 0) // 2 for side in labels.shape)
        image, labels = image[top:, left:, :3], labels[top:, left:]
        shifts = (0.7 * waves(rng, 16) + rng.normal(0, 0.5, (2, 1, 1))).cumsum(0)
        movie = np.stack([np.dstack([moved(plane, x, 1) for plane in image.transpose(2, 0, 1)]) for x in shifts])
        movie = rng.normal(movie, 0.2 * movie.std((0, 1, 2)) + 1e-6).clip(0, 255).astype(np.uint8)
        truth = np.stack([moved(labels, x) for x in shifts]).astype(np.int32)
        if truth.any():
            flickering = np.stack(list(map(moved, truth, 1.2 * waves(rng, 4))))
            found = np.asarray(gs.segment(movie, axes="IYXC", model=model, progress=False))
            yield movie, truth, {"exact": truth, "flickering": flickering, "segment's": found}


def mean_iou(masks, truth):
    """The mean over all true objects in all frames of their best intersection over union, in points."""
    best = []
    for found, true in zip(masks, truth, strict=True):
        table = np.zeros((true.max() + 1, found.max() + 2))
        np.add.at(table, (true, found), 1)
        union = table.sum(1, keepdims=True) + table.sum(0) - table
        best += list((table / union.clip(1))[1:, 1:].max(1)[table[1:].any(1)])
    return 100 * np.mean(best)


def show(model, cases):
    for kind in cases[0][2]:
        scores = []
        for movie, truth, masks in cases:
            refined = (gs.refine(masks[kind], image=image, progress=False) for image in (movie, None))
            scores.append([mean_iou(one, truth) for one in (masks[kind], *refined)])
        given, with_movie, alone = np.mean(scores, 0)
        print(f"{model:7}{kind:11}{given:7.2f}, with the movie {with_movie - given:+.2f}, without {alone - given:+.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds DSB2018 and microscopy")
    folder = parser.parse_args().data
    for model in SETS:
        show(model, list(clips(folder, model)))
