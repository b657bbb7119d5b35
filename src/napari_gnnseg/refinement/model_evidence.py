"""What a segmentation model sees in a flat tube."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from napari_gnnseg.models.decoder import DESCRIPTOR
from napari_gnnseg.models.heads.pixel_net import STRIDE
from napari_gnnseg.models.model import Model
from napari_gnnseg.refinement.appearance import local_fit
from napari_gnnseg.refinement.object_crop import ObjectCrop
from napari_gnnseg.segmentation.pixel_stage import run_pixel_stage
from napari_gnnseg.segmentation.scale import at_model_scale
from napari_gnnseg.segmentation.superpixels import superpixels
from napari_gnnseg.segmentation.upsample import upsample

# Of the unit embedding: how many, and their weight beside 8-bit colours.
_COMPONENTS, _WEIGHT = 8, 100
# Cells of the model per pixel of the movie, at most.
_FINEST = 0.75


def model_evidence(
    model: Model, tube: ObjectCrop, pictures: np.ndarray, colours: np.ndarray, tick: Callable[[], None]
) -> tuple[np.ndarray, np.ndarray]:
    """The tube's mask averaged over the model's superpixels, and a `local_fit` to its embedding and the ``colours``."""
    shape = tube.shape[1:]
    zoom = min(math.sqrt(model.config.area / math.prod(shape)) / STRIDE, _FINEST * tube.step, 1)
    grid = [max(round(side * zoom), 1) for side in shape]
    snapped, found = np.empty_like(tube.mask), []
    for picture, mask, out in zip(pictures[:, 0], tube.mask, snapped, strict=True):
        tick()
        evidence = run_pixel_stage(model, at_model_scale(picture, grid, model.config))
        labels = upsample(superpixels(evidence.cut)[0], picture).ravel()
        out.flat = (np.bincount(labels, mask.ravel()) / np.bincount(labels))[labels]
        assert evidence.descriptors is not None
        found.append(evidence.descriptors[: (grid[0] + 1) // 2, : (grid[1] + 1) // 2, :DESCRIPTOR].copy())
    embedding = np.stack(found)
    return snapped, fit_to_features(
        embedding @ leading_components(embedding.reshape(-1, DESCRIPTOR)[::17]), colours, tube
    )


def leading_components(samples: np.ndarray) -> np.ndarray:
    return np.linalg.eigh(np.cov(samples.T))[1][:, -_COMPONENTS:].astype(np.float32)


def fit_to_features(described: np.ndarray, colours: np.ndarray, tube: ObjectCrop) -> np.ndarray:
    """A `local_fit` to the ``colours`` and to ``described`` (T, Y', X', C), which covers the tube at any size."""
    features = np.empty((len(colours), colours.shape[1] + _COMPONENTS, *tube.shape), np.float32)
    for frame, own, out in zip(described, colours, features, strict=True):
        resized = cv2.resize(frame, tube.shape[:0:-1]).transpose(2, 0, 1)
        out[:-_COMPONENTS], out[-_COMPONENTS:, 0] = own, _WEIGHT * resized
    return local_fit(features, tube.mask)
