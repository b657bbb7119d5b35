"""How well and how fast a simulated user corrects the results of `nuclei` and `cells`.

The user knows the true labels, and clicks on a random pixel in the inner half of an object. An error is a true object
with no match at IoU 0.5, or an object with no match that is not mostly on such a true one.
"""

import argparse
import copy
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from microscopy_quality import examples
from scipy import ndimage
from skimage.segmentation import find_boundaries

import napari_gnnseg as gs
from napari_gnnseg.core.labels import contingency_table

REMOVED, LEAST_PIXELS = 10, 12


def sample(data, kind, split, count):
    """Yield each set's name with up to ``count`` evenly spaced images. "held-out" is the part of train left unseen."""
    sets = sorted((data / "microscopy" / kind).iterdir())
    for folder in [data / "DSB2018", *sets] if kind == "nuclei" else sets:
        if not (images := folder / ("test" if split == "test" else "train") / "images").is_dir():
            continue
        numbers = range(len(list(images.iterdir())))
        if split != "test":
            numbers = numbers[-64:] if folder.name == "DSB2018" else numbers[4::8] if len(numbers) > 5 else ()
        most = min(len(numbers), count * (4 if folder.name == "DSB2018" else 1))
        if chosen := {numbers[int(at)] for at in np.linspace(0, len(numbers) - 1, most)}:
            yield folder.name, [one for number, one in enumerate(examples(images.parent)) if number in chosen]


def click(mask, rng):
    """Return a random pixel that is at least half as deep in ``mask`` as the deepest."""
    (box,) = ndimage.find_objects(mask.view(np.uint8))
    depth = ndimage.distance_transform_edt(np.pad(mask[box], 1))
    return tuple(rng.choice(np.argwhere(2 * depth > depth.max())) - 1 + [span.start for span in box])


def iou(first, second):
    return np.count_nonzero(first & second) / np.count_nonzero(first | second)


def true_ids(truth):
    return np.flatnonzero(np.bincount(truth[truth > 0], minlength=1) >= LEAST_PIXELS)


def graphs_of(image, truth, kind, options, rng):
    """Return the model's graph, the graph of the true labels without ten objects, and those objects."""
    removed = rng.permutation(true_ids(truth))[:REMOVED]
    given = np.where(np.isin(truth, removed), 0, truth.clip(0))
    graph = gs.build_graph(image, model=kind, progress=False, **options)
    # This is what build_graph(image, labels=given) does, without running the model again.
    (on_truth := copy.copy(graph))._take_labels(given.astype(np.uint32), None)
    return graph, on_truth, removed


def score_adding(graph, truth, removed, rng):
    """Click once on each removed object."""
    session, found = graph.edit(), Counter()
    for label in removed:
        at = click(truth == label, rng)
        is_new = session.apply("add", [at]).applied
        found.update(
            clicks=1, brought_back=int(is_new and iou(session.labels == session.labels[at], truth == label) >= 0.5)
        )
    return found


def errors_of(labels, truth):
    """Return the true objects with no match, and for each other object with no match the true id mostly under it."""
    table = contingency_table(labels, truth + 1)
    row, column, shared = table.row, table.col - 1, table.data
    sizes, true_sizes = np.bincount(row, shared), np.bincount(table.col, shared)
    is_match = (3 * shared >= sizes[row] + true_sizes[table.col]) & (row > 0) & (column > 0)
    order = np.argsort(shared)
    under = dict(zip(row[order].tolist(), column[order].tolist(), strict=True))
    unmatched = {label: under[label] for label in sorted(set(under) - {0, *row[is_match].tolist()})}
    # Nobody labelled the pixels of -1.
    return np.setdiff1d(true_ids(truth), column[is_match]), {label: on for label, on in unmatched.items() if on >= 0}


def across(mask):
    """Return the pixels of ``mask`` on a straight drag along most of its length."""
    places = np.argwhere(mask)
    centred = places - places.mean(0)
    direction = np.linalg.eigh(centred.T @ centred)[1][:, -1]
    steps = np.linspace(*np.percentile(centred @ direction, [5, 95]), 200)
    line = (places.mean(0) + steps[:, None] * direction).round().astype(int).clip(0, np.subtract(mask.shape, 1))
    return line[mask[*line.T]]


