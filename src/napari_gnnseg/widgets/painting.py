"""Following what is painted into a Labels layer."""

from typing import Any, NamedTuple

import numpy as np


def painted_pixels(event: Any, shape: tuple[int, ...]) -> np.ndarray:
    """The flat indices that a layer's paint event changed."""
    indices = []
    for atom in event.value:
        if hasattr(atom, "slice_key"):  # From a brush, the bucket or a polygon.
            mask = np.ones(atom.old_values.shape, bool) if atom.mask is None else atom.mask
            at = [own + (span.start or 0) for own, span in zip(np.nonzero(mask), atom.slice_key, strict=True)]
        else:  # From data_setitem.
            at = atom[0]
        indices.append(np.ravel_multi_index(tuple(at), shape, mode="wrap").ravel())
    return np.unique(np.concatenate(indices))


class Merged(NamedTuple):
    computed: np.ndarray
    shown: np.ndarray
    kept: np.ndarray
    under: np.ndarray


class Painting:
    """Keeps what the user has painted on a result on top of every later result."""

    def __init__(self, layer: Any, computed: np.ndarray) -> None:
        self._layer, self._computed = layer, computed
        self._kept = np.zeros(0, int)
        """Pixels that were painted before the last result came, which may since agree with them."""
        self._under = np.zeros(0, computed.dtype)
        """What each had before it was painted. napari's undo would bring that back, however stale."""
        self.edits = 0
        """Counts the user's changes, so that a result which was merged before the last can be told."""
        for event in (layer.events.paint, layer.events.labels_update, layer.events.set_data):
            event.connect(self._on_change)

    def pixels(self) -> np.ndarray:
        """The flat indices of all that is painted, with the brush or from the console."""
        return np.union1d(self._kept, np.flatnonzero(self._layer.data != self._computed))

    def merged(self, labels: np.ndarray) -> Merged:
        """A new result with the painting on top. It is the slow part, and may run in another thread."""
        old, before, shown, kept = self._kept, self._under, labels.copy(), self.pixels()
        shown.flat[kept], under = self._layer.data.flat[kept], self._computed.flat[kept]
        _, rows, known = np.intersect1d(kept, old, return_indices=True)
        under[rows] = before[known]
        return Merged(labels, shown, kept, under)

    def show(self, merged: Merged) -> None:
        self._computed, shown, self._kept, self._under = merged
        self._layer.data[...] = shown
        with self._layer.events.set_data.blocker(self._on_change):
            self._layer.refresh()

    def _on_change(self, event: Any) -> None:
        data = self._layer.data
        if data.shape != self._computed.shape:
            return
        # Undo has no event of its own. It shows as painted pixels that have their earlier value again.
        undone = data.flat[self._kept] == self._under
        self.edits += event.type != "set_data" or bool(undone.any())
        if event.type == "set_data" and undone.any():
            data.flat[self._kept[undone]] = self._computed.flat[self._kept[undone]]
            self._kept, self._under = self._kept[~undone], self._under[~undone]
            self._layer.refresh()
        elif undone.any():  # Painted with that id on purpose.
            self._under = np.where(undone, np.iinfo(data.dtype).max, self._under)
