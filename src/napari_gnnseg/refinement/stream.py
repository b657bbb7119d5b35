"""Refining a stream of frames in overlapping windows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from typing import Any

import numpy as np
import torch

from napari_gnnseg.core.options import PHOTO_MODEL
from napari_gnnseg.core.progress import Report
from napari_gnnseg.core.windows import windows
from napari_gnnseg.models.model import Model, ready_model
from napari_gnnseg.refinement.boundaries import BoundaryRefiner
from napari_gnnseg.refinement.frames import Frame
from napari_gnnseg.refinement.masks import Masks
from napari_gnnseg.refinement.model_evidence import moving_foreground
from napari_gnnseg.refinement.repair import repair
from napari_gnnseg.refinement.speckle import despeckle, with_lost_ids

LEAST_WINDOW = 8
# Large frames get a shorter window, of about this many pixels.
_WINDOW_PIXELS = 1 << 27
_CONTEXT = 4


@dataclass(frozen=True)
class Settings:
    """The checked options of `refine`."""

    window: int
    trust: float | None
    kind: str | None
    model: Model | None
    on_device: Callable[[Callable[[torch.device], Any]], Any]
    """Calls a function with the device, and again with the CPU if a GPU cannot do the work."""


def refine_frames(
    frames: Iterator[Frame], settings: Settings, report: Report, done: int = 0, total: int = 0
) -> Iterator[np.ndarray]:
    """Yield each refined mask. Progress is counted on from ``done`` frames of a ``total``."""
    if (first := next(frames, None)) is None:
        return
    window = max(min(settings.window, _WINDOW_PIXELS // first.masks[0].size), LEAST_WINDOW)
    # A window's first and last frames only give context: its neighbours have them in their middle.
    context = min(_CONTEXT, (window - 2) // 2)
    for held, core in windows(chain([first], frames), window - 2 * context, context, context, extra=context):
        tick = partial(report, "refine", done, total)
        yield from settings.on_device(partial(_refine_window, held, core, settings, tick))
        done += core.stop - core.start


def _refine_window(
    frames: list[Frame], wanted: slice, settings: Settings, tick: Callable[[], None], device: torch.device
) -> np.ndarray:
    """Remove speckle, mend gross faults and redraw the outlines. Return the ``wanted`` frames."""
    tick()
    given, *others = map(np.stack, zip(*(frame.masks for frame in frames), strict=True))
    masks = Masks(given, others, settings.kind, device)
    labels, noisy = despeckle(torch.from_numpy(masks.labels).to(device))
    del given, others, masks.labels
    labels = repair(labels, tick)
    if settings.trust != 1:
        certainty = None if masks.certainty is None else torch.from_numpy(masks.certainty).to(device)
        redrawn = _refiner(frames, settings, tick, device)(labels, certainty, noisy=noisy or masks.noisy)
        labels = torch.stack(list(map(with_lost_ids, labels, redrawn)))
    return masks.like_input(labels.cpu().numpy(), wanted)


def _refiner(
    frames: list[Frame], settings: Settings, tick: Callable[[], None], device: torch.device
) -> BoundaryRefiner:
    """Return the refiner of a window, with its movie and the models that suit it."""
    if not (images := [frame.image for frame in frames if frame.image is not None]):
        return BoundaryRefiner(settings.trust, tick)
    movie, foreground = np.stack(images), None
    if movie.shape[-1] == 4 and movie[..., 3].min() == movie[..., 3].max():  # Opaque RGBA.
        movie = movie[..., :3]
    model = settings.model and ready_model(settings.model, device)
    if model is not None and model.config.needs_time:
        foreground = cache(partial(moving_foreground, model, movie[:, 0], tick))
        model = None
    if model is None and _in_colour(movie):
        model = ready_model(PHOTO_MODEL, device)
    # Not every device has the other types.
    values = np.ascontiguousarray(movie, np.uint8 if movie.dtype == np.uint8 else np.float32)
    return BoundaryRefiner(settings.trust, tick, torch.from_numpy(values).to(device), model, foreground)


def _in_colour(movie: np.ndarray) -> bool:
    sample = movie[:, :, ::4, ::4]
    return movie.shape[-1] == 3 and bool((sample.max(-1) > sample.min(-1)).any())
