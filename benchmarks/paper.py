"""The experiments of Muthu et al. (CVIU 2023) and the run time of SFSeg, at a budget that fits two cores.

Every row uses the features of the model `paper`. Its ablations are networks trained anew on those, for the same
number of steps. Each row's cut prior is chosen on the val split.
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from paper_spectral import spectral_table
from paper_video import video_table

import napari_gnnseg as gs
from graph_ops import MPGNN, Grid
from napari_gnnseg.benchmarking.bsds import examples, read_truths
from napari_gnnseg.core.devices import fast_precision
from napari_gnnseg.core.intensity.normalisation import to_rgb8
from napari_gnnseg.metrics import boundaries, regions
from napari_gnnseg.models.heads.pixel_net import cut_of_logits
from napari_gnnseg.segmentation.graph import prior_at
from napari_gnnseg.segmentation.methods import by_pixels
from napari_gnnseg.segmentation.scale import at_model_scale, grid_shape
from napari_gnnseg.training.loop import Run, fit
from napari_gnnseg.training.pixels import balanced_loss
from napari_gnnseg.training.recipes.calibration import merit

ABLATIONS = {
    "linear, cosine": {"message": "linear", "edge_update": "cosine"},
    "MLP, cosine": {"edge_update": "cosine"},
    "linear, learned": {"message": "linear"},
    "MLP, learned (k = 5)": {},
    "k = 3": {"rounds": 3},
    "k = 7": {"rounds": 7},
}
RADII = {"lifted, radius 3": 3, "lifted, radius 5": 5}
# Covering, Rand index, VI, boundary F, and the solve's milliseconds.
PUBLISHED = {
    "Table 1": {
        "multicut": (0.36, 0.57, 3.43, 0.45, 306),
        "lifted, radius 3": (0.49, 0.79, 4.35, 0.41, 690),
        "lifted, radius 5": (0.51, 0.80, 4.88, 0.39, 1038),
        "ensemble": (0.61, 0.81, 1.83, 0.75, 373),
    },
    "Table 6": {
        "linear, cosine": (0.48, 0.78, 4.35, 0.44),
        "MLP, cosine": (0.48, 0.78, 4.08, 0.48),
        "linear, learned": (0.56, 0.81, 3.91, 0.47),
        "MLP, learned (k = 5)": (0.59, 0.81, 3.04, 0.56),
    },
    "Table 7": {
        "k = 3": (0.55, 0.76, 2.29, 0.69),
        "MLP, learned (k = 5)": (0.58, 0.80, 2.49, 0.65),
        "k = 7": (0.59, 0.83, 3.32, 0.54),
    },
    "Table 8": {
        "β = 1": (0.58, 0.80, 3.04, 0.56),
        "β = 3": (0.52, 0.71, 2.53, 0.63),
        "β = 5": (0.45, 0.61, 2.48, 0.65),
        "ensemble": (0.60, 0.81, 2.78, 0.57),
    },
}


@torch.no_grad()
def features(model, example):
    """The picture, and its cells as (Y, X, C)."""
    picture = to_rgb8(example.image())
    grid = grid_shape(picture.shape[:2], model.config)
    image = model.prepare(at_model_scale(picture, grid, model.config))
    with fast_precision(model.device):
        cells = model.pixels(image, model.encoder(image)).node_features
    return picture, cells[0, :, : grid[0], : grid[1]].permute(1, 2, 0).float().contiguous()


def train_ablations(model, training, steps):
    data = []
    for example in training:
        cells = features(model, example)[1]
        y, x = (
            ((np.arange(n) + 0.5) * size / n).astype(int)
            for n, size in zip(cells.shape, example.truths().shape[1:], strict=False)
        )
        data.append((cells, torch.from_numpy(example.truths()[:, y][:, :, x].astype(np.int32)).permute(1, 2, 0)))
    networks = {}
    for name, options in ABLATIONS.items():
        torch.manual_seed(0)
        networks[name] = gnn = MPGNN.published(cells.shape[2], **options)

        def loss_at(step, rng, gnn=gnn):
            return balanced_loss(gnn, 3, *data[rng.integers(len(data))], rng)

        groups = [{"params": list(gnn.parameters()), "lr": 5e-3, "weight_decay": 0.0}]
        fit(gnn, groups, loss_at, Run(steps), stage=name)
    return networks


@torch.no_grad()
def problems(model, networks, example):
    """Each row's name, its multicut problem, and the seconds from the features to that."""
    picture, cells = features(model, example)
    grid, first = Grid(cells.shape[:2]), MPGNN.published(cells.shape[2], rounds=0)
    members = {f"β = {beta}": gnn for beta, gnn in zip(model.config.betas, model.pixels.gnn, strict=True)}
    rows = dict.fromkeys(["multicut", *RADII], first) | {"ensemble": model.pixels.gnn} | members | networks
    for name, gnn in rows.items():
        start = time.perf_counter()
        cut = cut_of_logits(gnn(grid, cells.flatten(0, 1)).logits[-1], grid.shape)
        scored = by_pixels(cut, None, picture, lambda *_: None, lift=RADII.get(name, 0))
        yield name, scored, time.perf_counter() - start


