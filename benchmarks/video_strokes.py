"""J of a still object after one stroke of Add with the model `video`, in clips composed from DAVIS sequences.

The object of one sequence is pasted into the scene of another. It is scored in every frame in which it is in view.
"""

import argparse
import time
from pathlib import Path

import cv2
import numpy as np
from composed import read
from scipy import ndimage
from skimage.draw import line_nd

import napari_gnnseg as gs
from napari_gnnseg.metrics.masks import jaccard
from napari_gnnseg.training.recipes.pasting import cut_out, paste

UNSEEN = ("camel", "dog", "kite-surf", "motocross-jump", "scooter-black")
FRAMES, SIZE = 16, (854, 480)
CAMERAS = ("fixed", "shaken", "real")


def sprite_of(movie, masks):
    """Cut out the object of the first frame that shows it whole."""
    return next(filter(None, (cut_out(movie[t : t + 1], masks[t : t + 1]) for t in range(len(movie)))))


def real_views(movie, masks):
    """Estimate the affine map from the middle frame's background to that of each frame."""
    grey, views = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in movie], [np.eye(3)]
    for before, after, mask in zip(grey, grey[1:], masks, strict=False):
        corners = cv2.goodFeaturesToTrack(before, 400, 0.005, 12, mask=np.uint8(~mask))
        moved = cv2.calcOpticalFlowPyrLK(before, after, corners, None, maxLevel=4)[0]
        views.append(np.vstack([cv2.estimateAffinePartial2D(corners, moved)[0], [0, 0, 1]]) @ views[-1])
    return [(view @ np.linalg.inv(views[len(views) // 2]))[:2] for view in views]


def shaken_views(rng):
    """Make up the affine maps of a camera that pans, zooms by a fifth, and shakes."""
    pan, views = rng.choice([-1, 1]) * rng.uniform(4, 12), []
    for along in np.arange(FRAMES) - FRAMES // 2:
        view = cv2.getRotationMatrix2D((427, 240), rng.normal(0, 0.5), 1.2 ** (1 + along / FRAMES))
        view[:, 2] += rng.normal([pan * along, 0], 3)
        views.append(view)
    return views


def compose(scene, sprite, walker, camera, rng):
    """Return a movie, and the masks of the ``sprite`` that stands in it.

    With the "real" camera the ``scene`` plays, and its own object is in front. With the others its first frame is
    the ground, and the ``walker`` passes in front.
    """
    movie, masks = (part[:FRAMES] for part in scene)
    centre, width = rng.uniform([150, 200], [330, 650]), rng.uniform(45, 120)
    if camera == "real":
        views = real_views(movie, masks)
        # The object must be in sight in the middle frame.
        room = ndimage.distance_transform_edt(np.pad(~masks[FRAMES // 2], 1))
        centre = rng.choice(np.argwhere(room > min(width, room.max() - 1))).astype(float)
    else:
        views = shaken_views(rng) if camera == "shaken" else [np.eye(2, 3)] * FRAMES
        movie = [cv2.warpAffine(movie[0], view, SIZE, borderMode=cv2.BORDER_REFLECT) for view in views]
    frames, truth = np.array(movie), np.zeros(masks.shape, np.uint8)
    for t, view in enumerate(views):
        place, zoom = (view @ [*centre[::-1], 1])[::-1], np.hypot(*view[0, :2])
        angle = np.arctan2(view[1, 0], view[0, 0])
        paste(frames[t], truth[t], sprite, 1, frame=0, centre=place, width=width * zoom, angle=angle)
        if camera == "real":
            frames[t][masks[t]], truth[t][masks[t]] = movie[t][masks[t]], 0
        else:
            paste(frames[t], truth[t], walker, 2, frame=0, centre=place + np.array([25, 24 * (t - 12)]), width=65)
    noise = rng.standard_normal(frames.shape, np.float32)
    return (frames + 2 * noise).clip(0, 255).astype(np.uint8), truth == 1


def strokes_on(truth, rng):
    """Return a click well inside the object, and a straight stroke over about half of it, in a frame that shows it."""
    areas = truth.sum((1, 2))
    t = rng.choice(np.flatnonzero(areas >= 0.9 * np.percentile(areas, 75)))
    depth = ndimage.distance_transform_edt(np.pad(truth[t], 1))[1:-1, 1:-1]
    click, inner = rng.choice(np.argwhere(depth > depth.max() / 2)), np.argwhere(depth > depth.max() / 4)
    lines = (np.transpose(line_nd(*rng.choice(inner, 2), endpoint=True)) for _ in range(30))
    stroke = max((line for line in lines if truth[t][*line.T].all()), key=len, default=click[None])
    return {"stroke": np.insert(stroke, 0, t, axis=1), "click": np.append(t, click)[None]}


def clips(sequences):
    """Yield a name, a movie, its masks and the strokes, for each camera and each of the named pairs of arrays."""
    names, sprites = list(sequences), [sprite_of(*pair) for pair in sequences.values()]
    for index, name in enumerate(names):
        for kind, camera in enumerate(CAMERAS):
            rng, (own, walker) = np.random.default_rng([index, kind]), (index + kind + np.array([1, 2])) % len(names)
            movie, truth = compose(sequences[name], sprites[own], sprites[walker], camera, rng)
            yield f"{names[own]} in {name}", camera, movie, truth, strokes_on(truth, rng)


def score(graph, truth, stroke):
    """Return J of the track under the stroke, before and after Add, and the seconds that Add takes."""
    session, seen = graph.edit(), truth.any((1, 2))

    def j():
        label = np.bincount(session.labels[*stroke.T]).argmax()
        return np.mean(list(map(jaccard, (session.labels[seen] == label) & (label > 0), truth[seen])))

    before, start = j(), time.process_time()
    session.apply("add", [stroke])
    seconds = time.process_time() - start
    return before, j(), seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder DAVIS2016")
    parser.add_argument("--graphs", type=Path, help="a folder in which the graphs are kept for the next run")
    options = parser.parse_args()
    pairs = {
        name: (read(options.data, "JPEGImages", name), read(options.data, "Annotations", name) > 0) for name in UNSEEN
    }
    scores = {}
    for name, camera, movie, truth, strokes in clips(pairs):
        path = options.graphs and options.graphs / f"{name}, {camera}.gnnseg"
        if path and path.exists():
            graph = gs.load_graph(path, image=movie)
        else:
            graph = gs.build_graph(movie, axes="TYXC", model="video", progress=False)
            if path:
                graph.save(path)
        for kind, stroke in strokes.items():
            found = score(graph, truth, stroke)
            print(f"{name}, {camera}, {kind}: J from {found[0]:.3f} to {found[1]:.3f} in {found[2]:.1f} s", flush=True)
            for group in (camera, "all"):
                scores.setdefault((kind, group), []).append(found)
    for (kind, group), found in sorted(scores.items()):
        print("{}, {}: J from {:.3f} to {:.3f} in {:.1f} s".format(kind, group, *np.mean(found, axis=0)))