def quick_action(labels, truth, label, rng):
    """Return the clicks or straight drag that can mend the true object ``label``, or None if none of them can."""
    own = truth == label
    found, shared = np.unique(labels[own & (labels > 0)], return_counts=True)
    parts = [one for one, count in zip(found, shared, strict=True) if 2 * count > np.count_nonzero(labels == one)]
    covered, free = np.isin(labels, parts), own & (labels == 0)
    main = labels == (found[shared.argmax()] if len(found) else -1)
    if len(parts) > 1 and iou(covered, own) >= 0.5:
        return "join", [click(own & (labels == one), rng) for one in parts]
    if not parts and iou(free, own) >= 0.5:
        return "add", [drag if len(drag := across(free)) else click(free, rng)]
    if len(others := truth[main & ~own & (truth > 0)]):
        other = truth == np.bincount(others).argmax()
        is_nearer = ndimage.distance_transform_edt(~own) < ndimage.distance_transform_edt(~other)
        if iou(main & is_nearer, own) >= 0.5:
            return "split", [click(main & own, rng), click(main & other, rng)]
    if parts and free.any() and iou(covered | free, own) >= 0.5:
        line = np.linspace(click(own & covered, rng), click(free, rng), 200).round().astype(int)
        return "join", [line[np.isin(labels[*line.T], [0, *parts])]]
    return None


def best_iou(labels, own):
    found = labels[own & (labels > 0)]
    return iou(labels == np.bincount(found).argmax(), own) if len(found) else 0


def score_fixing(graph, truth, rng):
    """Mend every error by a quick action if one can do it. If that fails in a flat image, draw the outline."""
    session, found = graph.edit(), Counter()
    labels = session.labels
    missed, unmatched = errors_of(labels, truth)
    found["errors"] = len(missed) + sum(on not in missed for on in unmatched.values())

    def act(kind, strokes):
        found["actions"] += 1
        return session.apply(kind, strokes)

    def draw(own):
        found["outlines"] += 1
        outline = np.argwhere(find_boundaries(np.pad(own, 1), mode="inner")) - 1
        if len(outline) < 0.75 * np.count_nonzero(own):
            act("add", [outline])
        else:  # A sliver has no inside to draw around, so the brush paints it.
            found["actions"] += 1
            session.paint(np.flatnonzero(own), labels.max() + 1)

    # Mending one object may spoil its neighbour, which the second pass finds.
    for _ in range(2):
        for label in errors_of(labels, truth)[0]:
            own = truth == label
            if best_iou(labels, own) < 0.5 and (action := quick_action(labels, truth, label, rng)):
                act(*action)
            if truth.ndim == 2 and best_iou(labels, own) < 0.5:
                draw(own)
    for label in errors_of(labels, truth)[1]:
        act("drop", [click(labels == label, rng)])
    found["left"] = len(errors_of(labels, truth)[0])
    return found


def score_doubts(graph, truth, rng):
    """Count the errors at the first tenth of the doubts, at as many random doubts, and at as many random objects."""
    session = graph.edit()
    labels, points = session.labels, [doubt.point for doubt in session.doubts(count=None)]
    missed, unmatched = errors_of(labels, truth)
    names = np.zeros(labels.max() + 1, int)
    names[list(unmatched)] = [on if on in missed else -label for label, on in unmatched.items()]
    errors = np.where(np.isin(truth, missed), truth, names[labels])

    def found_at(places):
        around = (errors[*(slice(max(at - 1, 0), at + 2) for at in place)] for place in places)
        return len({int(one.flat[np.abs(one).argmax()]) for one in around} - {0})

    objects = [click(labels == label, rng) for label in np.unique(labels[labels > 0])]
    looks = min(round(len(points) / 10), len(objects))
    found = Counter(looks=looks, first=found_at(points[:looks]))
    for name, places in (("random_doubts", points), ("random_objects", objects)):
        found[name] = np.mean([found_at(rng.permutation(places)[:looks]) for _ in range(20)])
    return found


def show(name, found):
    def share(part, whole):
        return found[part] / max(found[whole], 1e-9)

    print(
        f"{name:20} add {share('brought_back', 'clicks'):4.0%} of {found['clicks']:3} | "
        f"{share('actions', 'errors'):.2f} actions for each of {found['errors']:4} errors, "
        f"{share('outlines', 'actions'):3.0%} outlines, {found['left']:2} left | {found['looks']:3} looks find "
        f"{share('first', 'looks'):4.0%}, random doubts {share('random_doubts', 'looks'):3.0%}, "
        f"random objects {share('random_objects', 'looks'):3.0%}",
        flush=True,
    )


