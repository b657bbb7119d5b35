"""Carrying a split that was drawn in one frame through the others.

In one multicut over time it would be cheapest to cut the strokes' own superpixels off, and leave all else joined.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.special import expit

from napari_gnnseg.segmentation.corrections.canvas import Canvas
from napari_gnnseg.segmentation.corrections.following import EvidenceOf, follow_split, frames_beyond
from napari_gnnseg.segmentation.corrections.pieces import filled
from napari_gnnseg.video.frame_record import FrameRecord
from napari_gnnseg.video.spacetime_graph import Links

# The votes spread within a frame for so many rounds, each with this weight beside those from the frame before.
_ROUNDS, _SPREAD = 8, 0.3


def follow_split_by_flow(
    records: Sequence[FrameRecord],
    canvas: Canvas,
    evidence_of: EvidenceOf,
    label: int,
    parts: Sequence[int],
    t: int,
    way: int,
) -> None:
    """Divide the object ``label`` beyond the frame ``t`` into its ``parts`` there, by votes along the edges in time."""
    before = np.zeros((len(records[t].sizes) + 1, len(parts)))
    for side, part in enumerate(parts):
        piece = canvas.piece(t, part)
        np.add.at(before[:, side], evidence_of(t).nodes(piece.box)[piece.mask], 1)
    if not (before := _shares(before[:-1])).any(0).all():
        # An object that was added has no nodes.
        follow_split(canvas, evidence_of, label, parts, t, way)
        return
    for frame in frames_beyond(canvas, t, way):
        links, within, count = records[max(frame, frame - way)].back, records[frame].within, len(records[frame].sizes)
        step = _matrix(links, links.pairs[::-way], (count, len(before)))
        if label not in canvas.sizes[frame]:
            before = _shares(step @ before)
            continue
        piece = canvas.piece(frame, label)
        nodes = evidence_of(frame).nodes(piece.box)
        own = np.isin(np.arange(count), nodes[piece.mask])[:, None]
        votes = given = _shares(step @ before) * own
        near = _matrix(within, within.pairs, (count, count))
        near += near.T
        for _ in range(_ROUNDS):
            votes = _shares(given + _SPREAD * _shares(near @ votes)) * own
        if not votes.any():
            return
        before = (votes == votes.max(1, keepdims=True)) & (votes > 0)
        ids = np.append(np.array(parts)[votes.argmax(1)] * votes.any(1), 0)[nodes] * piece.mask
        canvas.fill(frame, piece, ids if ids[piece.mask].all() else filled(ids, ids > 0))


def _matrix(links: Links, pairs: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((links.weights * expit(links.affinity.astype(float)), tuple(pairs.astype(int))), shape)


def _shares(votes: np.ndarray) -> np.ndarray:
    return votes / np.maximum(votes.sum(1, keepdims=True), 1e-12)
