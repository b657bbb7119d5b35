"""J of the model `video` on DAVIS 2016 with each stage left out, and J&F and ids on clips with several objects."""

import argparse
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from composed import KINDS, compose, read

import napari_gnnseg as gs
from napari_gnnseg.benchmarking.davis import score_labels
from napari_gnnseg.metrics.masks import jaccard
from napari_gnnseg.models.selector import load_selector
from napari_gnnseg.video import foreground, keyframes

TUNING = ("blackswan", "car-shadow", "drift-chicane", "horsejump-high", "libby")


def keeping_every_track():
    """Let the selector join tracks, but drop none."""
    selector = load_selector()
    return patch.object(selector.gnn, "score_nodes", lambda scores: torch.ones(len(scores.features), 1))


# Each gives a context in which one part of the pipeline is changed.
WAYS = {
    "default": nullcontext,
    "every-second": lambda: patch.object(keyframes, "KEY_GAP", 2),
    "every-track": keeping_every_track,
    "no-holding": lambda: patch.object(foreground, "hold_still_objects", lambda frames, backward=False: frames),
    "no-spectral": lambda: patch.object(foreground, "smooth", lambda window, core: window[core]),
}


def remembering(model):
    """Make the encoder keep its results, which all the ways share. Returns what clears them."""
    known, forward = {}, model.encoder.forward

    def encode(x):
        key = x[..., ::5, ::5].numpy().tobytes()
        return known.get(key) or known.setdefault(key, forward(x))

    model.encoder.forward = encode
    return known.clear


def segmented(model, movie, ways):
    forget = remembering(model)
    found = []
    for way in ways:
        with WAYS[way]():
            found.append(gs.segment(movie, axes="TYXC", model=model, progress=False))
    forget()
    del model.encoder.forward
    return found


def keeps_id(labels, truth):
    """Whether one id has most of the object, with J above a half, in 9 of 10 frames that show half of it."""
    frames = np.flatnonzero(truth.sum((1, 2)) > 0.5 * truth.sum((1, 2)).max())
    name = np.bincount(labels[truth], minlength=2)[1:].argmax() + 1
    return np.mean([jaccard(labels[t] == name, truth[t]) > 0.5 for t in frames]) >= 0.9


def show(name, values):
    print(f"{name:20}", *(f"{value:12.3f}" for value in values), flush=True)


def one_object(model, data, sequences, ways):
    rows = {}
    for name in sequences:
        truths = read(data, "Annotations", name)[1:-1] > 0
        found = segmented(model, read(data, "JPEGImages", name), ways)
        rows[name] = [np.mean([jaccard(*pair) for pair in zip(x[1:-1] > 0, truths, strict=True)]) for x in found]
        show(name, rows[name])
    show("mean J", np.mean(list(rows.values()), 0))
    if others := [row for name, row in rows.items() if name not in TUNING]:
        show("not tuned on", np.mean(others, 0))


def several_objects(model, clips, ways):
    rows = []
    for name, movie, truths in clips:
        found = segmented(model, movie, ways)
        rows.append([np.array(score_labels(x, truths, "unsupervised"))[:, :2].mean(1) for x in found])
        show(name, np.mean(rows[-1], 1))
        if name.startswith(("stop", "hide")):
            show("  keeps its id", [keeps_id(labels, truths == 2) for labels in found])
    show("mean J&F", np.hstack(rows).mean(1))


def clips(data, sequences, davis2017, seeds):
    for folder in sorted(davis2017.glob("JPEGImages/480p/*")) if davis2017 else ():
        yield folder.name, read(davis2017, "JPEGImages", folder.name), read(davis2017, "Annotations", folder.name)
    for kind in KINDS:
        for seed in range(seeds):
            yield f"{kind} {seed}", *compose(data, sequences, kind, seed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="DAVIS 2016")
    parser.add_argument("--several", type=int, metavar="SEEDS", help="score this many composed clips of each kind")
    parser.add_argument("--davis2017", type=Path, help="with --several: score its sequences too")
    parser.add_argument("--tuning", action="store_true", help="use only the sequences that settings are chosen on")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--model", default="video")
    options = parser.parse_args()
    names = sorted(path.name for path in (options.data / "JPEGImages/480p").iterdir())
    print(" " * 20, *(f"{way:>12}" for way in options.ways))
    if options.several is None:
        one_object(gs.load_model(options.model), options.data, TUNING if options.tuning else names, options.ways)
    else:
        names = [name for name in names if (name in TUNING) == options.tuning]
        several_objects(
            gs.load_model(options.model), clips(options.data, names, options.davis2017, options.several), options.ways
        )
