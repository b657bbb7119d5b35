"""Clips with several objects, made by pasting those of DAVIS sequences over one another."""

import numpy as np
from PIL import Image

from napari_gnnseg.training.recipes.pasting import cut_out, paste

FRAMES = 36
KINDS = ("cross", "stop", "hide")


def read(data, kind, sequence):
    return np.stack([np.asarray(Image.open(path)) for path in sorted((data / kind / "480p" / sequence).iterdir())])


def compose(data, sequences, kind, seed):
    """A movie and its labels. In "cross", two objects pass each other over a real clip, which keeps its own object.

    In the others the ground is the part of one frame that is above or below its object, and pans slowly. Of two
    objects, the first stands for 10 frames, or is hidden for 5.
    """
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    clips = [
        (read(data, "JPEGImages", s)[:FRAMES], read(data, "Annotations", s)[:FRAMES] > 0)
        for s in rng.permutation(sequences)
    ]
    (movie, labels), others = clips[0], (cut_out(frames[:12], masks[:12]) for frames, masks in clips[1:])
    sprites = [sprite for sprite in others if sprite is not None][:2]
    labels, pan = labels.astype(np.uint8), 0 if kind == "cross" else seed % 2
    if kind != "cross":
        rows = np.flatnonzero(labels[0].any(1))
        part = max(movie[0, : rows[0]], movie[0, rows[-1] :], key=len)
        ground = np.pad(part, [(0, 480), (0, FRAMES), (0, 0)], mode="symmetric")[:480]
        movie, labels = np.stack([ground[:, pan * t : pan * t + 854] for t in range(FRAMES)]), 0 * labels
    wall = clips[-1][0][0, ::-1, :230]
    for t in range(FRAMES):
        clocks = [t - np.clip(t - 12, 0, 10) * (kind == "stop"), t]
        rows = (250, 300) if kind == "cross" else (130, 360)
        for name, sprite, clock, row, start, speed in zip(
            (2, 3), sprites, clocks, rows, (110, 740), (16, -13), strict=False
        ):
            frame = abs((clock + 11) % 22 - 11)
            centre = np.array([row + clock, start + speed * clock - pan * t], float)
            paste(movie[t], labels[t], sprite, name, frame=frame, centre=centre, width=75 if name == 2 else 110)
            if kind == "hide" and name == 2:
                seen = np.flatnonzero(sprite.frames[0][..., 3].any(0))
                width = min(round(np.ptp(seen) * 75 / sprite.width) + 5 * speed, wall.shape[1])
                span = np.s_[:250, 280 - pan * t : 280 - pan * t + width]
                movie[t][span], labels[t][span] = wall[:250, :width], 0
    return movie, labels
