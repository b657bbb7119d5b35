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
from napari_gnnseg.refinement.model_evidence import model_evidence
from napari_gnnseg.refinement.object_crop import ObjectCrop, object_crops
from napari_gnnseg.refinement.video_evidence import VideoEvidence
from napari_gnnseg.refinement.votes import Motion

# Objects shorter than this many pixels are too small for optical flow and for a model's superpixels.
_LARGE, _TINY = 64, 20
# With a movie, trust falls from the first value by a factor e for each such share of pixels that the votes contradict.
_TRUST, _CONTRADICTED = 0.6, 0.035
# Parts thinner than this many pixels are too fine for the evidence, and get that much more trust.
_THIN, _THIN_TRUST = 9, 0.6
_SHAKY_TRUST = 0.2
# The shares of a movie model's foreground in the evidence, and of its features in the looks.
_MOVING, _FEATURES = 0.3, 0.3
# The weights of L, a and b.
_LAB = np.array([1, 2, 2], np.float32)


@dataclass(frozen=True)
class BoundaryRefiner:
    trust: float | None
    """The weight of a frame's own mask, against evidence from -1 to 1. None sets it by the masks' consistency."""
    model: Model | None
    device: torch.device
    tick: Callable[[], None]
    watched: Callable[[], VideoEvidence] | None = None
    """Gives what a model for movies saw in the window. It is slow, and only large objects need it."""

    def __call__(
        self, labels: np.ndarray, certainty: np.ndarray | None, movie: np.ndarray | None, *, noisy: bool
    ) -> np.ndarray:
        """New ``labels``. ``certainty`` scales the trust in each pixel, and ``movie`` is (T, Z, Y, X, C)."""
        if self.trust == 1:
            return labels
        groups = find_groups(labels)
        polished, best = labels.copy(), np.zeros(labels.shape, np.float16)
        for tube in object_crops(groups):
            self.tick()
            if len(tube.frames) < 3:
                continue
            if movie is not None:
                evidence, pairwise, trust = self._from_movie(tube, movie)
            else:
                if self.trust is None and not noisy and not _shakes(tube.mask):
                    continue
                trust = _SHAKY_TRUST
                still = Motion(np.zeros_like(tube.mask[:, None]), tube.in_picture(), None)
                evidence = pairwise = still.votes(2 * tube.mask - 1, memory=0.6)
            trust = trust if self.trust is None else self.trust
            filtered = self._filter(evidence, pairwise)
            for index in np.flatnonzero(tube.present).tolist():
                own = tube.own(index)
                weight = np.float32(trust) if certainty is None else trust * tube.crop(certainty, index)
                score = tube.spread(filtered[index], index) + np.where(own, weight, -weight)
                if movie is None or tube.length < _LARGE:
                    # This evidence is too coarse to overrule most of a piece.
                    pieces = np.unique(tube.crop(groups.pieces.numbers, index)[own], return_inverse=True)[1]
                    sizes = np.bincount(pieces)
                    doomed = (2 * np.bincount(pieces, score[own] > 0) < sizes) & (sizes > 4 * noisy)
                    score[own] = np.where(doomed[pieces], 1, score[own])
                elif len(own) == 1:
                    thick = cv2.morphologyEx(own[0].view(np.uint8), cv2.MORPH_OPEN, np.ones((_THIN, _THIN), np.uint8))
                    score[own & (thick == 0)] += _THIN_TRUST
                if (own & (score <= 0)).any():
                    score[tube.at_contacts(labels, index)] = 1
                _claim(tube.crop(polished, index), tube.crop(best, index), own, score, tube.id_at(index))
        return polished

    def _from_movie(self, tube: ObjectCrop, movie: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """The evidence, its part that comes from colour, and the trust that the mask has earned."""
        pictures, lab = _pictures(tube, movie)
        colours = np.multiply(np.moveaxis(lab, -1, 1), _LAB[:, None, None, None], order="C")
        signed, large = 2 * tube.mask - 1, tube.length >= _LARGE and tube.shape[0] == 1
        # The looks come first, so that their memory is free again before the motion takes its own.
        looks = colour = local_fit(colours, tube.mask)
        voting = signed
        if large and self.model is not None:
            snapped, learned = model_evidence(self.model, tube, pictures, colours, self.tick)
            voting, looks = 0.3 * signed + 0.7 * (2 * snapped - 1), (colour + learned) / 2
        moving = weight = np.zeros(1, np.float32)
        if large and self.watched is not None:
            moving, weight, learned = self.watched().evidence_for(tube, colours)
            looks = looks + _FEATURES * (learned - looks)
        motion = Motion(colours, tube.in_picture(), None)
        if large:
            flowing = Motion(colours, tube.in_picture(), optical_flow(lab[:, 0, ..., 0], fine=tube.step > 1))
            # Flow follows the ground where it cannot see the object.
            if _contradicted(flowing, signed) < 2 * _contradicted(motion, signed) + _CONTRADICTED:
                motion = flowing
        trust = _TRUST * math.exp(-_contradicted(motion, signed) / _CONTRADICTED)
        # The outline of a tiny object is all rounding, which says nothing against it.
        trust = max(trust, min(1.2 - tube.length / _TINY, 1))
        evidence = (motion.votes(voting, memory=0.85) + looks) / 2
        return evidence + _MOVING * weight * (moving - evidence), colour, trust

    def _filter(self, evidence: np.ndarray, pairwise: np.ndarray) -> np.ndarray:
        # The tube goes in as one frame with time as an axis of space, so a small one takes few calls.
        unary, features = (torch.from_numpy(x[None]).to(self.device).mul(0.5).add_(0.5) for x in (evidence, pairwise))
        shares = spectral_vote(unary.clamp_(0.02, 0.98), features.clamp_(0, 1), alpha=1, kernel=3, iterations=1)
        return shares[0].mul_(2).sub_(1).cpu().numpy()


def _pictures(tube: ObjectCrop, movie: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The tube as 8-bit RGB and Lab, with one stretch of the values for all its frames."""
    values = tube.gather(tube.crop(movie, index) for index in range(len(tube.frames)))
    sheet = values.reshape(-1, *values.shape[-2:])
    missing = None if movie.dtype.kind != "f" or np.isfinite(sheet).all() else ~np.isfinite(sheet).all(2)
    picture, shape = to_rgb8(sheet, missing), (*values.shape[:-1], 3)
    return picture.reshape(shape), cv2.cvtColor(picture, cv2.COLOR_RGB2Lab).reshape(shape)


def _contradicted(motion: Motion, signed: np.ndarray) -> float:
    """The area where the other frames' votes oppose the mask, as a share of its own."""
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


def _claim(labels: np.ndarray, best: np.ndarray, own: np.ndarray, score: np.ndarray, name: int) -> None:
    """Give up the ``own`` pixels that score below 0, and take the free ones that no object has scored higher."""
    labels[own & (score <= 0)] = 0
    taken = ~own & (score > best) & ((labels == 0) | (best > 0))
    labels[taken], best[taken] = name, score[taken]