def score_quality(data, split, count, side):
    for kind in ("nuclei", "cells"):
        totals = {2: Counter(), 3: Counter()}
        for name, images in sample(data, kind, split, count):
            found, rng = Counter(), np.random.default_rng(0)
            for image, truth, options in images:
                part = (slice(None),) * (truth.ndim - 2) + (slice(side),) * 2
                image, truth = image[part], truth[part]
                graph, given, removed = graphs_of(image, truth, kind, options, rng)
                found.update(score_adding(given, truth, removed, rng))
                found.update(score_fixing(graph, truth, rng))
                found.update(score_doubts(graph, truth, rng))
            show(name, found)
            totals[truth.ndim].update(found)
        for ndim, found in totals.items():
            if found:
                show(f"ALL {kind} {ndim}D", found)


def made_up(shape, axes):
    """Return a lattice of noisy balls of 24 pixels. In a time-lapse they are discs, which drift."""
    grids = np.ogrid[*map(slice, shape)]
    drift = grids[0] // 4 if "T" in axes else 0
    squares = sum(np.float32((at + drift) % 40 - 20) ** 2 for at in grids["T" in axes :])
    image = np.random.default_rng(0).standard_normal(shape, np.float32) * 8 + 40 + np.float32(150) * (squares < 144)
    return image.clip(0, 255).astype(np.uint8)


def time_actions(graph):
    """Print the slowest of five of each action, in CPU time, with writing the change into a second array."""
    start = time.process_time()
    session = graph.edit()
    shown, seconds = session.labels.copy(), {"open": [time.process_time() - start]}

    def timed(name, call, *arguments):
        start = time.process_time()
        change = call(*arguments)
        change.write_to(shown)
        seconds.setdefault(name, []).append(time.process_time() - start)
        assert change.applied, change.message

    lead = {"YX": (), "ZYX": (60,), "TYX": (0,)}[graph.axes]
    for n in range(5):
        y, x = 100, 100 + 80 * n
        line = [(*lead, y - 15, x), (*lead, y + 15, x)]
        actions = [("drop", [(*lead, y, x)]), ("add", [(*lead, y, x)]), ("split", [line])]
        actions += [
            ("join", [(*lead, y, x - 5), (*lead, y, x + 5)]),
            ("split", [(*lead, y, x + 35), (*lead, y, x + 45)]),
        ]
        for kind, strokes in [*actions, ("keep", [(*lead, y, x)])]:
            timed("line" if strokes[0] is line else kind, session.apply, kind, strokes)
        timed("undo keep", session.undo)
    with TemporaryDirectory() as folder:
        path = Path(folder, "work.gnnseg")
        calls = {"doubts": session.doubts, "save": lambda: session.save(path), "save again": lambda: session.save(path)}
        for name, call in (calls | {"load": lambda: gs.load_graph(path)}).items():
            start = time.process_time()
            call()
            seconds[name] = [time.process_time() - start]
    times = ", ".join(f"{name} {1000 * max(own):.0f}" for name, own in seconds.items())
    print(f"{graph.axes} {graph.shape}, {session.count} objects, in ms: {times}", flush=True)


def main(data, parts, split, count, side):
    if "quality" in parts:
        score_quality(data, split, count, side)
    sizes = {"YX": (1024, 1024), "ZYX": (100, 512, 512), "TYX": (100, 512, 512)}
    for axes, shape in sizes.items() if "speed" in parts else ():
        time_actions(gs.build_graph(made_up(shape, axes), axes=axes, model="nuclei", progress=False))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with microscopy and DSB2018")
    parser.add_argument("--parts", nargs="+", choices=["quality", "speed"], default=["quality", "speed"])
    parser.add_argument("--split", choices=["test", "held-out"], default="test")
    parser.add_argument("--count", type=int, default=3, help="images of each set, and four times as many of DSB2018")
    parser.add_argument("--side", type=int, default=512, help="larger images are cut to their top left corner")
    main(**vars(parser.parse_args()))
