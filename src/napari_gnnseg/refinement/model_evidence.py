"""What a segmentation model sees in the crop of one object in a flat movie."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from graph_ops import Grid
from napari_gnnseg.core.devices import fast_precision
from napari_gnnseg.core.intensity.normalisation import movie_normalisation, to_rgb8
from napari_gnnseg.models.decoder import DESCRIPTOR
from napari_gnnseg.models.model import Model
from napari_gnnseg.refinement.object_crop import ObjectCrop
from napari_gnnseg.segmentation.scale import at_model_scale, resize
from napari_gnnseg.video.foreground import encoding_pool, foreground, input_shape
from napari_gnnseg.video.motion import shots
from napari_gnnseg.video.repeats import DistinctFrames

# The most grid nodes of the model per step of the crop, and in all.
_FINEST, _NODES = 0.75, 12_000
# The number of principal components that are kept of a movie model's features.
_COMPONENTS = 16
# The logit from which on a movie model's foreground counts in full.
_SURE = 4


class Features(NamedTuple):
    """A model's view of a crop, at three sizes, each half the one before."""

    cut: Tensor
    """(2, T, Y, X): the probability of a boundary below each node, and to its right."""
    embedding: Tensor
    """(T, C, Y / 2, X / 2)"""
    descriptors: Tensor
    """(T, C, Y / 4, X / 4)"""


def model_features(model: Model, images: np.ndarray, tick: Callable[[], None]) -> Features:
    """Run the pixel stage of ``model`` on the 8-bit RGB ``images`` (T, Y, X, 3)."""
    zoom = min(math.sqrt(_NODES / math.prod(images.shape[1:3])), _FINEST)
    rows, columns = shape = tuple(4 * max(round(side * zoom / 4), 1) for side in images.shape[1:3])
    grid, found = Grid(shape), []
    for picture in images:
        tick()
        image = model.prepare(at_model_scale(picture, shape, model.config))
        with fast_precision(model.device):
            levels = model.encoder(image)
            nodes, embedding = model.pixels(image, levels)
            descriptors = model.pixels.describe(embedding, levels)[0, :, : rows // 2, : columns // 2].float()
        down, across = grid.by_offset((-model.score_nodes(grid, nodes, shape)[-1]).sigmoid())
        cut = torch.stack([F.pad(down, (0, 0, 0, 1)), F.pad(across, (0, 1))])
        found.append((cut, descriptors[:DESCRIPTOR].clone(), F.avg_pool2d(descriptors, 2)))
    cuts, embeddings, pooled = map(torch.stack, zip(*found, strict=True))
    return Features(cuts.transpose(0, 1), embeddings, pooled)


class VideoEvidence:
    """The foreground and features that a model for movies finds in ``movie`` (T, Y, X, C)."""

    def __init__(self, model: Model, movie: np.ndarray, tick: Callable[[], None]) -> None:
        self._shape = movie.shape[1:3]
        size = input_shape(self._shape, model.config)
        missing = [None if np.isfinite(frame).all() else ~np.isfinite(frame).all(2) for frame in movie]
        frames = list(zip(movie, missing, strict=True))
        limits = movie_normalisation(frames[::4])

        def image(frame: tuple[np.ndarray, np.ndarray | None]) -> np.ndarray:
            tick()
            return resize(to_rgb8(*frame, limits=limits), size)

        distinct = DistinctFrames(map(image, frames))
        with encoding_pool(model) as pool:
            found = [
                (frame.moving, frame.superpixels, frame.regions.descriptors.numpy())
                for shot in shots(distinct)
                for frame in foreground(model, shot, pool, tick)
            ]
        samples = np.vstack([descriptors for *_, descriptors in found])
        variances, axes = (x[..., -_COMPONENTS:] for x in np.linalg.eigh(np.cov(samples.T)))
        # With a mean squared length of 1, like the features of the other model.
        axes = (axes / np.sqrt(variances.sum() + 1e-6)).astype(np.float32)
        projected = ((moving, nodes, (table - samples.mean(0)) @ axes) for moving, nodes, table in found)
        self._frames = [one for one in projected for _ in range(1 + len(distinct.skipped()))]

    def within(self, crop: ObjectCrop) -> tuple[np.ndarray, np.ndarray]:
        """Return the foreground in the crop (T, Y, X), from -1 to 1, and the features (T, C, Y / 2, X / 2)."""
        frames = [self._frames[t] for t in crop.frames]
        whole = (resize(moving / _SURE, self._shape)[None] for moving, *_ in frames)
        moving = crop.gather(frame[box] for frame, (box, _) in zip(whole, crop.boxes, strict=True))
        features = []
        for (_, nodes, table), corner in zip(frames, crop.corners[:, 1:], strict=True):
            spans = zip(corner, crop.shape[1:], self._shape, nodes.shape, strict=True)
            places = (
                ((start + crop.step * np.arange(1, steps, 2)) * count // size).clip(0, count - 1)
                for start, steps, size, count in spans
            )
            features.append(table[nodes[np.ix_(*places)]])
        return moving[:, 0].clip(-1, 1), np.moveaxis(np.stack(features), -1, 1)
