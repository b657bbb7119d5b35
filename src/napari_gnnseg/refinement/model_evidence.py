"""The evidence that a segmentation model gives on the outline of one object in a flat movie."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from napari_gnnseg.core.intensity.normalisation import movie_normalisation, to_rgb8
from napari_gnnseg.models.decoder import DESCRIPTOR
from napari_gnnseg.models.heads.pixel_net import STRIDE, run_pixel_stage
from napari_gnnseg.models.model import Model
from napari_gnnseg.refinement.appearance import local_fit
from napari_gnnseg.refinement.object_crop import ObjectCrop
from napari_gnnseg.segmentation.scale import at_model_scale, resize
from napari_gnnseg.segmentation.superpixels import superpixels
from napari_gnnseg.segmentation.upsample import upsample
from napari_gnnseg.video.foreground import encoding_pool, foreground, input_shape
from napari_gnnseg.video.motion import shots
from napari_gnnseg.video.repeats import DistinctFrames

# The number of principal components of the embedding, and their weight beside 8-bit colours.
_COMPONENTS, _WEIGHT = 8, 100
# The most grid pixels of the model per pixel of the movie.
_FINEST = 0.75
# The model's foreground counts in full where it overlaps the mask this well, and not at all below the first value.
_AGREEMENT = 0.3, 0.6
_SURE = 4


def model_evidence(
    model: Model, crop: ObjectCrop, images: np.ndarray, colours: np.ndarray, tick: Callable[[], None]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask averaged over the model's superpixels, and a `local_fit` to its embedding and the colours."""
    shape = crop.shape[1:]
    zoom = min(math.sqrt(model.config.area / math.prod(shape)) / STRIDE, _FINEST * crop.step, 1)
    grid = [max(round(side * zoom), 1) for side in shape]
    snapped, found = np.empty_like(crop.mask), []
    for image, mask, out in zip(images[:, 0], crop.mask, snapped, strict=True):
        tick()
        evidence = run_pixel_stage(model, at_model_scale(image, grid, model.config))
        labels = upsample(superpixels(evidence.cut)[0], image).ravel()
        out.flat = (np.bincount(labels, mask.ravel()) / np.bincount(labels))[labels]
        assert evidence.descriptors is not None
        found.append(evidence.descriptors[: (grid[0] + 1) // 2, : (grid[1] + 1) // 2, :DESCRIPTOR].copy())
    embedding = np.stack(found)
    components = _leading_components(embedding.reshape(-1, DESCRIPTOR)[::17])
    return snapped, _fit_to_features(embedding @ components, colours, crop)


def _leading_components(samples: np.ndarray) -> np.ndarray:
    return np.linalg.eigh(np.cov(samples.T))[1][:, -_COMPONENTS:].astype(np.float32)


def _fit_to_features(described: np.ndarray, colours: np.ndarray, crop: ObjectCrop) -> np.ndarray:
    """Return a `local_fit` to the ``colours`` and to features (T, Y', X', C) that cover the crop at any size."""
    features = np.empty((len(colours), colours.shape[1] + _COMPONENTS, *crop.shape), np.float32)
    for frame, own, out in zip(described, colours, features, strict=True):
        resized = cv2.resize(frame, crop.shape[:0:-1]).transpose(2, 0, 1)
        out[:-_COMPONENTS], out[-_COMPONENTS:, 0] = own, _WEIGHT * resized
    return local_fit(features, crop.mask)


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
        components = _leading_components(np.vstack([descriptors for *_, descriptors in found]))
        maps = (np.dstack([moving / _SURE, (table @ components)[nodes]]) for moving, nodes, table in found)
        self._maps = [one for one in maps for _ in range(1 + len(distinct.skipped()))]

    def evidence_for(self, crop: ObjectCrop, colours: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the foreground in the crop from -1 to 1, its weight in each frame, and a fit to the features."""
        whole = (cv2.resize(self._maps[t], self._shape[::-1])[None] for t in crop.frames)
        maps = crop.gather(frame[box] for frame, (box, _) in zip(whole, crop.boxes, strict=True))
        moving, mask = maps[..., 0].clip(-1, 1), crop.mask > 0.5
        shared, either = (np.count_nonzero(x, axis=(1, 2, 3)) for x in ((moving > 0) & mask, (moving > 0) | mask))
        # An object that stands still, or is one of a crowd, is not what the model marks.
        iou = np.minimum(shared / np.maximum(either, 1) + 0.2, shared.sum() / max(either.sum(), 1))
        weights = np.interp(iou, _AGREEMENT, (0, 1))
        fitted = _fit_to_features(maps[:, 0, ..., 1:], colours, crop)
        return moving, weights.astype(np.float32)[:, None, None, None], fitted
