"""Redrawing outlines: each mask is weighed against the other frames and the movie, through the spectral filter."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from graph_ops import spectral_vote
from napari_gnnseg.core.flow import optical_flow
from napari_gnnseg.core.intensity.normalisation import to_rgb8
from napari_gnnseg.models.model import Model
from napari_gnnseg.refinement.appearance import local_fit
from napari_gnnseg.refinement.components import find_groups
from napari_gnnseg.refinement.model_evidence import VideoEvidence, model_evidence
from napari_gnnseg.refinement.object_crop import ObjectCrop
from napari_gnnseg.refinement.votes import Motion

# Objects shorter than this many pixels are too small for optical flow and for a model's superpixels.
_LARGE, _TINY = 64, 20
# With a movie, trust falls from the first value by a factor e for each such share of pixels that the votes contradict.
_TRUST, _CONTRADICTED = 0.6, 0.035
# Parts thinner than this many pixels are too fine for the evidence, and get that much more trust.
_THIN, _THIN_TRUST = 9, 0.6
_SHAKY_TRUST = 0.2
# The shares of a movie model's foreground in the evidence, and of its features in the appearance.
_MOVING, _FEATURES = 0.3, 0.3
# The weights of L, a and b.
_LAB = np.array([1, 2, 2], np.float32)


@dataclass(frozen=True)
class BoundaryRefiner:
    """Redraws the outline of each object in a window."""

    trust: float | None
    """The weight of a frame's own mask, against evidence from -1 to 1. None sets it by the masks' consistency."""
    model: Model | None
    device: torch.device
    tick: Callable[[], None]
    video_evidence: Callable[[], VideoEvidence] | None = None
    """Runs a model for movies on the window. It is slow, and only large objects need it."""

    def __call__(
        self, labels: np.ndarray, certainty: np.ndarray | None, movie: np.ndarray | None, *, noisy: bool
    ) -> np.ndarray:
        """Return new ``labels``. ``certainty`` scales the trust in each pixel, and ``movie`` is (T, Z, Y, X, C)."""
        if self.trust == 1:
            return labels
        groups = find_groups(labels)
        redrawn, best = labels.copy(), np.zeros(labels.shape, np.float16)
        for members in groups.members():
            self.tick()
            crop = ObjectCrop(groups, members)
            if len(crop.frames) < 3:
                continue
            if movie is not None:
                evidence, pairwise, trust = self._from_movie(crop, movie)
            else:
                if self.trust is None and not noisy and not _shakes(crop.mask):
                    continue
                trust = _SHAKY_TRUST
                still = Motion(np.zeros_like(crop.mask[:, None]), crop.in_image(), None)
                evidence = pairwise = still.votes(2 * crop.mask - 1, memory=0.6)
            trust = trust if self.trust is None else self.trust
            filtered = self._filter(evidence, pairwise)
            for index in np.flatnonzero(crop.present).tolist():
                own = crop.own(index)
                weight = np.float32(trust) if certainty is None else trust * crop.view(certainty, index)
                score = crop.spread(filtered[index], index) + np.where(own, weight, -weight)
                if movie is None or crop.length < _LARGE:
                    # This evidence is too coarse to overrule most of a piece.
                    pieces = np.unique(crop.view(groups.pieces.numbers, index)[own], return_inverse=True)[1]
                    sizes = np.bincount(pieces)
                    doomed = (2 * np.bincount(pieces, score[own] > 0) < sizes) & (sizes > 4 * noisy)
                    score[own] = np.where(doomed[pieces], 1, score[own])
                elif len(own) == 1:
                    thick = cv2.morphologyEx(own[0].view(np.uint8), cv2.MORPH_OPEN, np.ones((_THIN, _THIN), np.uint8))
                    score[own & (thick == 0)] += _THIN_TRUST
                if (own & (score <= 0)).any():
                    score[crop.at_contacts(labels, index)] = 1
                _claim(crop.view(redrawn, index), crop.view(best, index), own, score, crop.id_at(index))
        return redrawn

    def _from_movie(self, crop: ObjectCrop, movie: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the evidence, the part of it that comes from colour, and how far to trust the mask."""
        images, lab = _images(crop, movie)
        colours = np.multiply(np.moveaxis(lab, -1, 1), _LAB[:, None, None, None], order="C")
        signed, large = 2 * crop.mask - 1, crop.length >= _LARGE and crop.shape[0] == 1
        # The appearance comes first, so that its memory is free again before the motion takes its own.
        appearance = colour = local_fit(colours, crop.mask)
        voting = signed
        if large and self.model is not None:
            snapped, learned = model_evidence(self.model, crop, images, colours, self.tick)
            voting, appearance = 0.3 * signed + 0.7 * (2 * snapped - 1), (colour + learned) / 2
        moving = weight = np.zeros(1, np.float32)
        if large and self.video_evidence is not None:
            moving, weight, learned = self.video_evidence().evidence_for(crop, colours)
            appearance = appearance + _FEATURES * (learned - appearance)
        motion = Motion(colours, crop.in_image(), None)
        if large:
            flowing = Motion(colours, crop.in_image(), optical_flow(lab[:, 0, ..., 0], fine=crop.step > 1))
            # Flow follows the ground where it cannot see the object.
            if _contradicted(flowing, signed) < 2 * _contradicted(motion, signed) + _CONTRADICTED:
                motion = flowing
        trust = _TRUST * math.exp(-_contradicted(motion, signed) / _CONTRADICTED)
        # The outline of a tiny object is all rounding, which says nothing against it.
        trust = max(trust, min(1.2 - crop.length / _TINY, 1))
        evidence = (motion.votes(voting, memory=0.85) + appearance) / 2
        return evidence + _MOVING * weight * (moving - evidence), colour, trust

    def _filter(self, evidence: np.ndarray, pairwise: np.ndarray) -> np.ndarray:
        # The crop goes in as one frame with time as an axis of space, so a small one takes few calls.
        unary, features = (torch.from_numpy(x[None]).to(self.device).mul(0.5).add_(0.5) for x in (evidence, pairwise))
        shares = spectral_vote(unary.clamp_(0.02, 0.98), features.clamp_(0, 1), alpha=1, kernel=3, iterations=1)
        return shares[0].mul_(2).sub_(1).cpu().numpy()


