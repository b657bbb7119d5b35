"""Train the network that outlines a clicked object, on the training splits of `nuclei` and `cells`."""

import argparse
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import save_file
from scipy import ndimage
from torch.nn import functional as F

import napari_gnnseg as gs
from napari_gnnseg.core.boxes import whole_box
from napari_gnnseg.core.labels import contingency_table
from napari_gnnseg.segmentation.corrections.evidence import Evidence
from napari_gnnseg.segmentation.corrections.outliner import Outliner
from napari_gnnseg.segmentation.corrections.sections import box_around, section_of
from napari_gnnseg.segmentation.painters import painter
from napari_gnnseg.training.muon import Muon
from napari_gnnseg.training.recipes.microscopy_sets import CELL_SETS, NUCLEI_SETS, read_sets

# Of each set, the model is run on parts of this side, until they hold so many pixels for each unit of its share.
SIDE, PIXELS_TO_A_SHARE = 512, 300_000
BATCH, RATE = 48, 6e-3


class Example(NamedTuple):
    evidence: Evidence
    truth: np.ndarray
    found: np.ndarray
    boxes: list
    chances: np.ndarray
    """How often each true object is drawn."""
    source: str


def prepare(labelled, model, rng):
    """Run the model on a part of an image."""
    corner = [rng.integers(max(size - SIDE, 0) + 1) for size in labelled.labels.shape[1:]]
    part = (0 if len(labelled.labels) == 1 else slice(None), *(slice(at, at + SIDE) for at in corner))
    truth = labelled.labels[part].clip(0)
    spacing, axes = labelled.spacing[-truth.ndim :], "ZYXC"[-truth.ndim - 1 :]
    graph = gs.build_graph(labelled.picture[part], axes=axes, spacing=spacing, model=model, progress=False)
    (problem,), found = graph._scored(), graph.cut()
    problem = replace(problem, paint=painter(problem.paint.nodes_in(whole_box(truth.shape))))
    table, sizes = contingency_table(truth, found), np.bincount(truth.ravel())
    iou = table.data / (sizes[table.row] + np.bincount(found.ravel())[table.col] - table.data)
    # Users click on what the model got wrong.
    chances = 3.0 * (sizes >= 12)
    chances[table.row[(iou > 0.5) & (table.col > 0)]] /= 3
    evidence = Evidence(problem, None, graph._prior, truth.shape, spacing)
    return Example(evidence, truth, found, ndimage.find_objects(truth), chances[1:], labelled.source)


def examples_of(data, rng):
    """Return the examples, and how often each is drawn."""
    examples, weights = [], []
    for model, sets in (("nuclei", NUCLEI_SETS), ("cells", CELL_SETS)):
        for one in sets:
            images, own, pixels = read_sets(data, [one])[0], [], 0
            for index in np.tile(rng.permutation(len(images)), 1 + (images[0].labels[0].size > 2 * SIDE**2)):
                if pixels < PIXELS_TO_A_SHARE * one.share:
                    own.append(prepare(images[index], model, rng))
                    pixels += own[-1].truth.size
            counts = np.array([example.chances.sum() for example in own]) ** 0.7
            examples += own
            weights += list(counts / counts.sum() * one.share**0.8)
            print(Counter(example.source for example in own), flush=True)
    return examples, np.array(weights) / sum(weights)


def draw_drag(pixels, click, rng):
    """Return the points of a straight drag: mostly along an object, and else from the click to anywhere."""
    if rng.random() < 0.25:
        return np.linspace(click, pixels[rng.integers(len(pixels))], 80).round().astype(int)
    centred = pixels - pixels.mean(0)
    direction = np.linalg.eigh(centred.T @ centred)[1][:, -1] + rng.normal(0, 0.15, len(click)) * centred.any(0)
    direction /= np.linalg.norm(direction)
    ends = np.percentile(centred @ direction, [rng.uniform(0, 20), rng.uniform(80, 100)])
    return (pixels.mean(0) + np.linspace(*ends, 80)[:, None] * direction).round().astype(int)