def choose_priors(model, networks, validation):
    """By climbing from the model's own prior, in steps of 0.4 in its logit."""
    found, priors = defaultdict(list), {}
    for example in validation:
        for name, scored, _ in problems(model, networks, example):
            found[name].append((scored, example.truths()))
    for name, pairs in found.items():
        start, merits = model.config.priors["lifted" if name in RADII else "pixels"], {}

        def value(step, pairs=pairs, start=start, merits=merits):
            if step not in merits:
                prior = prior_at(0.5 + step / 20, start)
                merits[step] = merit(
                    regions.pool_scores(regions.region_scores(x.solve(prior), truths) for x, truths in pairs)
                )
            return merits[step]

        best = 0
        while (better := max((best, best - 1, best + 1), key=value)) != best:
            best = better
        priors[name] = prior_at(0.5 + best / 20, start)
    return priors


def score(model, networks, priors, test):
    """Per row: the four scores, the solve's milliseconds, and those from the features to the labels."""
    found = defaultdict(list)
    for example in test:
        truths, outlines = example.truths(), read_truths(example.truth_path, "Boundaries")
        for name, scored, before in problems(model, networks, example):
            start = time.perf_counter()
            labels = scored.solve(priors[name])
            solve = time.perf_counter() - start
            found[name].append(
                (
                    regions.region_scores(labels, truths),
                    boundaries.boundary_counts(labels, outlines),
                    solve,
                    before + solve,
                )
            )
    rows = {}
    for name, images in found.items():
        areas, counts, *times = zip(*images, strict=True)
        rows[name] = *regions.pool_scores(areas)[:3], boundaries.pool_counts(counts).f, *1000 * np.median(times, axis=1)
    return rows


def show(rows):
    print("| Table | Row | Covering | Rand index | VI | Boundary F | Solve, ms |\n" + "|---" * 7 + "|")
    for table, published in PUBLISHED.items():
        for name, theirs in published.items():
            cells = [f"{ours:.2f} ({other:.2f})" for ours, other in zip(rows[name], theirs[:4], strict=False)]
            solve = f"{rows[name][4]:.0f} ({theirs[4]})" if len(theirs) > 4 else ""
            print("|", " | ".join([table.split()[1], name, *cells, solve]), "|", flush=True)


def plot(rows, path):
    figure = Figure((6.5, 4), layout="constrained")
    axes, names = figure.subplots(), list(PUBLISHED["Table 1"])
    series = (
        ("here: the solve", rows, 4, "o", "C0"),
        ("here: with the MPGNN or the lifting", rows, 5, "x", "C0"),
        ("published: the solve", PUBLISHED["Table 1"], 4, "s", "C1"),
    )
    for label, table, column, marker, colour in series:
        axes.scatter(
            [table[n][column] for n in names], [table[n][0] for n in names], marker=marker, c=colour, label=label
        )
        for name in names if column == 4 else ():
            below = (name == "ensemble") * 17
            axes.annotate(
                name, (table[name][4], table[name][0]), (0, 6 - below), textcoords="offset points", ha="center", size=8
            )
    for name in names:
        axes.plot(rows[name][4:], [rows[name][0]] * 2, ":", c="C0")
    axes.set(xscale="log", xlabel="milliseconds per image", ylabel="covering on BSDS500 test")
    axes.margins(0.12)
    axes.legend(loc="lower left", fontsize=8)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with BSDS500, DAVIS2016 and DAVIS2017")
    parser.add_argument("--parts", nargs="+", default=["images", "video", "spectral"])
    parser.add_argument("--budget", type=float, default=1.0, help="a factor on the numbers of steps, images and frames")
    parser.add_argument("--plot", type=Path, default=Path("accuracy-and-time.png"))
    options = parser.parse_args()
    if "images" in options.parts:
        paper = gs.load_model("paper")
        train, val, test = (
            examples(options.data / "BSDS500", split)[:: max(round(every / options.budget), 1)]
            for split, every in (("train", 5), ("val", 10), ("test", 8))
        )
        ablations = train_ablations(paper, train, round(400 * options.budget))
        results = score(paper, ablations, choose_priors(paper, ablations, val), test)
        show(results)
        plot(results, options.plot)
    if "video" in options.parts:
        video_table(options.data, round(12 * options.budget))
    if "spectral" in options.parts:
        spectral_table()
