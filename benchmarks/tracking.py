"""The linker's errors and speed, beside laptrack's. Install that yourself: it is no dependency.

python benchmarks/tracking.py quality DATA/tracks/test [--linker FOLDER] [--points]
python benchmarks/tracking.py laptrack DATA/tracks/test
python benchmarks/tracking.py appearance DATA/tracks/train    # on images that are drawn for these tracks
python benchmarks/tracking.py million [--frames 1000]
python benchmarks/tracking.py no-rounds DATA/tracks/train --linker FOLDER    # trains that network into FOLDER

Run it on one thread (OMP_NUM_THREADS=1). Times are CPU seconds.
"""

import argparse
import resource
import time
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import KDTree
from skimage.segmentation import expand_labels

from napari_gnnseg.core.intensity.normalisation import normalise
from napari_gnnseg.models.linker import Linker, load_linker
from napari_gnnseg.tracking.detections import centres_of
from napari_gnnseg.tracking.linking import link
from napari_gnnseg.tracking.steps import steps_of, steps_of_points
from napari_gnnseg.training.loop import Run
from napari_gnnseg.training.recipes.linker import train_linker
from napari_gnnseg.training.recipes.settings import RECIPES
from napari_gnnseg.training.recipes.track_clips import Clip, read_movies

STRIDES = (1, 2, 4)
DISTANCE_STEP = 1.25
# For each look, the standard deviations of the logarithm of brightness: between cells, from frame to frame, and over
# the field.
LOOKS = {"alike": (0, 0.05, 0), "own": (0.3, 0.05, 0), "uneven": (0.15, 0.1, 0.3), "blinking": (0, 0.3, 0)}
DRAWN_FRAMES, DRAWN_RADIUS = 24, 3


def score(found, truth):
    """Return the wrong and missed links, and the F1 of divisions, from each object's parent row or -1.

    A division is right only if the mother, the frame and all the daughters are.
    """
    errors = np.count_nonzero((found != truth) & (found >= 0)) + np.count_nonzero((found != truth) & (truth >= 0))
    ours, theirs = divisions(found), divisions(truth)
    return errors, 2 * len(ours & theirs) / max(len(ours) + len(theirs), 1)


def divisions(parents):
    children = defaultdict(list)
    for row in np.flatnonzero(parents >= 0):
        children[parents[row]].append(row)
    return {(mother, *rows) for mother, rows in children.items() if len(rows) > 1}


def our_parents(clip, linker):
    """Link a clip's objects, with nothing of its true ids, and return each one's parent row."""
    lineage = link(clip.steps, clip.shape, clip.spacing, linker=linker)
    steps = list(steps_of_points([np.zeros((len(ids), 2)) for ids in lineage.ids], lineage.ids))
    # Those steps are sorted by track, so their rows are mapped back to the clip's.
    starts = np.cumsum([0, *map(len, lineage.ids)])
    rows = np.concatenate([start + np.argsort(ids) for start, ids in zip(starts, lineage.ids, strict=False)])
    mothers = {daughter: mother for daughter, (mother,) in lineage.parents.items()}
    by_track = clip._replace(steps=steps, mothers=mothers).parent_rows()
    parents = np.empty_like(rows)
    parents[rows] = np.where(by_track < 0, -1, rows[by_track])
    return parents


def laptrack_parents(clip, distance, gaps):
    from laptrack import LapTrack

    points = [centres_of(step, clip.spacing) for step in clip.steps]
    cutoff = distance**2
    tracker = LapTrack(cutoff=cutoff, splitting_cutoff=cutoff, gap_closing_cutoff=cutoff if gaps else False)
    starts = np.cumsum([0, *map(len, points)])
    parents = np.full(starts[-1], -1)
    for earlier, later in map(sorted, tracker.predict(points).edges):
        parents[starts[later[0]] + later[1]] = starts[earlier[0]] + earlier[1]
    return parents


def tuned_laptrack(clip):
    """Climb to the distance with the fewest errors, and try closing gaps there. Return the errors, F1 and seconds."""
    truth = clip.parent_rows()
    centres = np.concatenate([centres_of(step, clip.spacing) for step in clip.steps])
    start = np.quantile(np.linalg.norm(centres - centres[truth], axis=1)[truth >= 0], 0.999)

    @cache
    def at(rung, gaps=False):
        began = time.process_time()
        parents = laptrack_parents(clip, start * DISTANCE_STEP**rung, gaps)
        seconds = time.process_time() - began
        return *score(parents, truth), seconds

    rung = 0
    while (best := min((rung, rung - 1, rung + 1), key=lambda other: at(other)[0])) != rung:
        rung = best
    return min(at(rung), at(rung, True), key=lambda result: result[0])


