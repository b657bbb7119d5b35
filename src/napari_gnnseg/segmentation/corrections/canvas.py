"""The labels that corrections change. Each object's box is known, so that no action reads a whole frame."""

import itertools

import numpy as np

from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.tracked import Parents
from napari_gnnseg.segmentation.corrections.pieces import Piece
from napari_gnnseg.segmentation.corrections.runs import LENGTH, NEW, NO_RUNS, OLD, differences, draw, in_frames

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
        """For each frame and object, the starts and then the stops of a box that holds it."""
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
        box = tuple(map(slice, corners[:ndim], corners[ndim:]))
        found = Piece(box, self.frames[t][box] == label).tight()
        self.corners[t][label] = [span.start for span in found.box] + [span.stop for span in found.box]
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
        sizes, corners, ndim = self.sizes[t], self.corners[t], self.frames[t].ndim
        gained = runs[runs[:, NEW] > 0]
        gained = gained[np.argsort(gained[:, NEW], kind="stable")].astype(int)
        if len(gained):
            firsts = np.flatnonzero(np.diff(gained[:, NEW], prepend=0))
            starts = gained[:, LENGTH - ndim : LENGTH]
            stops = starts + 1
            stops[:, -1] += gained[:, LENGTH] - 1
            boxes = np.hstack([np.minimum.reduceat(starts, firsts), np.maximum.reduceat(stops, firsts)])
            columns = gained[firsts, NEW], np.add.reduceat(gained[:, LENGTH], firsts), boxes
            for label, size, box in zip(*(column.tolist() for column in columns), strict=True):
                if known := corners.get(label):
                    box = [*map(min, known[:ndim], box[:ndim]), *map(max, known[ndim:], box[ndim:])]
                sizes[label], corners[label] = sizes.get(label, 0) + size, box
            self._largest = max(self._largest, int(gained[-1, NEW]))
        lost = runs[runs[:, OLD] > 0]
        labels, rows = np.unique(lost[:, OLD], return_inverse=True)
        for label, size in zip(labels.tolist(), np.bincount(rows, lost[:, LENGTH]).astype(int).tolist(), strict=True):
            sizes[label] = sizes.get(label, 0) - size
            if sizes[label] <= 0:
                del sizes[label]
                corners.pop(label, None)
