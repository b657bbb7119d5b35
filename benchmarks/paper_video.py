"""The paper's Table 3 on the features of the model `video`: each frame's pixel grid is cut by itself, and linked."""

import time
from collections import defaultdict

import numpy as np
from composed import read

import napari_gnnseg as gs
from napari_gnnseg.benchmarking.davis import score_labels
from napari_gnnseg.io.source import Source
from napari_gnnseg.models.heads.pixel_net import cut_of_logits
from napari_gnnseg.segmentation.methods import by_pixels
from napari_gnnseg.segmentation.scale import resize
from napari_gnnseg.tracking.linking import link
from napari_gnnseg.tracking.steps import steps_of
from napari_gnnseg.video.foreground import input_shape
from napari_gnnseg.video.keyframes import predict_frames
from napari_gnnseg.video.motion import shots

# The stage of the pixel MPGNN, the radius of the lifting, and the published J&F.
ROWS = {"multicut": (0, 0, 0.229), "lifted, radius 3": (0, 3, 0.254), "MPGNN": (-1, 0, 0.436)}
PRIORS = (0.5, 0.8, 0.93)


def problems(model, movie):
    """Per row and frame: the multicut problem, and which of the grid pixels move."""
    stages, found, size = [], defaultdict(list), input_shape(movie.shape[1:3], model.config)
    hook = model.pixels.gnn.register_forward_hook(lambda _, __, scores: stages.append(scores.logits))
    pictures = (resize(picture, size) for picture, _ in Source(movie, "TYXC", None).rgb8_frames(range(len(movie))))
    for seen in (seen for shot in shots(pictures) for seen in predict_frames(model, shot)):
        for name, (stage, radius, _) in ROWS.items():
            cut = cut_of_logits(stages[-1][stage].clone(), seen.moving.shape)
            found[name].append(
                (by_pixels(cut, None, seen.motion.colours, lambda *_: None, lift=radius), seen.moving > 0)
            )
    hook.remove()
    return found


def score(frames, prior, truths):
    """J&F per object, and the seconds per frame. The objects are the segments most of which moves."""
    start, objects = time.perf_counter(), []
    for scored, moving in frames:
        labels = scored.solve(prior)
        objects.append(labels * (2 * np.bincount(labels.ravel(), moving.ravel()) > np.bincount(labels.ravel()))[labels])
    seconds = (time.perf_counter() - start) / len(frames)
    y, x = (
        ((np.arange(n) + 0.5) * side / n).astype(int) for n, side in zip(truths.shape[1:], labels.shape, strict=True)
    )
    tables = link(steps_of(objects), labels.shape, (1, 1)).tables
    return j_and_f([table[frame][y][:, x] for table, frame in zip(tables, objects, strict=True)], truths), seconds


def j_and_f(labels, truths):
    return np.array(score_labels(labels, truths, "unsupervised"))[:, :2].mean(1)


def video_table(data, length):
    """On the first frames of each sequence. The priors are chosen on libby."""
    model, rows = gs.load_model("video"), defaultdict(list)

    def clip(folder, name):
        return (read(data / folder, kind, name)[:length] for kind in ("JPEGImages", "Annotations"))

    movie, truths = clip("DAVIS2016", "libby")
    priors = {
        name: max(PRIORS, key=lambda p, x=x: score(x, p, truths)[0].mean())
        for name, x in problems(model, movie).items()
    }
    for place in (("DAVIS2017", "shooting"), ("DAVIS2016", "dog"), ("DAVIS2016", "scooter-black")):
        movie, truths = clip(*place)
        for name, frames in problems(model, movie).items():
            rows[name].append(score(frames, priors[name], truths))
        rows["`video`, whole"].append(
            (j_and_f(gs.segment(movie, axes="TYXC", model=model, progress=False), truths), np.nan)
        )
    print("\n| Row | J&F | Published | Solve, ms per frame |\n|---|---|---|---|")
    for name, found in rows.items():
        scores, seconds = zip(*found, strict=True)
        published, solve = (ROWS[name][2], f"{1000 * np.mean(seconds):.0f}") if name in ROWS else ("", "")
        print(f"| {name} | {np.concatenate(scores).mean():.3f} | {published} | {solve} |", flush=True)
