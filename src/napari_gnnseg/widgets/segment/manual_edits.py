"""Following what is painted into a Labels layer."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from napari_gnnseg.core.labels import Runs

Join = tuple[set[int], np.ndarray]
"""The ids that a join was drawn on, and the flat indices at which it joins computed objects."""


class Change(NamedTuple):
    pixels: np.ndarray
    """Flat indices."""
    old: np.ndarray
    new: np.ndarray


def changes_of(event: Any, shape: tuple[int, ...]) -> Change:
    """What a layer's paint event did, in order."""
    parts = []
    for atom in event.value:
        if hasattr(atom, "slice_key"):  # From a brush, the bucket or a polygon.
            mask = np.ones(atom.old_values.shape, bool) if atom.mask is None else atom.mask
            pixels, old, new = _flat(mask, atom.slice_key, shape), atom.old_values, atom.new_value
        else:  # From data_setitem.
            pixels, old, new = np.ravel_multi_index(tuple(atom[0]), shape, mode="wrap").ravel(), atom[1], atom[2]
        parts.append((pixels, np.ravel(old), np.broadcast_to(np.ravel(new), pixels.shape)))
    return Change(*map(np.concatenate, zip(*parts, strict=True)))


def _flat(mask: np.ndarray, box: Sequence[slice], shape: tuple[int, ...]) -> np.ndarray:
    at = (own + (span.start or 0) for own, span in zip(np.nonzero(mask), box, strict=True))
    return np.ravel_multi_index(tuple(at), shape)


@dataclass
class _Coat:
    pixels: np.ndarray
    values: np.ndarray
    atom: object = None
    """The first in its step of napari's history. Changes from the console have none."""
    time: float = 0.0
    live: bool = True


class Merged(NamedTuple):
    computed: np.ndarray
    shown: np.ndarray
    loose: _Coat
    names: dict[int, int]


