"""Refining a stream of frames in overlapping windows."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice

import numpy as np
import torch

from napari_gnnseg.core.options import PHOTO_MODEL
from napari_gnnseg.models.model import Model, ready_model
from napari_gnnseg.refinement.boundaries import BoundaryRefiner
from napari_gnnseg.refinement.frames import Frame
from napari_gnnseg.refinement.masks import Masks
from napari_gnnseg.refinement.repair import repair
from napari_gnnseg.refinement.speckle import despeckle, restore_lost_ids
from napari_gnnseg.refinement.video_evidence import VideoEvidence

LEAST_WINDOW = 8
# Large frames get a shorter window, of about this many pixels.
_WINDOW_PIXELS = 1 << 27
_CONTEXT = 4
# The trust in a pixel that was mended, as a share of that in the others.
_MENDED = 0.3


@dataclass(frozen=True)
class Settings:
    window: int
    trust: float | None
    kind: str | None
    model: Model | None
    device: torch.device


def refine_frames(frames: Iterator[Frame], settings: Settings, report: Callable[[int], None]) -> Iterator[np.ndarray]:
    """Each refined mask. Calls ``report`` often, with the number of those that are done."""
    held = list(islice(frames, 1))
    if not held:
        return
    window = max(min(settings.window, _WINDOW_PIXELS // math.prod(held[0].masks[0].shape)), LEAST_WINDOW)
    # A window's first and last frames only give context: its neighbours have them in their middle.
    context, first, done = min(_CONTEXT, (window - 2) // 2), 0, 0
    polisher = BoundaryRefiner(settings.trust, settings.model, settings.device, lambda: report(done))
    while True:
        held += islice(frames, window + 1 - len(held))
        ends = len(held) <= window
        wanted = slice(first, len(held) if ends else window - context)
        yield from _refine_window(held[:window], wanted, settings.kind, polisher)
        done += wanted.stop - wanted.start
        if ends:
            return
        held, first = held[window - 2 * context :], context


def _refine_window(frames: list[Frame], wanted: slice, kind: str | None, polisher: BoundaryRefiner) -> np.ndarray:
    polisher.tick()
    given, *others = map(np.stack, zip(*(frame.masks for frame in frames), strict=True))
    masks = Masks(given, others, kind)
    clean, noisy = despeckle(masks.labels)
    labels, certainty, movie = repair(clean, polisher.tick), masks.certainty, None
    if images := [frame.image for frame in frames if frame.image is not None]:
        movie = np.stack(images)
        if movie.shape[-1] == 4 and movie[..., 3].min() == movie[..., 3].max():  # Opaque RGBA.
            movie = movie[..., :3]
        if polisher.model is not None and polisher.model.config.head == "motion":
            watched = cache(partial(VideoEvidence, polisher.model, movie[:, 0], polisher.tick))
            polisher = replace(polisher, model=None, watched=watched if movie.shape[1] == 1 else None)
        if polisher.model is None and _in_colour(movie):
            polisher = replace(polisher, model=ready_model(PHOTO_MODEL, polisher.device))
        certainty = np.ones(labels.shape, np.float16) if certainty is None else certainty
        certainty[labels != clean] = _MENDED
    del clean, masks.labels
    polished = polisher(labels, certainty, movie, noisy=noisy or masks.noisy)
    for before, after in zip(labels[wanted], polished[wanted], strict=True):
        restore_lost_ids(before, after)
    return masks.like_input(polished, wanted)


def _in_colour(movie: np.ndarray) -> bool:
    sample = movie[:, :, ::4, ::4]
    return movie.shape[-1] == 3 and bool((sample.max(-1) > sample.min(-1)).any())
