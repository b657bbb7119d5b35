"""The field that asks what to find, and the guess that fills it in."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from qtpy.QtCore import QTimer

from napari_gnnseg.io.layers import layer_data
from napari_gnnseg.widgets.image_choice import ImageChooser
from napari_gnnseg.widgets.job import BackgroundJob
from napari_gnnseg.widgets.model_choice import AUTOMATIC, chosen_model, model_field, own_models
from napari_gnnseg.widgets.segment.request import Request

# The guess waits this long, because a file's channels arrive one by one and axes are typed letter by letter.
_PAUSE_MS = 200


class WhatToFind:
    """Shows the model that the user picked for the chosen image, or else the classifier's guess.

    The field reads "automatic" until the guess has come. ``request`` reads the form, and ``changed`` is called when
    the field has a new value. Nothing is guessed while the form ``has_map``, because a map needs no model.
    """

    def __init__(
        self,
        chooser: ImageChooser,
        request: Callable[[], Request],
        changed: Callable[[], None],
        *,
        has_map: Callable[[], bool],
    ) -> None:
        self._chooser, self._request, self._changed, self._has_map = chooser, request, changed, has_map
        self.field = model_field(
            "Find",
            "It is guessed from what the image shows, unless you choose.\n"
            "nuclei: fluorescent, or in stained tissue.\n"
            "cells: whole cells, stained or not, and also bacteria, yeast and grains.\n"
            "regions between membranes: every pixel gets a region, as in electron microscopy.\n"
            "moving objects: what moves in a movie. This is never guessed.",
        )
        self._layer: Any = None
        self._picks: WeakKeyDictionary[Any, str | None] = WeakKeyDictionary()
        self._picked: str | None = None
        self._guess: str | None = None
        self._guessed_input: object = None
        # A failed guess leaves the field at "automatic". Run meets the same error, and reports it.
        self._job = BackgroundJob(lambda _: None)
        self._timer = QTimer(self.field.native)
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self._start_guess)
        self.field.native.destroyed.connect(self._job.cancel)
        self.field.changed.connect(self._on_pick)
        # Choosing the entry that is shown already changes nothing, and is still a pick.
        self.field.native.activated.connect(self._on_pick)

    @property
    def is_guess(self) -> bool:
        """Whether the field shows a guess."""
        return self._picked is None and self._guess is not None

    def follow_image(self) -> None:
        """Show the pick for the chosen image, and guess again if the classifier would see other pixels."""
        if (layer := self._chooser.image.value) is not self._layer:
            # A model of the user's own is meant for the next images too, and so is a pick made with no image open.
            if self._layer is not None and self._picked not in own_models.values():
                self._picked = None
            self._layer = layer
            if layer is not None:
                self._picked = self._picks.get(layer, self._picked)
                if self._picked is not None:
                    self._picks[layer] = self._picked
        if (now := self._input()) != self._guessed_input:
            self._guessed_input, self._guess = now, None
            self.cancel()
            if now is not None:
                self._timer.start(_PAUSE_MS)
        self._show()

    def cancel(self) -> None:
        """Give up the guess that is under way."""
        self._timer.stop()
        self._job.cancel()

    def _input(self) -> object:
        """Return a value that differs whenever the guess may, or None if there is nothing to guess."""
        if self._has_map():
            return None
        try:
            axes = self._chooser.check()[1]
        except ValueError:
            return None
        layers = [(id(layer_data(x, self._chooser.level.value)), *x.scale) for x in self._chooser.layers()]
        return layers, axes, self._chooser.channel_indices()

    def _start_guess(self) -> None:
        if self._input() is not None:
            request = self._request()
            self._job.start(lambda _: request.guess_model(), self._on_guess)

    def _on_guess(self, model: str) -> None:
        self._guess = model
        self._show()
        self._changed()

    def _on_pick(self, _: object = None) -> None:
        self._picked = chosen_model(self.field)
        if self._layer is not None:
            self._picks.update(dict.fromkeys([self._layer, *self._chooser.layers()], self._picked))
        self._show()
        self._changed()

    def _show(self) -> None:
        model = self._picked or self._guess
        with self.field.changed.blocked():
            self.field.value = model if model in self.field.choices else AUTOMATIC
