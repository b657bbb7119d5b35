"""Redrawing outlines: each mask is weighed against the other frames and the movie, by the learned filter."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from napari_gnnseg.models.model import Model
from napari_gnnseg.models.refiner import load_refiner
from napari_gnnseg.refinement.components import find_groups
from napari_gnnseg.refinement.evidence import Scene, cast_doubt
from napari_gnnseg.refinement.model_evidence import VideoEvidence
from napari_gnnseg.refinement.object_crop import ObjectCrop


@dataclass(frozen=True)
class BoundaryRefiner:
    """Redraws the outline of each object in a window."""

    trust: float | None
    """The weight of a frame's own mask, against evidence from -1 to 1. None leaves it to the learned filter."""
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
            if len(crop.frames) < 3 or crop.mask.all():
                continue
            if movie is None and self.trust is None and not noisy and not _shakes(crop.mask):
                continue
            evidence, trust, large = self._judge(crop, labels, movie)
            for index in np.flatnonzero(crop.present).tolist():
                own = crop.own(index)
                weight = crop.spread(trust[index], index) if self.trust is None else np.float32(self.trust)
                weight = weight if certainty is None else weight * crop.view(certainty, index)
                score = crop.spread(evidence[index], index) + np.where(own, weight, -weight)
                if np.array_equal(score > 0, own):
                    continue
                if (lost := own & (score <= 0)).any():
                    if not large:
                        # This evidence is too coarse to overrule most of a piece.
                        pieces = np.unique(crop.view(groups.pieces.numbers, index)[own], return_inverse=True)[1]
                        sizes = np.bincount(pieces)
                        doomed = (2 * np.bincount(pieces, lost[own]) > sizes) & (sizes > 4 * noisy)
                        score[own] = np.where(doomed[pieces], 1, score[own])
                    score[crop.at_contacts(labels, index)] = 1
                _claim(crop.view(redrawn, index), crop.view(best, index), own, score, crop.id_at(index))
        return redrawn

    def _judge(
        self, crop: ObjectCrop, labels: np.ndarray, movie: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, bool]:
        """Return the learned filter's evidence and trust, and whether the object counts as large."""
        filters, moving, more = load_refiner(self.device), None, None
        taken = crop.gather(crop.view(labels, index) != 0 for index in range(len(crop.frames)))
        with torch.no_grad():
            scene = Scene(crop, movie, self.device)
            if scene.large and self.video_evidence is not None:
                foreground, more = self.video_evidence().within(crop)
                moving = torch.from_numpy(foreground).to(self.device)
            if scene.large and self.model is not None:
                scene.add_model(self.model, self.tick, more)
            mask, others = (torch.from_numpy(x).to(self.device) for x in (crop.mask, taken - crop.mask))
            channels, summary = scene.evidence(mask, others, moving)
            large = scene.large
            if self.trust is not None and large:
                cast_doubt(summary, self.trust)
            del scene  # Its memory is free again before the filter takes its own.
            verdict = (filters.large if large else filters.small)(channels, summary)
        return verdict.evidence.cpu().numpy(), verdict.trust.cpu().numpy(), large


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