def _images(crop: ObjectCrop, movie: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the crop of the movie as 8-bit RGB and as Lab, with one normalisation for all its frames."""
    values = crop.gather(crop.view(movie, index) for index in range(len(crop.frames)))
    sheet = values.reshape(-1, *values.shape[-2:])
    missing = None if movie.dtype.kind != "f" or np.isfinite(sheet).all() else ~np.isfinite(sheet).all(2)
    image, shape = to_rgb8(sheet, missing), (*values.shape[:-1], 3)
    return image.reshape(shape), cv2.cvtColor(image, cv2.COLOR_RGB2Lab).reshape(shape)


def _contradicted(motion: Motion, signed: np.ndarray) -> float:
    """Return the area in which the other frames vote against the mask, as a share of the mask's area."""
    opposed = motion.votes(signed, memory=0.75) * signed < -0.3
    return int(np.count_nonzero(opposed)) / max(int(np.count_nonzero(signed > 0)), 1)


def _shakes(mask: np.ndarray) -> bool:
    """Whether the outline flickers. One that really changes differs about twice as much after two frames."""
    inside = mask > 0.5
    one, two = (np.median(np.count_nonzero(inside[lag:] != inside[:-lag], axis=(1, 2, 3))) for lag in (1, 2))
    outline = sum(np.count_nonzero(np.diff(inside, axis=axis)) for axis in (1, 2, 3)) / len(mask)
    areas = np.count_nonzero(inside, axis=(1, 2, 3))
    # Not a beat, which changes the area, nor a motion so fast that one frame is as unlike as two.
    slight = one < 0.25 * np.median(areas) and np.median(np.abs(np.diff(areas))) < 0.6 * one
    return bool(slight and two < 1.15 * one and one > 0.6 * outline)


def _claim(labels: np.ndarray, best: np.ndarray, own: np.ndarray, score: np.ndarray, label: int) -> None:
    """Give up the ``own`` pixels that score below 0, and take the free ones that no object has scored higher."""
    labels[own & (score <= 0)] = 0
    taken = ~own & (score > best) & ((labels == 0) | (best > 0))
    labels[taken], best[taken] = label, score[taken]
