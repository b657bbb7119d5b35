"""What segmentation models see in a flat movie."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from graph_ops import Grid
from napari_gnnseg.core.intensity.normalisation import movie_normalisation, to_rgb8
from napari_gnnseg.core.progress import ticking
from napari_gnnseg.core.sharing import spread
from napari_gnnseg.models.decoder import DESCRIPTOR
from napari_gnnseg.models.layers import inference
from napari_gnnseg.models.model import Model
from napari_gnnseg.segmentation.scale import at_model_scale, resize
from napari_gnnseg.video.foreground import encoding_pool, foreground, input_shape
from napari_gnnseg.video.motion import shots
from napari_gnnseg.video.repeats import DistinctFrames

# The most grid nodes of the model per step of the crop, and in all.
_FINEST, _NODES = 0.75, 12_000
# The logit from which on a movie model's foreground counts in full.
_SURE = 4
# So many frames go through the model at once.
_CPU_BATCH, _GPU_BATCH = 2, 8


def model_features(model: Model, images: np.ndarray, tick: Callable[[], None]) -> tuple[Tensor, ...]:
    """Run the pixel stage of ``model`` on the 8-bit RGB ``images`` (T, Y, X, 3).

    It returns the probability (2, T, Y', X') of a boundary below each node and to its right, the embedding
    (T, C, Y' / 2, X' / 2), and the descriptors (T, C, Y' / 4, X' / 4).
    """
    zoom = min(math.sqrt(_NODES / math.prod(images.shape[1:3])), _FINEST)
    rows, columns = shape = tuple(4 * max(round(side * zoom / 4), 1) for side in images.shape[1:3])
    grid = Grid(shape)

    @torch.no_grad()
    def look(pictures: np.ndarray) -> tuple[Tensor, ...]:
        image = model.prepare(np.stack([at_model_scale(picture, shape, model.config) for picture in pictures]))
        with inference(model.device):
            levels = model.encoder(image)
            nodes, embedding = model.pixels(image, levels)
            descriptors = model.pixels.describe(embedding, levels)[..., : rows // 2, : columns // 2].float()
        cuts = (grid.by_offset((-model.score_nodes(grid, own, shape)[-1]).sigmoid()) for own in nodes.split(1))
        cut = torch.stack([torch.stack([F.pad(down, (0, 0, 0, 1)), F.pad(across, (0, 1))]) for down, across in cuts])
        return (
            cut,
            descriptors[:, :DESCRIPTOR].clone(memory_format=torch.contiguous_format),
            F.avg_pool2d(descriptors, 2).contiguous(),
        )

    if model.device.type == "cpu":
        found = spread(look, (images[t : t + _CPU_BATCH] for t in range(0, len(images), _CPU_BATCH)), tick)
    else:
        found = [look(images[t : t + _GPU_BATCH]) for t in ticking(range(0, len(images), _GPU_BATCH), tick)]
    cuts, embeddings, pooled = map(torch.cat, zip(*found, strict=True))
    return cuts.transpose(0, 1), embeddings, pooled


def moving_foreground(model: Model, movie: np.ndarray, tick: Callable[[], None]) -> Tensor:
    """Return the foreground (T, 1, Y, X), from -1 to 1, that a model for movies finds in ``movie`` (T, Y, X, C)."""
    size = input_shape(movie.shape[1:3], model.config)
    frames = [(frame, None if np.isfinite(frame).all() else ~np.isfinite(frame).all(2)) for frame in movie]
    limits = movie_normalisation(frames[::4])
    distinct = DistinctFrames(resize(to_rgb8(*frame, limits=limits), size) for frame in frames)
    with encoding_pool(model) as pool:
        logits = [frame.moving for shot in shots(distinct) for frame in foreground(model, shot, pool, tick)]
    maps = np.stack([resize(one / _SURE, movie.shape[1:3]).clip(-1, 1).astype(np.float16) for one in logits])
    # A frame that was skipped has the foreground of the last one before it.
    last = np.searchsorted(distinct.numbers, range(len(movie)), "right") - 1
    return torch.from_numpy(maps[last, None]).to(model.device)
