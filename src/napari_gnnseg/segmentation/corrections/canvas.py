"""The labels that corrections change. Each object's box is known, so that no action reads a whole frame."""

import itertools

import numpy as np

from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.tracked import Parents
from napari_gnnseg.segmentation.corrections.pieces import Piece
from napari_gnnseg.segmentation.corrections.runs import NO_RUNS, differences, draw, in_frames, tally

ID_LIMIT = 1 << 32


def runs_of(labels: np.ndarray, layout: Layout) -> np.ndarray:
    """Return the runs that draw uint32 ``labels`` on an empty canvas."""
    frames = layout.frames_of(np.asarray(labels))
    empty = np.zeros(layout.space_shape, np.uint32)
    return np.vstack([differences(empty, frame, t, [0] * frame.ndim) for t, frame in enumerate(frames)])


class Canvas:
    """Labels and their ``parents``. It starts empty, and notes every change until `take_changes` is called."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.labels = np.zeros(layout.shape, np.uint32)
        self.frames = layout.frames_of(self.labels)
        self.parents: Parents = {}
        self.sizes: list[dict[int, int]] = [{} for _ in self.frames]
        """For each frame, the number of pixels of each of its objects."""
        self.corners: list[dict[int, list[int]]] = [{} for _ in self.frames]
        """For each frame and object, the starts and then the stops along Z, Y and X of a box that holds it."""
        self._changes: list[np.ndarray] = []
        self._largest = 0

    def take_changes(self) -> np.ndarray:
        """Return the runs that were written since the last call."""
        changes, self._changes = self._changes, []
        return changes[0] if len(changes) == 1 else np.vstack([NO_RUNS, *changes])

    def new_id(self) -> int:
        """Return an id that no object has had, or else the least that none has now."""
        self._largest += 1
        if self._largest < ID_LIMIT:
            return self._largest
        used = set[int]().union(*self.sizes)
        free = (label for label in itertools.count(1) if label not in used)
        return next(itertools.islice(free, self._largest - ID_LIMIT, None))

    def clip(self, t: int) -> range:
        """Return the frames of the time-lapse that has the frame ``t``."""
        first = t - t % self.layout.length
        return range(first, first + self.layout.length)

    def track(self, label: int, t: int) -> list[int]:
        """Return the frames that have the object ``label``, in the time-lapse of the frame ``t``."""
        return [frame for frame in self.clip(t) if label in self.sizes[frame]]

    def under(self, stroke: np.ndarray) -> np.ndarray:
        """Return the id under each point of a located stroke."""
        if (stroke[:, 0] == stroke[0, 0]).all():
            return self.frames[stroke[0, 0]][*stroke[:, 1:].T]
        return np.array([self.frames[t][*place] for t, *place in stroke.tolist()])

    def objects_under(self, stroke: np.ndarray) -> list[tuple[int, int]]:
        """Return the frame and id of each object under a located stroke, with the one that has most of it first."""
        found = np.column_stack([stroke[:, 0], self.under(stroke)])
        objects, counts = np.unique(found[found[:, 1] > 0], axis=0, return_counts=True)
        return [(t, label) for t, label in objects[np.argsort(-counts, kind="stable")].tolist()]

    def piece(self, t: int, label: int) -> Piece:
        """Return the pixels of one object in one frame."""
        corners, ndim = self.corners[t][label], self.frames[t].ndim
        box = tuple(map(slice, corners[:3], corners[3:]))[-ndim:]
        found = Piece(box, self.frames[t][box] == label).tight()
        corners[3 - ndim : 3] = [span.start for span in found.box]
        corners[6 - ndim :] = [span.stop for span in found.box]
        return found

    def fill(self, t: int, piece: Piece, label: int | np.ndarray) -> None:
        """Give the pixels of ``piece`` one id, or those of an array in the shape of its box."""
        old = self.frames[t][piece.box]
        self.write(differences(old, np.where(piece.mask, np.uint32(label), old), t, piece.corner.tolist()))

    def rename(self, old: int, new: int, frames: list[int]) -> None:
        """Give the object ``old`` another id in these ``frames``."""
        for t in frames:
            self.fill(t, self.piece(t, old), new)

    def write(self, runs: np.ndarray) -> None:
        """Apply ``runs``, whose old ids must be those that are there."""
        draw(self.frames, runs)
        self._changes.append(runs)
        for t, part in in_frames(runs):
            self._account(t, part)

    def _account(self, t: int, runs: np.ndarray) -> None:
        """Bring the sizes and boxes of a frame's objects up to date. Boxes only grow here, and shrink in `piece`."""
        sizes, corners = self.sizes[t], self.corners[t]
        for label, gain, *box in tally(runs).tolist():
            if (size := sizes.get(label, 0) + gain) <= 0:
                sizes.pop(label, None)
                corners.pop(label, None)
            elif known := corners.get(label):
                sizes[label], corners[label] = size, [*map(min, known[:3], box[:3]), *map(max, known[3:], box[3:])]
            else:
                sizes[label], corners[label] = size, box
            if label > self._largest:
                self._largest = label
