"""`photo-large` beside SAM 2.1 tiny prompted on a 32x32 grid: time and covering on the same BSDS500 test images."""

import argparse
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional as F
from transformers import Sam2Model

import napari_gnnseg as gs
from napari_gnnseg.benchmarking.bsds import examples
from napari_gnnseg.core.devices import fast_dtype
from napari_gnnseg.metrics.regions import pool_scores, region_scores
from napari_gnnseg.models.catalog import SAM

# The defaults of SAM 2's automatic mask generator, which has one crop and three masks for each point.
SIDE, GRID, BATCH, QUALITY, STABILITY, OVERLAP = 1024, 32, 64, 0.8, 0.95, 0.7
DTYPE = fast_dtype(torch.device("cpu"))


@torch.inference_mode()
def masks_of(sam, image):
    pixels = (cv2.resize(image, (SIDE, SIDE)) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    embedded = sam.get_image_embeddings(torch.from_numpy(pixels).permute(2, 0, 1)[None].to(DTYPE))
    steps, found = (torch.arange(GRID) + 0.5) * SIDE / GRID, []
    for points in torch.cartesian_prod(steps, steps).split(BATCH):
        said = sam(image_embeddings=embedded, input_points=points[None, :, None], multimask_output=True)
        logits, quality = said.pred_masks.flatten(0, 2), said.iou_scores.flatten().float()
        logits, quality = logits[quality > QUALITY].float(), quality[quality > QUALITY]
        if len(logits):
            logits = F.interpolate(logits[None], image.shape[:2], mode="bilinear")[0]
            stable = (logits > 1).sum((1, 2)) >= STABILITY * (logits > -1).sum((1, 2)).clamp(min=1)
            found += zip(quality[stable].tolist(), (logits[stable] > 0).numpy(), strict=True)
    kept = []
    for _, mask in sorted(found, key=lambda one: -one[0]):
        x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
        box = np.array([x, y, x + width, y + height])
        if all(box_iou(box, other) <= OVERLAP for other, _ in kept):
            kept.append((box, mask))
    return [mask for _, mask in kept]


def box_iou(a, b):
    shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
    return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)


def partitions(masks, shape):
    """Masks overlap and leave gaps. Small or large ones go on top, and gaps are regions or are filled."""
    for order in (-1, 1):
        labels = np.zeros(shape, int)
        for name, mask in enumerate(sorted(masks, key=lambda one: order * one.sum()), 1):
            labels[mask] = name
        yield np.where(labels, labels, ndimage.label(labels == 0)[0] + len(masks))
        yield labels[*ndimage.distance_transform_edt(labels == 0, return_indices=True)[1]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, default=3)
    options = parser.parse_args()
    model = Sam2Model.from_pretrained(SAM.name, revision=SAM.revision, use_kernels=False).to(DTYPE).eval()
    times, ours, theirs = [], [], []
    for example in examples(options.data, "test")[: options.images]:
        picture, truths = example.image(), example.truths()
        gs.segment(picture, model="photo-large", device="cpu")
        start = time.perf_counter()
        own, middle = gs.segment(picture, model="photo-large", device="cpu"), time.perf_counter()
        found = masks_of(model, picture)
        times.append((middle - start, time.perf_counter() - middle))
        ours.append(region_scores(own, truths))
        theirs.append([region_scores(labels, truths) for labels in partitions(found, own.shape)])
        print(example.image_path.name, np.round(times[-1], 2), f"{len(found)} masks", flush=True)
    fast, slow = np.mean(times, axis=0)
    best = max(pool_scores(way).covering for way in zip(*theirs, strict=True))
    print(f"photo-large: {fast:.2f} s, covering {pool_scores(ours).covering:.3f}")
    print(f"SAM 2.1 tiny, {DTYPE}: {slow:.1f} s, covering {best:.3f}; the ratio is {slow / fast:.0f}")
