"""Short clips with known lineages, cut from real tracks, from which the linker learns."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import tifffile

from napari_gnnseg.tracking.detections import previous_rows
from napari_gnnseg.tracking.steps import LinkStep, steps_of, steps_of_points


class Clip(NamedTuple):
    """Frames whose labels are the true tracks."""

    steps: Sequence[LinkStep]
    mothers: dict[int, int]
    shape: Sequence[int]
    spacing: Sequence[float]
    offsets: np.ndarray
    """How far the stage has moved in each frame."""

    def parent_rows(self) -> np.ndarray:
        """Return for each object the row at which it, or else its nearest ancestor, was last seen, or -1."""
        ids = np.concatenate([step.labels for step in self.steps])
        previous, last = previous_rows(ids)
        last_rows = dict(zip(ids[last].tolist(), np.flatnonzero(last).tolist(), strict=True))
        for row in np.flatnonzero(previous < 0):
            ancestor = self.mothers.get(int(ids[row]), 0)
            while ancestor and ancestor not in last_rows:
                ancestor = self.mothers.get(ancestor, 0)
            previous[row] = last_rows.get(ancestor, -1)
        return previous


class TrackedMovie:
    """A table of ``t, y, x, [z], track, parent``, with the outlines in a TIFF of the same name if there is one."""

    def __init__(self, path: Path) -> None:
        table = pd.read_csv(path)
        self.name = path.name.split(".")[0]
        self.mothers = dict(zip(table["track"].tolist(), table["parent"].tolist(), strict=True))
        places, ids, t = (table[names].to_numpy() for names in ([*filter(table.__contains__, "zyx")], "track", "t"))
        self.points = [places[t == frame].astype(float) for frame in range(t.max() + 1)]
        self.ids = [ids[t == frame] for frame in range(t.max() + 1)]
        outlines = path.with_name(f"{self.name}.tif")
        self.labels = tifffile.imread(outlines) if outlines.exists() else None
        self.shape = tuple(places.max(0).astype(int) + 1) if self.labels is None else self.labels.shape[1:]

    def every(self, stride: int, *, outlines: bool) -> Clip:
        """Return the whole movie at every ``stride``-th frame, with its ``outlines`` if it has any."""
        steps = steps_of_points(self.points[::stride], self.ids[::stride])
        if outlines and self.labels is not None:
            steps = steps_of(self.labels[::stride])
        return self._clip(list(steps), self.shape)

    def random_clip(self, rng: np.random.Generator) -> Clip:
        """Return a few frames of a part of the field, forwards at some stride, with some objects left out."""
        # Long movies have short steps, so they give hard clips only at long strides.
        stride = int(np.exp(rng.uniform(0, np.log(5 if len(self.ids) < 100 else 25))))
        span = min(int(rng.integers(4, 10) - 1) * stride + 1, len(self.ids))
        first = rng.integers(len(self.ids) - span + 1)
        frames = range(first, first + span, stride)
        share = min(rng.uniform(40, 110) / max(len(self.ids[frames[-1]]), 1), 1) ** (1 / len(self.shape))
        size = (share * np.array(self.shape)).astype(int)
        corner = rng.integers(self.shape - size + 1)
        if self.labels is not None and rng.random() < 0.7:
            box = tuple(map(slice, corner, corner + size))
            clip = self._clip(list(steps_of(self.labels[t][box] for t in frames)), tuple(size))
        else:
            missed, jitter = 0.03 * rng.random() ** 3, rng.uniform(0, 1)
            points, ids = [], []
            for t in frames:
                inside = ((corner <= self.points[t]) & (self.points[t] <= corner + size)).all(1)
                inside &= rng.random(len(inside)) >= missed
                points.append(rng.normal(self.points[t][inside], jitter))
                ids.append(self.ids[t][inside])
            clip = self._clip(list(steps_of_points(points, ids)), tuple(size))
        # A slight stretch keeps the network from learning the few real objects by heart.
        return clip._replace(spacing=tuple(np.exp(0.1 * rng.normal(size=len(size)))))

    def _clip(self, steps: list[LinkStep], shape: Sequence[int]) -> Clip:
        return Clip(steps, self.mothers, shape, (1.0,) * len(shape), np.zeros((len(steps), len(shape))))


def read_movies(folder: Path) -> list[TrackedMovie]:
    """Read every table of tracks in ``folder``."""
    paths = sorted([*folder.glob("*.csv"), *folder.glob("*.csv.gz")])
    if not paths:
        raise ValueError(f"{folder} has no .csv or .csv.gz file. Put tables of t, y, x, track and parent there.")
    return [TrackedMovie(path) for path in paths]
