"""Carry an added object, or a split, from the frame in which it was drawn into the frames before and after."""

from collections.abc import Callable, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from graph_ops import contacts
from napari_gnnseg.core.boxes import Box, grown
from napari_gnnseg.segmentation.corrections.canvas import Canvas
from napari_gnnseg.segmentation.corrections.evidence import Evidence
from napari_gnnseg.segmentation.corrections.outliner import outline
from napari_gnnseg.segmentation.corrections.pieces import Piece, diameter_of, filled
from napari_gnnseg.segmentation.corrections.proposing import Search, piece_of, width_of
from napari_gnnseg.segmentation.corrections.splitting import flood

EvidenceOf = Callable[[int], Evidence]
# So many frames are matched with one picture of the object, and outlined in one batch.
_AT_ONCE = 8
# Below the first correlation the object is gone. Above the second it looks the same, and keeps its outline.
_LEAST_CORRELATION, _UNCHANGED = 0.5, 0.97
# From one frame to the next, an object's size and contrast change by less than the first factor, and a clump's size
# by less than the second.
_CHANGE, _CLUMP_CHANGE = 2.5, 1.35


class _Match(NamedTuple):
    """The part of a frame that is most like an object's picture."""

    corner: np.ndarray
    correlation: float
    picture: np.ndarray


def frames_beyond(canvas: Canvas, t: int, way: int) -> range:
    """Return the frames after ``t``, or with ``way=-1`` those before it, with the nearest first."""
    clip = canvas.clip(t)
    return range(t + 1, clip.stop) if way > 0 else range(t - 1, clip.start - 1, -1)


def follow_object(canvas: Canvas, evidence_of: EvidenceOf, label: int, t: int, way: int) -> None:
    """Draw the object ``label`` into the frames beyond ``t``, until it vanishes or meets an object that is there."""
    frames = frames_beyond(canvas, t, way)
    for first in range(0, len(frames), _AT_ONCE):
        piece, batch = canvas.piece(t, label), frames[first : first + _AT_ONCE]
        matches = _matches(canvas, evidence_of, piece, t, batch)
        redrawn = iter(_outlines([one for one in matches if isinstance(one, Search)], piece, evidence_of(t).spacing))
        for match in matches:
            found = next(redrawn) if isinstance(match, Search) else match
            if not 1 / _CHANGE < found.size / canvas.sizes[t][label] < _CHANGE:
                return
            t += way
            canvas.fill(t, found, label)
        if len(matches) < len(batch):
            return


def _outlines(searches: Sequence[Search], like: Piece, spacing: Sequence[float]) -> list[Piece]:
    if len(spacing) == 3 or not searches:
        return [search.whole(float(diameter_of(like.size, spacing))) for search in searches]
    width = width_of(like, spacing)
    boxes, sections = zip(*(search.section(width) for search in searches), strict=True)
    return list(map(piece_of, boxes, sections, outline(sections)))


