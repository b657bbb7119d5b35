"""Do once, while a session opens, what would otherwise make its first actions slow."""

import numpy as np

from napari_gnnseg.segmentation.corrections.pieces import Piece
from napari_gnnseg.segmentation.corrections.proposing import Search
from napari_gnnseg.segmentation.corrections.runs import inverse
from napari_gnnseg.segmentation.corrections.splitting import split_object
from napari_gnnseg.segmentation.corrections.workbench import Workbench


def warm_up(bench: Workbench) -> None:
    """Solve each frame's multicut, and load the outliner and the compiled loops. The canvas must be a spare one."""
    canvas = bench.canvas
    for t in range(len(canvas.frames)) if not bench.cuts_tracks else ():
        evidence = bench.evidence_of(t)
        evidence.problem.partition(evidence.prior, None)
    evidence, shape = bench.evidence_of(0), canvas.layout.space_shape
    corners = np.array([[0] * len(shape), np.minimum(shape, 4) - 1])
    if bench.finder is None:
        Search(evidence, canvas.frames[0], corners[:1]).flat([8 * bench.spacing[-1]])
    piece = Piece.of(corners)
    if piece.size > 1:
        seeds = piece.mask.cumsum().reshape(piece.mask.shape) * piece.mask
        split_object(evidence, Piece(piece.box, np.ones_like(piece.mask)), seeds)
    canvas.fill(0, piece, 1)
    canvas.write(inverse(canvas.take_changes()))
