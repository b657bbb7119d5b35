"""Redrawing outlines: each mask is weighed against the other frames and the movie, by the learned filter."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from napari_gnnseg.models.model import Model
from napari_gnnseg.models.refiner import Verdict, load_refiner
from napari_gnnseg.refinement.components import find_groups
from napari_gnnseg.refinement.evidence import Scene, cast_doubt
from napari_gnnseg.refinement.object_crop import ObjectCrop


@dataclass(frozen=True)
class BoundaryRefiner:
    """Redraws the outline of each object in a window."""

    trust: float | None
    """The weight of a frame's own mask, against evidence from -1 to 1. None leaves it to the learned filter."""
    tick: Callable[[], None]
    movie: Tensor | None = None
    """(T, Z, Y, X, C)"""
    model: Model | None = None
    foreground: Callable[[], Tensor] | None = None
    """Runs a model for movies on the window. It is slow, and only large objects need it."""

    def __call__(self, labels: Tensor, certainty: Tensor | None, *, noisy: bool) -> Tensor:
        """Return new ``labels``. ``certainty`` scales the trust in each pixel."""
        groups, redrawn = find_groups(labels), labels.clone()
        flat = redrawn.view(-1)
        for members in groups.members():
            self.tick()
            crop = ObjectCrop(groups, members)
            if len(crop.frames) < 3 or crop.mask.all():
                continue
            if self.movie is None and self.trust is None and not noisy and not _shakes(crop.mask):
                continue
            verdict, large = self._judge(crop, labels)
            for part in crop.parts():
                trust = part.spread(verdict.trust) if self.trust is None else self.trust
                trust = trust if certainty is None else trust * part.cut(certainty)
                evidence = part.spread(verdict.evidence)
                lost = part.own & (evidence <= -trust)
                if not large and lost.any():
                    # This evidence is too coarse to overrule most of a piece.
                    pieces = part.cut(groups.pieces.numbers)[part.own].unique(return_inverse=True)[1]
                    sizes = pieces.bincount()
                    doomed = (2 * pieces.bincount(lost[part.own].float()) > sizes) & (sizes > 4 * noisy)
                    lost[part.own] &= ~doomed[pieces]
                flat[part.places(lost & ~part.at_contacts(labels, lost))[0]] = 0
                present = part.own.flatten(1).any(1).view(-1, 1, 1, 1)
                places, ids = part.places(present & ~part.own & (evidence > trust))
                flat[places] = flat[places].where(flat[places] > 0, ids.to(flat.dtype))
        return redrawn

    @torch.no_grad()
    def _judge(self, crop: ObjectCrop, labels: Tensor) -> tuple[Verdict, bool]:
        """Return the learned filter's verdict, and whether the object counts as large."""
        filters, moving = load_refiner(labels.device), None
        scene = Scene(crop, self.movie, self.model, self.tick)
        if (large := scene.large) and self.foreground is not None:
            foreground = self.foreground()
            moving = crop.gather(lambda part: part.cut(foreground))[:, 0]
        others = crop.gather(lambda part: (part.cut(labels) > 0) & ~part.own)
        channels, summary = scene.evidence(crop.mask, others, moving)
        if self.trust is not None and large:
            cast_doubt(summary, self.trust)
        del scene  # Its memory is free again before the filter takes its own.
        return (filters.large if large else filters.small)(channels, summary), large


def _shakes(mask: Tensor) -> bool:
    """Whether the outline flickers. One that really changes differs about twice as much after two frames."""
    inside = mask > 0.5
    one, two = (_areas(inside[lag:] ^ inside[:-lag]).quantile(0.5) for lag in (1, 2))
    outline = sum(inside.diff(dim=axis).count_nonzero() for axis in (1, 2, 3)) / len(mask)
    areas = _areas(inside)
    # Not a beat, which changes the area, nor a motion so fast that one frame is as unlike as two.
    slight = one < 0.25 * areas.quantile(0.5) and areas.diff().abs().quantile(0.5) < 0.6 * one
    return bool(slight and two < 1.15 * one and one > 0.6 * outline)


def _areas(masks: Tensor) -> Tensor:
    return masks.sum((1, 2, 3), dtype=torch.int32).cpu().float()