def _matches(canvas: Canvas, evidence_of: EvidenceOf, piece: Piece, t: int, frames: range) -> list[Search | Piece]:
    """Look for the picture of ``piece`` in each of ``frames``, for as long as it is found on the background.

    Returns the moved piece where it looks the same, and elsewhere the search for its new outline.
    """
    middle, reach = piece.middle, max(piece.mask.shape[-2:])
    plane = tuple(slice(at, at + 1) for at in middle[:-2].tolist())
    around = grown(piece.box[-2:], [reach // 4 + 2] * 2, canvas.layout.space_shape[-2:])
    template = _flat_picture(evidence_of(t), (*plane, *around))
    corner = at = np.array([span.start for span in around])
    found: list[Search | Piece] = []
    for before, frame in pairwise([t, *frames]):
        match = _find(template, evidence_of(frame), plane, at, reach)
        if match is None or match.correlation < _LEAST_CORRELATION or _CHANGE * match.picture.std() < template.std():
            break
        if np.linalg.norm(match.corner - at) > reach / 4:
            # If the object has vanished, the best match is a neighbour, and looking back from there finds that one.
            back = _find(match.picture, evidence_of(before), plane, match.corner, reach)
            if back is None or np.linalg.norm(back.corner - at) > reach / 2:
                break
        at = match.corner
        shift = np.append([0] * len(plane), at - corner).astype(int)
        moved, labels = piece.moved(shift), canvas.frames[frame]
        if labels[*middle + shift] or 2 * np.count_nonzero(labels[moved.box][moved.mask]) >= piece.size:
            break
        # The last frame is always outlined, or small changes would add up. One plane says too little of a volume.
        if match.correlation > _UNCHANGED and frame != frames[-1] and not plane:
            found.append(Piece(moved.box, moved.mask & (labels[moved.box] == 0)))
        else:
            found.append(Search(evidence_of(frame), labels, (middle + shift)[None]))
    return found


def _find(template: np.ndarray, evidence: Evidence, plane: Box, corner: np.ndarray, reach: int) -> _Match | None:
    """Return what is most like ``template`` within ``reach`` of ``corner``, or None in a frame of other channels."""
    height, width, channels = template.shape
    top, left = corner.tolist()
    window = grown((slice(top, top + height), slice(left, left + width)), [reach] * 2, evidence.shape[-2:])
    picture, origin = _flat_picture(evidence, (*plane, *window)), np.array([span.start for span in window])
    if picture.shape[-1] != channels:
        return None
    correlation = cv2.matchTemplate(picture, template, cv2.TM_CCOEFF_NORMED)
    # Of several like objects, the nearest is the same one.
    rows, columns = (np.arange(size) + start for size, start in zip(correlation.shape, origin - corner, strict=True))
    y, x = np.unravel_index((correlation - 0.3 * np.hypot(rows[:, None], columns) / reach).argmax(), correlation.shape)
    return _Match(np.add(origin, (y, x)), correlation[y, x], picture[y : y + height, x : x + width])


def _flat_picture(evidence: Evidence, box: Box) -> np.ndarray:
    picture = evidence.picture(box)
    return np.ascontiguousarray(picture.reshape(picture.shape[-3:]))


def follow_split(canvas: Canvas, evidence_of: EvidenceOf, label: int, parts: Sequence[int], t: int, way: int) -> None:
    """Divide the object ``label`` beyond the frame ``t`` into the ``parts`` that it has there, while it stays a clump.

    It has stopped being one if its size jumps, if its neck widens, or if the boundary across it fades.
    """
    pieces = [canvas.piece(t, part) for part in parts]
    clump = Piece.of(np.vstack([piece.places for piece in pieces]))
    sides = sum((side * piece.seen_in(clump.box) for side, piece in enumerate(pieces, 1)), np.int32(0))
    drawn_length, drawn_strength = _neck(np.asarray(sides), evidence_of(t).boundaries(clump.box))
    for frame in takewhile(lambda frame: label in canvas.sizes[frame], frames_beyond(canvas, t, way)):
        now = canvas.piece(frame, label)
        if not 1 / _CLUMP_CHANGE < now.size / clump.size < _CLUMP_CHANGE:
            return
        shift, seeds = now.centre - clump.centre, np.zeros(now.mask.shape, np.int32)
        for side in range(1, len(parts) + 1):
            depth = ndimage.distance_transform_cdt(np.pad(sides == side, 1))[(slice(1, -1),) * seeds.ndim]
            if not (core := Piece(clump.box, 2 * depth > depth.max()).moved(shift).seen_in(now.box) & now.mask).any():
                return
            seeds[core] = side
        heights = evidence_of(frame).boundaries(now.box)
        clump, sides = now, flood(heights, seeds, now.mask)
        if np.count_nonzero(sides) < now.size:
            sides = filled(sides, sides > 0) * now.mask
        length, strength = _neck(np.asarray(sides), heights)
        if length > 1.5 * drawn_length + 2 or (length and strength < drawn_strength / 2):
            return
        canvas.fill(frame, now, np.array([0, *parts])[sides])


def _neck(sides: np.ndarray, heights: np.ndarray) -> tuple[float, float]:
    """Return the length of the contacts between the ``sides``, and the mean of the boundary map along them."""
    length, total = contacts(sides - 1, lambda _, at: np.column_stack([np.ones(len(at[0])), heights[at]]))[1].sum(0)
    return length, total / max(length, 1)
