"""Propose the object under a stroke on the background, in an image or a volume."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from scipy import ndimage

from napari_gnnseg.core.boxes import Box, grown
from napari_gnnseg.segmentation.corrections.evidence import Evidence
from napari_gnnseg.segmentation.corrections.lines import normal_of
from napari_gnnseg.segmentation.corrections.outliner import Section, outline
from napari_gnnseg.segmentation.corrections.pieces import Piece, diameter_of
from napari_gnnseg.segmentation.corrections.sections import box_around, section_of

# An object is first looked for at these multiples of its neighbours' size.
_ZOOMS = (0.55, 1.0, 1.8)
_ROUNDS = 3
# In a volume, the model's own segment is taken if its section agrees so well with the outliner's.
_LEAST_IOU = 0.5


class Search:
    """A search for the object under ``stroke`` in the ``labels`` of one frame, which may cover the object ``own``."""

    def __init__(self, evidence: Evidence, labels: np.ndarray, stroke: np.ndarray, own: int = 0) -> None:
        self._evidence, self._labels, self._stroke, self._own = evidence, labels, stroke, own

    def section(self, diameter: float, normal: int = 0) -> tuple[Box, Section]:
        """Return the box around the stroke in which an object of this size is outlined, and what it holds."""
        box, margins = box_around(self._evidence, self._stroke.mean(0), diameter, normal)
        return box, section_of(self._evidence, box, margins, self._taken(box), self._stroke, normal)

    def flat(self, diameters: Sequence[float], normal: int = 0) -> Piece:
        """Outline the object in the stroke's plane, at the scale that suits it. The search starts at ``diameters``."""
        least = max(0.6 * (np.ptp(self._stroke, axis=0) * self._evidence.spacing).max(), 4 * self._evidence.spacing[-1])
        most = float(np.multiply(self._evidence.shape, self._evidence.spacing).max())
        tried: list[tuple[float, float, Piece]] = []
        for _ in range(_ROUNDS):
            diameters = np.clip(diameters, least, max(least, most)).tolist()
            boxes, sections = zip(*(self.section(diameter, normal) for diameter in diameters), strict=True)
            for diameter, box, section, logits in zip(diameters, boxes, sections, outline(sections), strict=True):
                piece = piece_of(box, section, logits)
                size = width_of(piece, self._evidence.spacing, normal)
                misfit = math.log(max(size, least) / diameter)
                tried.append((_expected_iou(piece, section, logits) - 0.5 * misfit**2, size, piece))
            best = max(tried, key=lambda one: one[0])
            if np.abs(np.log(max(best[1], least) / np.array(diameters))).min() < 0.1:
                break
            diameters = [best[1]]
        return max(tried, key=lambda one: one[0])[2].tight()

    def whole(self, diameter: float | None) -> Piece:
        """Return the object, whose neighbours have about this ``diameter`` if it has any."""
        evidence = self._evidence
        segment = self._segment(diameter) if evidence.problem.sizes is None else None
        if segment is not None:
            # With no background, as in a photograph, only what was dropped can be added, and the graph knows it.
            return segment
        if diameter is None:
            diameters = evidence.spacing[-1] * 8 * 2.0 ** np.arange(max(math.log2(max(evidence.shape) / 8), 1))
        else:
            diameters = diameter * np.array(_ZOOMS)
        if len(evidence.shape) == 2:
            return self.flat(diameters.tolist())
        if (normal := normal_of(self._stroke)) is None:
            middle = self._stroke[len(self._stroke) // 2]
            in_plane = self._stroke[self._stroke[:, 0] == middle[0]]
            return Search(evidence, self._labels, in_plane, self._own).whole(diameter)
        return self.solid(self.flat(diameters.tolist(), normal), normal)

    def solid(self, flat: Piece, normal: int) -> Piece:
        """Return the object of a volume that has the section ``flat`` across the axis ``normal``."""
        width = width_of(flat, self._evidence.spacing, normal)
        if (segment := self._segment(width)) is not None:
            shared = np.count_nonzero(segment.seen_in(flat.box) & flat.mask)
            in_plane = np.count_nonzero(segment.mask.take(flat.corner[normal] - segment.corner[normal], normal))
            if shared > _LEAST_IOU * (flat.size + in_plane - shared):
                return segment
        across = Search(self._evidence, self._labels, flat.middle[None], self._own)
        profiles = {axis: across.flat([width], axis).places for axis in range(3) if axis != normal}
        found = _lofted(flat, normal, profiles, self._evidence.shape)
        return Piece(found.box, found.mask & ~self._taken(found.box))

    def _taken(self, box: Box) -> np.ndarray:
        labels = self._labels[box]
        return (labels > 0) & (labels != self._own) if self._own else labels > 0

    def _segment(self, diameter: float | None) -> Piece | None:
        """Return the free part of the multicut's segments under the stroke, if there are any."""
        evidence, stroke = self._evidence, Piece.of(self._stroke)
        under = np.unique(evidence.segments(stroke.box)[stroke.mask])
        if not len(under := under[under >= 0]):
            return None
        reach = np.ceil((diameter or 32 * evidence.spacing[-1]) / np.array(evidence.spacing)).astype(int)
        while True:
            box = grown(stroke.box, reach.tolist(), evidence.shape)
            parts = ndimage.label(np.isin(evidence.segments(box), under) & ~self._taken(box))[0]
            if not (reached := parts[stroke.seen_in(box)]).any():
                return None
            found = Piece(box, np.isin(parts, reached[reached > 0])).tight()
            needed = grown(found.box, [1] * len(box), evidence.shape)
            if all(a.start <= b.start and b.stop <= a.stop for a, b in zip(box, needed, strict=True)):
                return found
            reach *= 2


def piece_of(box: Box, section: Section, logits: np.ndarray) -> Piece:
    """Return the free pixels that the outliner has chosen and that hang together with the stroke."""
    # The user has said that there is an object, so even a doubtful one is drawn.
    level = min(float(logits[section.stroke].max(initial=-20)) - 1, 0)
    chosen = ((logits > level) & ~section.taken) | (section.stroke & ~section.taken)
    count, parts = cv2.connectedComponents(chosen.view(np.uint8), connectivity=8)
    reached = np.bincount(parts[section.stroke], minlength=count) > 0
    reached[0] = False
    mask = reached[parts] | section.stroke
    return Piece(box, mask.reshape([span.stop - span.start for span in box]))


def width_of(flat: Piece, spacing: Sequence[float], normal: int = 0) -> float:
    """Return the diameter at which the outliner sees a section best. That of a long one follows its length."""
    steps = list(spacing) if len(spacing) == 2 else [step for axis, step in enumerate(spacing) if axis != normal]
    extent = (np.array(flat.tight().mask.shape) - 1) * spacing
    return max(float(diameter_of(flat.size, steps)), 0.6 * extent.max())


def _expected_iou(piece: Piece, section: Section, logits: np.ndarray) -> float:
    chance, mask = ~section.taken / (1 + np.exp(-logits.clip(-20, 20))), piece.mask.reshape(logits.shape)
    return float(chance[mask].sum() / (piece.size + chance[~mask].sum()))


def _lofted(flat: Piece, normal: int, profiles: dict[int, np.ndarray], shape: tuple[int, ...]) -> Piece:
    """Stack copies of ``flat`` along ``normal``, each stretched to fit the two sections that cross it.

    ``profiles`` has the places of those sections, by the axis that they lie across.
    """
    level, axes = int(flat.corner[normal]), [axis for axis in range(3) if axis != normal]
    levels = sorted({level, *np.concatenate([places[:, normal] for places in profiles.values()]).tolist()})
    box = grown(flat.box, flat.mask.shape, shape)
    box = (*box[:normal], slice(levels[0], levels[-1] + 1), *box[normal + 1 :])
    mask, section = np.zeros([span.stop - span.start for span in box], bool), np.pad(flat.mask.squeeze(normal), 1)
    for other in levels:
        indices = []
        for axis, across in zip(axes, axes[::-1], strict=True):
            places = profiles[across]
            first, there = (places[places[:, normal] == at, axis] for at in (level, other))
            # Where only one of the two sections reaches, the object is narrow.
            zoom, middle = (len(there) / len(first), there.mean()) if len(there) else (0.3, first.mean())
            sources = (np.arange(box[axis].start, box[axis].stop) - middle) / zoom + first.mean()
            indices.append((sources.round().astype(int) - flat.corner[axis] + 1).clip(0, flat.mask.shape[axis] + 1))
        np.moveaxis(mask, normal, 0)[other - levels[0]] = section[np.ix_(*indices)]
    return Piece(box, mask)