class Painting:
    """Keeps what the user has painted on a result on top of every later result. Calls ``changed`` as they paint."""

    def __init__(self, layer: Any, computed: np.ndarray, changed: Callable[[], None]) -> None:
        self._layer, self._changed = layer, changed
        self.computed = computed
        """The last result, without the painting."""
        self._coats: list[_Coat] = []
        self._names: dict[int, int] = {}
        """What joins have made of painted ids."""
        self._homes: dict[int, int] = {}
        """For an id that was painted to extend a computed object, a pixel of that object."""
        self.edits = 0
        """Counts the user's changes, so that a result which was merged before the last can be told."""
        layer.events.paint.connect(self._on_paint)
        layer.events.labels_update.connect(self._on_update)
        layer.events.set_data.connect(self.follow_history)

    def pixels(self) -> np.ndarray:
        """The flat indices of all that is painted, with the brush or from the console."""
        return np.union1d(self._top()[0], np.flatnonzero(self._layer.data != self.computed))

    def covers(self, pixels: np.ndarray) -> np.ndarray:
        return np.isin(pixels, self._top()[0]) | (self._layer.data.flat[pixels] != self.computed.flat[pixels])

    def stand_ins(self, pixels: np.ndarray) -> np.ndarray:
        """For each id at these painted pixels, a pixel of the computed object that it extends, if there is one."""
        data, found = self._layer.data, []
        for name in set(data.flat[pixels].tolist()) - {0}:
            if len(own := np.flatnonzero((data == name) & (self.computed == name))):
                near = np.unravel_index(pixels[data.flat[pixels] == name][0], data.shape)
                # A step along a leading axis is dear, so that it stays in the frame.
                steps = np.abs(np.transpose(np.unravel_index(own, data.shape)) - near)
                found.append(own[(steps[:, :-2].sum(1) * data.size + steps.sum(1)).argmin()])
        return np.array(found, int)

    def last_time(self) -> float:
        return max((coat.time for coat in self._coats if coat.live), default=0.0)

    def merged(self, labels: np.ndarray, joins: Sequence[Join]) -> Merged:
        """A new result with the painting on top. It is the slow part, and may run in another thread."""
        data, (pixels, values) = self._layer.data, self._top()
        differs = data != self.computed
        differs.flat[pixels] = data.flat[pixels] != _renamed(values, self._names)
        loose = _Coat(at := np.flatnonzero(differs), data.flat[at])
        pixels, values = self._top(loose)
        painted = np.unique(values[values > 0]).tolist()
        if painted:
            self._reserve(labels, painted)
        names = {name: name for name in painted}
        for reached, places in joins:
            if joined := [name for name in painted if name in reached or names[name] in reached]:
                target = int(labels.flat[places].max(initial=0)) or min(names[name] for name in joined)
                names |= dict.fromkeys(joined, target)
        shown = labels.copy()
        shown.flat[pixels] = _renamed(values, names)
        return Merged(labels, shown, loose, names)

    def show(self, merged: Merged) -> None:
        self.computed, shown, loose, self._names = merged
        self._coats += [loose] if len(loose.pixels) else []
        self._layer.data[...] = shown
        self._layer.refresh()

    def follow_history(self, _: object = None) -> None:
        """Undo and redo have no events of their own, and an undo brings back values that later cuts have outdated."""
        layer, touched = self._layer, []
        for live, steps in ((True, layer._undo_history), (False, layer._redo_history)):
            atoms = {id(atom) for step in steps for atom in (step[0], step[-1])}
            for coat in self._coats:
                if coat.live != live and id(coat.atom) in atoms:
                    coat.live = live
                    touched.append(coat.pixels)
        if touched and layer.data.shape == self.computed.shape:
            pixels = np.concatenate(touched)
            layer.data.flat[pixels] = self._expected(pixels)
            self.edits += 1
            layer.refresh()
            self._changed()

    def _reserve(self, labels: np.ndarray, painted: list[int]) -> None:
        """No new object keeps an id that was painted, but one that comes back gets that of its extension again."""
        known, spare = set(Runs(self.computed).ids.tolist()), itertools.count(max(int(labels.max()), *painted) + 1)
        names = {name: next(spare) for name in painted if name not in known}
        for name, home in list(self._homes.items()):
            if name in painted and name not in known and (back := int(labels.flat[home])) and back not in known:
                names[back] = name
        if names:
            moved = np.isin(labels, list(names))
            labels[moved] = _renamed(labels[moved], names)

    def _top(self, *more: _Coat) -> tuple[np.ndarray, np.ndarray]:
        coats = [_Coat(np.zeros(0, int), np.zeros(0, np.uint32)), *(one for one in self._coats if one.live), *more]
        return _flattened([(coat.pixels, coat.values) for coat in coats])

    def _expected(self, pixels: np.ndarray) -> np.ndarray:
        (painted, values), found = self._top(), self.computed.flat[pixels]
        covered = np.isin(pixels, painted)
        found[covered] = _renamed(values[np.searchsorted(painted, pixels[covered])], self._names)
        return found

    def _on_paint(self, event: Any) -> None:
        if self._layer.data.shape != self.computed.shape:
            return
        change = changes_of(event, self.computed.shape)
        pixels, first = np.unique(change.pixels, return_index=True)
        if (loose := change.old[first] != self._expected(pixels)).any():
            self._coats.append(_Coat(pixels[loose], change.old[first][loose]))
        pixels, values = _flattened([*map(self._brushed, event.value), (change.pixels, change.new)])
        self._coats.append(_Coat(pixels, values.astype(np.uint32), event.value[0], time.monotonic()))
        for home in pixels[self.computed.flat[pixels] == values][:1].tolist():
            self._homes[int(self.computed.flat[home])] = home
        self.edits += 1
        self._changed()

    def _brushed(self, atom: Any) -> tuple[np.ndarray, np.ndarray]:
        """The pixels under a dab of the brush that had its id already, of which napari keeps no record."""
        pixels, data = np.zeros(0, int), self._layer.data
        if hasattr(atom, "slice_key") and max((box := data[atom.slice_key]).shape) <= self._layer.brush_size + 2:
            grids = zip(np.indices(box.shape, sparse=True), box.shape, strict=True)
            inside = sum(((2 * at + 1) / side - 1) ** 2 for at, side in grids) <= 1
            pixels = _flat(inside & (box == atom.new_value), atom.slice_key, data.shape)
        return pixels, data.flat[pixels]

    def _on_update(self, _: object) -> None:
        self.edits += 1


def _flattened(coats: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel once and in order, with the last of its values."""
    pixels, values = (np.concatenate(part)[::-1] for part in zip(*coats, strict=True))
    pixels, last = np.unique(pixels, return_index=True)
    return pixels, values[last]


def _renamed(values: np.ndarray, names: dict[int, int]) -> np.ndarray:
    found, rows = np.unique(values, return_inverse=True)
    return np.array([names.get(name, name) for name in found.tolist()], np.uint32)[rows]