def table(folder, run, outlines):
    results = []
    for movie in read_movies(folder):
        for stride in STRIDES:
            clip = movie.every(stride, outlines=outlines)
            results.append([np.count_nonzero(clip.parent_rows() >= 0), *run(clip)])
            print(
                "{:14} {} {:7} links {:5} errors  F1 {:.3f} {:6.2f} s".format(movie.name, stride, *results[-1]),
                flush=True,
            )
    links, errors, f1, seconds = np.sum(results, axis=0)
    print(f"{'all':16} {links:7.0f} links {errors:5.0f} errors  F1 {f1 / len(results):.3f} {seconds:6.2f} s")


def quality(folder, linker, outlines):
    def run(clip):
        began = time.process_time()
        parents = our_parents(clip, linker)
        seconds = time.process_time() - began
        return *score(parents, clip.parent_rows()), seconds

    warm_up(linker)
    table(folder, run, outlines)


def drawn_labels(movie, stride):
    """Return the movie's outlines, or else discs at its points, in its last frames. Long movies get longer strides."""
    if movie.labels is not None:
        return list(movie.labels[::stride])
    frames = range(len(movie.ids))[:: stride * (4 if len(movie.ids) > 100 else 1)][-DRAWN_FRAMES:]
    last = movie.points[frames[-1]]
    zoom = 2.5 * DRAWN_RADIUS / np.median(KDTree(last).query(last, 2)[0][:, 1])
    seeds = np.zeros((len(frames), *(zoom * np.array(movie.shape) + 1).astype(int)), np.int32)
    for seed, t in zip(seeds, frames, strict=True):
        seed[*(zoom * movie.points[t].clip(0)).astype(int).T] = movie.ids[t]
    return [expand_labels(seed, DRAWN_RADIUS) for seed in seeds]


def drawn_images(frames, mothers, look, rng):
    """Yield a noisy image of each frame, which bleaches. A daughter is about as bright as her mother."""
    variety, flicker, vignetting = look
    own = rng.normal(0, variety, max(mothers) + 1)
    for daughter, mother in sorted(mothers.items()):
        own[daughter] = 0.9 * own[mother] + 0.44 * own[daughter] if mother else own[daughter]
    ramp = np.exp(vignetting * np.linspace(-1.7, 1.7, frames[0].shape[-1]))
    for t, labels in enumerate(frames):
        shades = 200 * 0.98**t * np.exp(own + rng.normal(0, flicker, len(own)))
        shades[0] = 20
        yield 100 + rng.poisson(shades[labels] * ramp)


def appearance(folder, linker):
    """Link with no image, and with each of the `LOOKS` as `segment` normalises it."""
    rng, results = np.random.default_rng(0), defaultdict(list)
    for movie in read_movies(folder):
        for stride in STRIDES:
            frames = drawn_labels(movie, stride)
            movies = {"no image": None}
            for name, look in LOOKS.items():
                stored = drawn_images(frames, movie.mothers, look, rng)
                movies[name] = (normalise(one[..., None], None, "stains")[0] for one in stored)
            for name, images in movies.items():
                clip = Clip(list(steps_of(frames, images=images)), movie.mothers, frames[0].shape, (1, 1), None)
                truth = clip.parent_rows()
                results[name].append([np.count_nonzero(truth >= 0), *score(our_parents(clip, linker), truth)])
            print(f"{movie.name:14} {stride}", *(f"{rows[-1][1]:4}" for rows in results.values()), flush=True)
    for name, rows in results.items():
        links, errors, f1 = np.sum(rows, axis=0)
        print(f"{name:10} {links:7.0f} links {errors:5.0f} errors  F1 {f1 / len(rows):.3f}")


def warm_up(linker):
    link(steps_of_points(np.random.default_rng(0).random((3, 9, 2))), (1, 1), (1, 1), linker=linker)


def million(frames, linker):
    """Link a million points that are strewn at random, and take steps of a tenth of their spacing."""
    rng, count = np.random.default_rng(0), 1_000_000 // frames
    start = rng.random((count, 2)) * count**0.5
    points = start + rng.normal(0, 0.07, (frames, count, 2)).cumsum(0)
    warm_up(linker)
    began = time.process_time()
    lineage = link(steps_of_points(points), (1, 1), (1, 1), linker=linker)
    seconds, gigabytes = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    right = np.mean(np.diff(lineage.ids, axis=0) == 0)
    print(f"{frames} frames of {count} points: {seconds:.1f} s, {gigabytes:.2f} GB, {right:.1%} of the links found")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=["quality", "laptrack", "appearance", "million", "no-rounds"])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--linker", type=Path)
    parser.add_argument("--points", action="store_true", help="leave out the outlines")
    parser.add_argument("--frames", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=RECIPES["linker"].pixel_steps)
    options = parser.parse_args()
    if options.task == "no-rounds":
        torch.manual_seed(0)
        network = Linker(rounds=False)
        train_linker(network, read_movies(options.data), Run(options.steps))
        network.save(options.linker)
    elif options.task == "laptrack":
        table(options.data, tuned_laptrack, outlines=False)
    else:
        network = load_linker(options.linker) if options.linker else load_linker()
        if options.task == "million":
            million(options.frames, network)
        elif options.task == "appearance":
            appearance(options.data, network)
        else:
            quality(options.data, network, not options.points)
