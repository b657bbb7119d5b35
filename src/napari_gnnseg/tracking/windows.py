"""Scoring a movie's links in overlapping windows of time and space, so that memory does not grow with the movie."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from napari_gnnseg.core.progress import ticking
from napari_gnnseg.core.threads import Tick
from napari_gnnseg.models.linker import Linker, load_linker
from napari_gnnseg.tracking.brightness import tells_apart
from napari_gnnseg.tracking.detections import MAX_GAP, Detections, centres_of, tabulate
from napari_gnnseg.tracking.features import neighbourhoods
from napari_gnnseg.tracking.scoring import score_links
from napari_gnnseg.tracking.stage import Stage
from napari_gnnseg.tracking.steps import LinkStep

# A window decides the links that arrive in its own frames, and sees a few more frames on either side.
_OWN_FRAMES, _BEFORE, _AFTER = 64, MAX_GAP + 2, 3
_MOST_IN_WINDOW, _MOST_IN_TILE = 500_000, 100_000
# In the local unit of length: how far a tile sees past its own objects.
_HALO = 3.0
_NEGLIGIBLE = 1e-3


class Candidates(NamedTuple):
    """The links of a movie that are at all likely. Its objects are numbered by frame, and then by label."""

    u: np.ndarray
    v: np.ndarray
    probability: np.ndarray
    divides: np.ndarray
    """The logit that ``u`` divides."""


def score_movie(
    steps: Iterable[LinkStep],
    shape: Sequence[int],
    spacing: Sequence[float],
    tick: Tick | None = None,
    linker: Linker | None = None,
    tracks: tuple[np.ndarray, np.ndarray] | None = None,
) -> Candidates:
    """Score the links of a movie. If its ``tracks`` are given, they are as `previous_rows` returns them."""
    found = [Candidates(np.zeros(0, int), np.zeros(0, int), np.zeros(0, np.float32), np.zeros(0, np.float32))]
    for seen, own in _windows(ticking(steps, tick), shape, spacing):
        if tracks is not None:
            seen = seen.with_tracks(tracks[0][seen.rows], tracks[1][seen.rows])
        for tile, owned in ticking(_tiles(seen, own), tick):
            with torch.inference_mode():
                _, (u, v, scores), divides = score_links(linker or load_linker(), tile)
            probability = scores.logits[-1].sigmoid().numpy()
            kept = owned[v] & (probability > _NEGLIGIBLE)
            u, v = u[kept], v[kept]
            found.append(Candidates(tile.rows[u], tile.rows[v], probability[kept], divides.numpy()[u]))
    return Candidates(*map(np.concatenate, zip(*found, strict=True)))


def _windows(
    steps: Iterable[LinkStep], shape: Sequence[int], spacing: Sequence[float]
) -> Iterator[tuple[Detections, np.ndarray]]:
    """Yield the table of each window, and which of its objects are the window's own."""
    stage, frames, offsets = Stage(len(spacing)), list[LinkStep](), list[np.ndarray]()
    first_row = next_row = done = 0

    def window(stop: int) -> Iterator[tuple[Detections, np.ndarray]]:
        if any(len(step.labels) for step in frames[done:stop]):
            seen = tabulate(frames, np.array(offsets), shape, spacing, first_row)
            yield seen if tells_apart(seen) else seen.without_image(), (done <= seen.t) & (seen.t < stop)

    for step in steps:
        frames.append(step)
        offsets.append(stage.follow(centres_of(step, spacing)))
        stop = len(frames) - _AFTER
        next_row += len(step.labels)
        crowded = next_row - first_row > _MOST_IN_WINDOW
        if stop - done >= (_BEFORE + _AFTER if crowded else _OWN_FRAMES):
            yield from window(stop)
            first_row += sum(len(step.labels) for step in frames[: stop - _BEFORE])
            del frames[: stop - _BEFORE], offsets[: stop - _BEFORE]
            done = _BEFORE
    yield from window(len(frames))


def _tiles(seen: Detections, own: np.ndarray) -> Iterator[tuple[Detections, np.ndarray]]:
    """Halve a window across its longest side until each part is small. Yield each with the objects around it."""
    if len(own) <= _MOST_IN_TILE:
        yield seen, own
        return
    halo = _HALO * np.median(neighbourhoods(seen.take(seen.t == np.bincount(seen.t).argmax())).scale)
    parts = [np.arange(len(own))]
    while parts:
        rows = parts.pop()
        centres = seen.centres[rows]
        if len(rows) > _MOST_IN_TILE:
            order = np.argsort(centres[:, np.ptp(centres, axis=0).argmax()])
            parts += np.array_split(rows[order], 2)
            continue
        inside = ((centres.min(0) - halo <= seen.centres) & (seen.centres <= centres.max(0) + halo)).all(1)
        owned = np.zeros_like(own)
        owned[rows] = own[rows]
        yield seen.take(inside), owned[inside]
