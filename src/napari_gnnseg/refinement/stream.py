"""Refining a stream of frames in overlapping windows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain

import numpy as np
import torch

from napari_gnnseg.core.options import PHOTO_MODEL
from napari_gnnseg.core.progress import Report
from napari_gnnseg.core.windows import windows
from napari_gnnseg.models.model import Model, ready_model
from napari_gnnseg.refinement.boundaries import BoundaryRefiner
from napari_gnnseg.refinement.frames import Frame
from napari_gnnseg.refinement.masks import Masks
from napari_gnnseg.refinement.model_evidence import VideoEvidence
from napari_gnnseg.refinement.repair import repair
from napari_gnnseg.refinement.speckle import despeckle, restore_lost_ids

LEAST_WINDOW = 8
# Large frames get a shorter window, of about this many pixels.
_WINDOW_PIXELS = 1 << 27
_CONTEXT = 4
# The trust in a pixel that was mended, as a share of that in the others.
_MENDED = 0.3


@dataclass(frozen=True)
class Settings:
    """The checked options of `refine`."""

    window: int
    trust: float | None
    kind: str | None
    model: Model | None
    device: torch.device


def refine_frames(
    frames: Iterator[Frame], settings: Settings, report: Report, done: int = 0, total: int = 0
) -> Iterator[np.ndarray]:
    """Yield each refined mask. Progress is counted on from ``done`` frames of a ``total``."""
    if (first := next(frames, None)) is None:
        return
    window = max(min(settings.window, _WINDOW_PIXELS // first.masks[0].size), LEAST_WINDOW)
    # A window's first and last frames only give context: its neighbours have them in their middle.
    context = min(_CONTEXT, (window - 2) // 2)
    refiner = BoundaryRefiner(settings.trust, settings.model, settings.device, lambda: report("refine", done, total))
    for held, core in windows(chain([first], frames), window - 2 * context, context, context, extra=context):
        yield from _refine_window(held, core, settings.kind, refiner)
        done += core.stop - core.start


def _refine_window(frames: list[Frame], wanted: slice, kind: str | None, refiner: BoundaryRefiner) -> np.ndarray:
    """Remove speckle, mend gross faults and redraw the outlines. Return the ``wanted`` frames."""
    refiner.tick()
    given, *others = map(np.stack, zip(*(frame.masks for frame in frames), strict=True))
    masks = Masks(given, others, kind, refiner.device)
    clean, noisy = despeckle(masks.labels)
    labels, certainty, movie = repair(clean, refiner.tick), masks.certainty, None
    if images := [frame.image for frame in frames if frame.image is not None]:
        movie = np.stack(images)
        if movie.shape[-1] == 4 and movie[..., 3].min() == movie[..., 3].max():  # Opaque RGBA.
            movie = movie[..., :3]
        if refiner.model is not None and refiner.model.config.needs_time:
            video_evidence = cache(partial(VideoEvidence, refiner.model, movie[:, 0], refiner.tick))
            refiner = replace(refiner, model=None, video_evidence=video_evidence if movie.shape[1] == 1 else None)
        if refiner.model is None and _in_colour(movie):
            refiner = replace(refiner, model=ready_model(PHOTO_MODEL, refiner.device))
        certainty = np.ones(labels.shape, np.float16) if certainty is None else certainty
        certainty[labels != clean] = _MENDED
    del clean, masks.labels
    redrawn = refiner(labels, certainty, movie, noisy=noisy or masks.noisy)
    for before, after in zip(labels[wanted], redrawn[wanted], strict=True):
        restore_lost_ids(before, after)
    return masks.like_input(redrawn, wanted)


def _in_colour(movie: np.ndarray) -> bool:
    sample = movie[:, :, ::4, ::4]
    return movie.shape[-1] == 3 and bool((sample.max(-1) > sample.min(-1)).any())