def draw(example, rng):
    """Return the network's input and target for one simulated click or short stroke."""
    evidence, truth = example.evidence, example.truth
    label = rng.choice(len(example.chances), p=example.chances / example.chances.sum()) + 1
    pixels = np.argwhere(truth[example.boxes[label - 1]] == label) + [s.start for s in example.boxes[label - 1]]
    near = pixels[rng.integers(len(pixels), size=rng.choice([1, 3, 8, 20]))]
    click = near[np.square((near - pixels.mean(0)) * evidence.spacing).sum(1).argmin()]
    normal = rng.choice([0, 0, 1, 2]) if truth.ndim == 3 else 0
    pixels = pixels[pixels[:, normal] == click[normal]] if truth.ndim == 3 else pixels
    stroke = click[None]
    if rng.random() < 0.3:
        drag = draw_drag(pixels, click, rng).clip(0, np.subtract(truth.shape, 1))
        stroke = drag[truth[*drag.T] == label] if (truth[*drag.T] == label).any() else stroke
    steps = np.delete(evidence.spacing, normal) if truth.ndim == 3 else evidence.spacing
    extent = (np.ptp(pixels, axis=0) * evidence.spacing).max()
    diameter = max((len(pixels) * np.prod(steps) * 4 / np.pi) ** 0.5, 0.6 * extent, 4)
    box, margins = box_around(evidence, stroke.mean(0), diameter * np.exp(rng.normal(0, 0.3)), normal)
    own, kind = truth[box] == label, rng.random()
    others = truth[box] if kind < 0.6 else example.found[box]
    absent = rng.random(others.max() + 1) < rng.choice([0.03, 0.03, 0.3, 1])
    absent |= np.bincount(others[own], minlength=len(absent)) > 0.3 * np.bincount(others.ravel())
    absent[0] = absent[
        others[*(stroke[len(stroke) // 2] - [s.start for s in box]).clip(0, np.subtract(own.shape, 1))]
    ] = True
    section = section_of(evidence, box, margins, ~absent[others], stroke, normal)
    maps = section.maps()
    target = section.squared((own & absent[others]).reshape(section.taken.shape).astype(np.float32), 0)
    # The model knows these images, so its maps are better than they will be in use.
    if (kind := rng.random()) < 0.3:
        maps[..., 3 if kind < 0.12 else 4 if kind < 0.2 else 6 : 7] = 0
    if rng.random() < 0.3:
        maps[..., :3] = maps[..., rng.permutation(3)]
    if rng.random() < 0.15:
        maps[..., :3] = 255 - maps[..., :3]
    turns, way = rng.integers(4), rng.choice([-1, 1])
    return [np.rot90(x, turns)[::way] for x in (maps, target)]


def train(network, examples, weights, steps, rng):
    inner = [x for x in network.parameters() if x.ndim == 4 and len(x) > 1]
    others = [x for x in network.parameters() if x.ndim < 4 or len(x) == 1]
    optimiser = Muon([{"params": inner, "orthogonal": True, "weight_decay": 0.05}, {"params": others}])
    losses = []
    for step in range(steps):
        for group in optimiser.param_groups:
            group["lr"] = RATE * min((step + 1) / 30, 1, 1.5 * (1 - step / steps))
        drawn = [draw(examples[index], rng) for index in rng.choice(len(examples), BATCH, p=weights)]
        maps, target = (torch.from_numpy(np.stack(x)) for x in zip(*drawn, strict=True))
        logits = network(maps)
        found = logits.sigmoid()
        iou = (found * target).sum((1, 2)) / ((found + target - found * target).sum((1, 2)) + 1)
        (3 * F.binary_cross_entropy_with_logits(logits, target) - iou.mean()).backward()
        optimiser.step()
        optimiser.zero_grad()
        losses.append(iou.mean().item())
        if step % 100 == 99:
            print(f"step {step + 1}: soft IoU {np.mean(losses[-100:]):.3f}", flush=True)
            yield {name: value.contiguous() for name, value in network.state_dict().items()}


def main(data, out, steps):
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    network = Outliner().to(memory_format=torch.channels_last)
    for weights in train(network, *examples_of(data, rng), steps, rng):
        save_file(weights, out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with microscopy and DSB2018")
    parser.add_argument("out", type=Path, help="the safetensors file to write")
    parser.add_argument("--steps", type=int, default=3500, help="a multiple of 100")
    main(**vars(parser.parse_args()))
