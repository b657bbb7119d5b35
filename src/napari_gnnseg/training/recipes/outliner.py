"""Training the outliner on simulated clicks and drags, in the training images of `nuclei` and `cells`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from napari_gnnseg.api import build_graph
from napari_gnnseg.core.boxes import Box, whole_box
from napari_gnnseg.core.labels import contingency_table
from napari_gnnseg.segmentation.corrections.evidence import Evidence
from napari_gnnseg.segmentation.corrections.outliner import Outliner
from napari_gnnseg.segmentation.corrections.sections import box_around, section_of
from napari_gnnseg.segmentation.painters import painter
from napari_gnnseg.training.labelled import Labelled
from napari_gnnseg.training.loop import Run, fit, rate_groups
from napari_gnnseg.training.recipes.microscopy_sets import CELL_SETS, NUCLEI_SETS, read_sets

# Of each set, the model is run on parts of this side, until they hold so many pixels for each unit of its share.
_SIDE, _PIXELS_TO_A_SHARE = 512, 300_000
_LEAST_SIZE = 12
_RATE = 6e-3


class Part(NamedTuple):
    """A part of a labelled image, and what a model made of it."""

    evidence: Evidence
    truth: np.ndarray
    found: np.ndarray
    boxes: list[Box]
    chances: np.ndarray
    """How often each true object is drawn."""
    weight: float = 1.0
    """How often the part is drawn."""


def read_parts(data: Path, run: Run) -> list[Part]:
    """Run each of the two models on parts of its own training images."""
    sets = [("nuclei", one) for one in NUCLEI_SETS] + [("cells", one) for one in CELL_SETS]
    parts, rng = [], np.random.default_rng(run.seed)
    for done, (model, one) in enumerate(sets):
        run.report("score", done, len(sets))
        images, own, pixels = read_sets(data, [one])[0], [], 0
        parts_of_each = 2 if images[0].labels[0].size > 2 * _SIDE**2 else 1
        for index in np.tile(rng.permutation(len(images)), parts_of_each):
            if pixels < _PIXELS_TO_A_SHARE * one.share:
                own.append(_part_of(images[index], model, rng))
                pixels += own[-1].truth.size
        counts = np.array([part.chances.sum() for part in own]) ** 0.7
        weights = counts / counts.sum() * one.share**0.8
        parts += [part._replace(weight=weight) for part, weight in zip(own, weights, strict=True)]
    return parts


def train_outliner(outliner: Outliner, parts: Sequence[Part], run: Run, batch: int) -> None:
    """Fit the network by cross entropy and a soft IoU."""
    weights = np.array([part.weight for part in parts])

    def loss_at(step: int, rng: np.random.Generator) -> Tensor:
        examples = [_example(parts[index], rng) for index in rng.choice(len(parts), batch, p=weights / weights.sum())]
        device = outliner.logits.weight.device
        maps, target = (torch.from_numpy(np.stack(arrays)).to(device) for arrays in zip(*examples, strict=True))
        logits = outliner(maps)
        shared = logits.sigmoid() * target
        iou = shared.sum((1, 2)) / ((logits.sigmoid() + target - shared).sum((1, 2)) + 1)
        return 3 * F.binary_cross_entropy_with_logits(logits, target) - iou.mean()

    fit(outliner, rate_groups(outliner, rate=_RATE, decay=0.05), loss_at, run, stage="outliner")


def _part_of(labelled: Labelled, model: str, rng: np.random.Generator) -> Part:
    """Run the model on a random part of an image."""
    corner = [rng.integers(max(size - _SIDE, 0) + 1) for size in labelled.labels.shape[1:]]
    planes = 0 if len(labelled.labels) == 1 else slice(None)
    box = (planes, *(slice(at, at + _SIDE) for at in corner))
    truth = labelled.labels[box].clip(0)
    spacing, axes = labelled.spacing[-truth.ndim :], "ZYXC"[-truth.ndim - 1 :]
    graph = build_graph(labelled.picture[box], axes=axes, spacing=spacing, model=model, progress=False)
    (problem,), found = graph._scored(), graph.cut()
    problem = replace(problem, paint=painter(problem.paint.nodes_in(whole_box(truth.shape))))
    table, sizes = contingency_table(truth, found), np.bincount(truth.ravel())
    iou = table.data / (sizes[table.row] + np.bincount(found.ravel())[table.col] - table.data)
    # Users click on what the model got wrong.
    chances = 3.0 * (sizes >= _LEAST_SIZE)
    chances[table.row[(iou > 0.5) & (table.col > 0)]] /= 3
    evidence = Evidence(problem, None, graph._prior, truth.shape, spacing)
    return Part(evidence, truth, found, ndimage.find_objects(truth), chances[1:])


def _example(part: Part, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the network's input and target for one simulated click or drag."""
    evidence, truth = part.evidence, part.truth
    label = rng.choice(len(part.chances), p=part.chances / part.chances.sum()) + 1
    own_box = part.boxes[label - 1]
    pixels = np.argwhere(truth[own_box] == label) + [span.start for span in own_box]
    # The most central of a few pixels is clicked.
    near = pixels[rng.integers(len(pixels), size=rng.choice([1, 3, 8, 20]))]
    click = near[np.square((near - pixels.mean(0)) * evidence.spacing).sum(1).argmin()]
    normal, steps = 0, np.array(evidence.spacing)
    if truth.ndim == 3:
        normal = rng.choice([0, 0, 1, 2])
        pixels, steps = pixels[pixels[:, normal] == click[normal]], np.delete(steps, normal)
    stroke = click[None]
    if rng.random() < 0.3:
        drag = _drag(pixels, click, rng).clip(0, np.subtract(truth.shape, 1))
        drag = drag[truth[*drag.T] == label]
        stroke = drag if len(drag) else stroke
    extent = (np.ptp(pixels, axis=0) * evidence.spacing).max()
    diameter = max((len(pixels) * np.prod(steps) * 4 / np.pi) ** 0.5, 0.6 * extent, 4)
    box, margins = box_around(evidence, stroke.mean(0), diameter * np.exp(rng.normal(0, 0.3)), normal)
    own = truth[box] == label
    middle = (stroke[len(stroke) // 2] - [span.start for span in box]).clip(0, np.subtract(own.shape, 1))
    taken = _neighbours(truth[box] if rng.random() < 0.6 else part.found[box], own, middle, rng)
    section = section_of(evidence, box, margins, taken, stroke, normal)
    target = section.squared((own & ~taken).reshape(section.taken.shape).astype(np.float32), 0)
    maps = _varied(section.maps(), rng)
    turns, way = int(rng.integers(4)), rng.choice([-1, 1])
    return np.rot90(maps, turns)[::way], np.rot90(target, turns)[::way]


def _drag(pixels: np.ndarray, click: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the points of a straight drag: mostly along an object, and else from the click to anywhere in it."""
    if rng.random() < 0.25:
        return np.linspace(click, pixels[rng.integers(len(pixels))], 80).round().astype(int)
    centred = pixels - pixels.mean(0)
    direction = np.linalg.eigh(centred.T @ centred)[1][:, -1] + rng.normal(0, 0.15, len(click)) * centred.any(0)
    direction /= np.linalg.norm(direction)
    start, stop = np.percentile(centred @ direction, [rng.uniform(0, 20), rng.uniform(80, 100)])
    return (pixels.mean(0) + np.linspace(start, stop, 80)[:, None] * direction).round().astype(int)


def _neighbours(labels: np.ndarray, own: np.ndarray, click: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the pixels of the objects around the mask ``own``. Some are left out, as if they were missed too."""
    absent = rng.random(labels.max() + 1) < rng.choice([0.03, 0.03, 0.3, 1])
    absent |= np.bincount(labels[own], minlength=len(absent)) > 0.3 * np.bincount(labels.ravel())
    absent[[0, labels[*click]]] = True
    return ~absent[labels]


def _varied(maps: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Change the colours at random, and blank some of the model's maps, which are too good on images that it knows."""
    if (draw := rng.random()) < 0.3:
        first = 3 if draw < 0.12 else 4 if draw < 0.2 else 6
        maps[..., first:7] = 0
    if rng.random() < 0.3:
        maps[..., :3] = maps[..., rng.permutation(3)]
    if rng.random() < 0.15:
        maps[..., :3] = 255 - maps[..., :3]
    return maps
