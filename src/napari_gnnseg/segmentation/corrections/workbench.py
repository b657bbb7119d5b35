"""What an action works on: the labels, and the graph under them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from napari_gnnseg.core.progress import Report, silent
from napari_gnnseg.segmentation.corrections.canvas import Canvas
from napari_gnnseg.segmentation.corrections.following import EvidenceOf
from napari_gnnseg.segmentation.corrections.pieces import Piece


class SplitFollower(Protocol):
    """Carries a split through time, as `follow_split` does."""

    def __call__(
        self, canvas: Canvas, evidence_of: EvidenceOf, label: int, parts: Sequence[int], t: int, way: int
    ) -> None: ...


class ObjectFinder(Protocol):
    """Outlines and follows objects in place of the outliner, which knows only cells."""

    def outline(self, t: int, line: np.ndarray) -> Piece:
        """Return the object under the pixels ``line`` of the frame ``t``. It may be empty."""

    def follow(self, piece: Piece, t: int, way: int, *, is_whole: bool) -> Iterator[tuple[int, Piece]]:
        """Yield each frame of the shot beyond ``t``, with the pixels of the object ``piece`` there, if there are any.

        Unless it ``is_whole``, more of it may come into view.
        """


@dataclass
class Workbench:
    """The labels and their graph. The actions take located strokes, and raise `NoEffect` if they cannot act."""

    canvas: Canvas
    evidence_of: EvidenceOf
    spacing: Sequence[float]
    follow_split: SplitFollower
    cuts_tracks: bool
    """Whether one multicut made the tracks, so that a join in one frame holds in all."""
    finder: ObjectFinder | None = None
    report: Report = silent
    """A slow action tells it how far it has come."""
    strict: bool = False
    """Whether earlier joins must hold even at the cost of dividing superpixels, and every stroke needs an object."""
    joins: list[np.ndarray] = field(default_factory=list)
    """The located points of each earlier join that still holds."""
