"""What a model for movies sees in a window: its foreground, and its features."""

from collections.abc import Callable

import cv2
import numpy as np

from napari_gnnseg.core.intensity.normalisation import movie_normalisation, to_rgb8
from napari_gnnseg.models.model import Model
from napari_gnnseg.refinement.model_evidence import fit_to_features, leading_components
from napari_gnnseg.refinement.object_crop import ObjectCrop
from napari_gnnseg.segmentation.scale import resize
from napari_gnnseg.video.foreground import DEFAULT, encoding_pool, foreground, input_shape, shots
from napari_gnnseg.video.repeats import Thinned

# The model's foreground counts in full where it overlaps the mask this well, and not at all below the first value.
_AGREEMENT = 0.3, 0.6
_SURE = 4


class VideoEvidence:
    """``movie`` is (T, Y, X, C)."""

    def __init__(self, model: Model, movie: np.ndarray, tick: Callable[[], None]) -> None:
        self._shape = movie.shape[1:3]
        size = input_shape(self._shape, model.config)
        holes = [None if np.isfinite(frame).all() else ~np.isfinite(frame).all(2) for frame in movie]
        frames = list(zip(movie, holes, strict=True))
        limits = movie_normalisation(frames[::4])

        def picture(frame: tuple[np.ndarray, np.ndarray | None]) -> np.ndarray:
            tick()
            return resize(to_rgb8(*frame, limits=limits), size)

        thinned = Thinned(map(picture, frames))
        with encoding_pool(model) as pool:
            found = [
                (frame.moving, frame.superpixels, frame.regions.descriptors.numpy())
                for shot in shots(thinned)
                for frame in foreground(model, shot, DEFAULT, pool, tick)
            ]
        components = leading_components(np.vstack([descriptors for *_, descriptors in found]))
        maps = (np.dstack([moving / _SURE, (table @ components)[nodes]]) for moving, nodes, table in found)
        self._maps = [one for one in maps for _ in range(1 + len(thinned.skipped()))]

    def evidence_for(self, tube: ObjectCrop, colours: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """In the tube: the foreground from -1 to 1, its weight in each frame, and a fit to the features."""
        whole = (cv2.resize(self._maps[t], self._shape[::-1])[None] for t in tube.frames)
        maps = tube.gather(frame[box] for frame, (box, _) in zip(whole, tube.boxes, strict=True))
        moving, mask = maps[..., 0].clip(-1, 1), tube.mask > 0.5
        shared, either = (np.count_nonzero(x, axis=(1, 2, 3)) for x in ((moving > 0) & mask, (moving > 0) | mask))
        # An object that stands still, or is one of a crowd, is not what the model marks.
        weights = np.interp(
            np.minimum(shared / np.maximum(either, 1) + 0.2, shared.sum() / max(either.sum(), 1)), _AGREEMENT, (0, 1)
        )
        fitted = fit_to_features(maps[:, 0, ..., 1:], colours, tube)
        return moving, weights.astype(np.float32)[:, None, None, None], fitted
