"""Encoding several photographs at once, because a single one leaves most of a GPU idle."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from napari_gnnseg.core.devices import fast_precision, lacks_memory
from napari_gnnseg.core.intensity.normalisation import to_rgb8
from napari_gnnseg.core.sharing import spread, taking_turns
from napari_gnnseg.io.source import MaskedImage
from napari_gnnseg.models.model import Model
from napari_gnnseg.segmentation.inference import Scale
from napari_gnnseg.segmentation.scale import at_model_scale

_BATCH = 8


class Encoded(NamedTuple):
    """A normalised image and its encoder's features."""

    rgb8: np.ndarray
    levels: list[Tensor]


def encode_in_batches(
    model: Model | None, frames: Iterator[MaskedImage], spacing: Sequence[float], diameter: float | None
) -> Iterator[tuple[MaskedImage, Encoded | None]]:
    """Yield each frame, with its features if it is a single block and its model encodes batches on a GPU."""
    while model is not None and model.head.takes_levels and model.device.type != "cpu":
        if not (batch := list(islice(frames, _BATCH))):
            return
        scale = Scale(model, batch[0][0].shape[:2], spacing, diameter)
        if len(batch) == 1 or len(scale.blocks) > 1 or (found := _encode(model, batch, scale.grid)) is None:
            yield from ((frame, None) for frame in batch)
            break
        yield from zip(batch, found, strict=True)
    yield from ((frame, None) for frame in frames)


def _encode(model: Model, batch: Sequence[MaskedImage], grid: Sequence[int]) -> list[Encoded] | None:
    """Encode a batch of frames. Return None if it does not fit in the GPU's memory."""
    images = spread(lambda frame: to_rgb8(*frame), batch)
    scaled = np.stack(spread(lambda rgb8: at_model_scale(rgb8, grid, model.config), images))
    try:
        with taking_turns(model.device), torch.inference_mode(), fast_precision(model.device):
            levels = model.encoder(model.prepare(scaled))
    except RuntimeError as error:
        if not lacks_memory(error):
            raise
        return None
    return [Encoded(rgb8, [level[n : n + 1] for level in levels]) for n, rgb8 in enumerate(images)]
