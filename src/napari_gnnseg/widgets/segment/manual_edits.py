"""Keep track of what the user paints into a result, so that it survives later cuts."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from napari_gnnseg.core.labels import Runs
from napari_gnnseg.widgets.compat import PaintedPixels, history_of, painted_pixels, unchanged_under_brush

Join = tuple[set[int], np.ndarray]
"""The ids that a join was drawn on, and the flat indices at which it joins computed objects."""


@dataclass
class _Edit:
    """One step of painting: flat indices, and the labels that they got. It is not ``applied`` while it is undone."""

    pixels: np.ndarray
    values: np.ndarray
    record: object = None
    """The first record of its step in napari's history. Changes from the console have none."""
    time: float = 0.0
    applied: bool = True


class Merged(NamedTuple):
    """A new cut, as ``computed`` and as ``shown`` with the painting on top.

    ``unrecorded`` holds the changes that came with no paint event, such as those from the console.
    """

    computed: np.ndarray
    shown: np.ndarray
    unrecorded: _Edit
    new_labels: dict[int, int]


class Painting:
    """Keeps the user's painting on top of every later cut, and calls ``changed`` as they paint."""

    def __init__(self, layer: Any, computed: np.ndarray, changed: Callable[[], None]) -> None:
        self._layer, self._changed = layer, changed
        self.computed = computed
        """The last result, without the painting."""
        self._edits: list[_Edit] = []
        self._relabelled: dict[int, int] = {}
        """The label that joins have given to each painted label."""
        self._anchors: dict[int, int] = {}
        """For an id that was painted to extend a computed object, a pixel of that object."""
        self.revision = 0
        """Counts the user's changes, so that a cut which missed one of them can be thrown away."""
        layer.events.paint.connect(self._on_paint)
        layer.events.labels_update.connect(self._on_update)
        layer.events.set_data.connect(self.follow_history)

    def pixels(self) -> np.ndarray:
        """Return the flat indices of all that is painted, with the brush or from the console."""
        return np.union1d(self._visible()[0], np.flatnonzero(self._layer.data != self.computed))

    def covers(self, pixels: np.ndarray) -> np.ndarray:
        """Return, for each of these flat indices, whether it is painted."""
        return np.isin(pixels, self._visible()[0]) | (self._layer.data.flat[pixels] != self.computed.flat[pixels])

    def anchors(self, pixels: np.ndarray) -> np.ndarray:
        """Return, for each label at these painted pixels, a pixel of the computed object that it extends."""
        data, found = self._layer.data, []
        for label in set(data.flat[pixels].tolist()) - {0}:
            if len(own := np.flatnonzero((data == label) & (self.computed == label))):
                near = np.unravel_index(pixels[data.flat[pixels] == label][0], data.shape)
                # A step along a leading axis costs much more, so that the pixel stays in the frame.
                steps = np.abs(np.transpose(np.unravel_index(own, data.shape)) - near)
                found.append(own[(steps[:, :-2].sum(1) * data.size + steps.sum(1)).argmin()])
        return np.array(found, int)

    def last_time(self) -> float:
        """Return the time of the latest painting that is not undone, or 0."""
        return max((edit.time for edit in self._edits if edit.applied), default=0.0)

    def merged(self, labels: np.ndarray, joins: Sequence[Join]) -> Merged:
        """Put the painting on top of a new cut. This is the slow part, and may run in another thread."""
        data, (pixels, values) = self._layer.data, self._visible()
        differs = data != self.computed
        differs.flat[pixels] = data.flat[pixels] != _relabel(values, self._relabelled)
        unrecorded = _Edit(at := np.flatnonzero(differs), data.flat[at])
        pixels, values = self._visible(unrecorded)
        painted = np.unique(values[values > 0]).tolist()
        if painted:
            self._reserve(labels, painted)
        new_labels = {label: label for label in painted}
        for reached, places in joins:
            if joined := [label for label in painted if label in reached or new_labels[label] in reached]:
                target = int(labels.flat[places].max(initial=0)) or min(new_labels[label] for label in joined)
                new_labels |= dict.fromkeys(joined, target)
        shown = labels.copy()
        shown.flat[pixels] = _relabel(values, new_labels)
        return Merged(labels, shown, unrecorded, new_labels)

    def show(self, merged: Merged) -> None:
        """Write a merged cut into the layer."""
        self.computed, shown, unrecorded, self._relabelled = merged
        self._edits += [unrecorded] if len(unrecorded.pixels) else []
        self._layer.data[...] = shown
        self._layer.refresh()

    def follow_history(self, _: object = None) -> None:
        """Notice any undo or redo, and correct the pixels that it changed.

        napari sends no event for either, and its undo brings back labels that later cuts have replaced.
        """
        layer, touched = self._layer, []
        for applied in (True, False):
            records = history_of(layer, undone=not applied)
            for edit in self._edits:
                if edit.applied != applied and id(edit.record) in records:
                    edit.applied = applied
                    touched.append(edit.pixels)
        if touched and layer.data.shape == self.computed.shape:
            pixels = np.concatenate(touched)
            layer.data.flat[pixels] = self._expected(pixels)
            self.revision += 1
            layer.refresh()
            self._changed()

    def _reserve(self, labels: np.ndarray, painted: list[int]) -> None:
        """Change ``labels`` so that no new object takes a painted label.

        An object that was extended by painting, and that comes back in this cut, gets its old label again.
        """
        known, spare = set(Runs(self.computed).ids.tolist()), itertools.count(max(int(labels.max()), *painted) + 1)
        new_labels = {label: next(spare) for label in painted if label not in known}
        for label, anchor in list(self._anchors.items()):
            if label in painted and label not in known and (back := int(labels.flat[anchor])) and back not in known:
                new_labels[back] = label
        if new_labels:
            moved = np.isin(labels, list(new_labels))
            labels[moved] = _relabel(labels[moved], new_labels)

    def _visible(self, *more: _Edit) -> tuple[np.ndarray, np.ndarray]:
        """Return the painted pixels in order, each with the label that it got last."""
        edits = [_Edit(np.zeros(0, int), np.zeros(0, np.uint32)), *(one for one in self._edits if one.applied), *more]
        return _last_values([(edit.pixels, edit.values) for edit in edits])

    def _expected(self, pixels: np.ndarray) -> np.ndarray:
        """Return the labels that these pixels have if nothing changed them without an event."""
        (painted, values), found = self._visible(), self.computed.flat[pixels]
        covered = np.isin(pixels, painted)
        found[covered] = _relabel(values[np.searchsorted(painted, pixels[covered])], self._relabelled)
        return found

    def _on_paint(self, event: Any) -> None:
        self.revision += 1
        if self._layer.data.shape == self.computed.shape:
            if (change := painted_pixels(event, self.computed.shape)) is not None:
                self._remember(change, event.value)
            self._changed()

    def _remember(self, change: PaintedPixels, records: list[Any]) -> None:
        """Store one paint event, after any unrecorded changes that it painted over."""
        pixels, first = np.unique(change.pixels, return_index=True)
        if (unrecorded := change.old[first] != self._expected(pixels)).any():
            self._edits.append(_Edit(pixels[unrecorded], change.old[first][unrecorded]))
        brushed = np.concatenate([unchanged_under_brush(self._layer, record) for record in records])
        pixels, values = _last_values([(brushed, self._layer.data.flat[brushed]), (change.pixels, change.new)])
        self._edits.append(_Edit(pixels, values.astype(np.uint32), records[0], time.monotonic()))
        for anchor in pixels[self.computed.flat[pixels] == values][:1].tolist():
            self._anchors[int(self.computed.flat[anchor])] = anchor

    def _on_update(self, _: object) -> None:
        self.revision += 1


def _last_values(edits: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel of these edits once and in order, with the last of its values."""
    pixels, values = (np.concatenate(part)[::-1] for part in zip(*edits, strict=True))
    pixels, last = np.unique(pixels, return_index=True)
    return pixels, values[last]


def _relabel(values: np.ndarray, new_labels: dict[int, int]) -> np.ndarray:
    """Return ``values`` with those in ``new_labels`` replaced."""
    found, rows = np.unique(values, return_inverse=True)
    return np.array([new_labels.get(label, label) for label in found.tolist()], np.uint32)[rows]
