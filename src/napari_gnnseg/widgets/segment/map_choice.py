"""The fields that choose another network's boundaries or affinities for the image."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

from magicgui import widgets

from napari_gnnseg.core.boxes import Box
from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.offset_text import EXAMPLE
from napari_gnnseg.io.layers import layer_data
from napari_gnnseg.widgets.controls import narrow, refresh_choices
from napari_gnnseg.widgets.image_choice import ImageChooser
from napari_gnnseg.widgets.layer_files import opened_with
from napari_gnnseg.widgets.segment.own_map import OwnMap

_TOOLTIPS = {
    "boundaries": "A layer with each pixel's probability of being on a boundary. It is cut in place of a model's.",
    "affinities": "A layer with one map for each axis or offset, stacked in front, and with 1 within an object.\n"
    "If the file was opened as one layer for each map, choose any of them.",
}


class _Pick(NamedTuple):
    kind: str
    layer: ref[Any]
    """It is weak, because a map may be its own image."""


class MapChooser:
    """Holds at most one map for each image, and calls ``changed`` when the user edits a field."""

    def __init__(self, chooser: ImageChooser, changed: Callable[[], None]) -> None:
        self._chooser, self._changed = chooser, changed
        self._image: Any = None
        self._picks: WeakKeyDictionary[Any, _Pick] = WeakKeyDictionary()
        self._kinds = {
            kind: narrow(widgets.ComboBox(label=kind.capitalize(), choices=self._choices, tooltip=tooltip))
            for kind, tooltip in _TOOLTIPS.items()
        }
        self.boundaries, self.affinities = self._kinds.values()
        self.offsets = widgets.LineEdit(
            label="Offsets",
            tooltip="For each map of the affinities, the step to the pixel that it compares with, as in\n"
            f"{EXAMPLE}. Leave it empty if there is just one map for each axis.",
            enabled=False,
        )
        self.offsets.native.setPlaceholderText(EXAMPLE)
        self.fields = [self.boundaries, self.affinities, self.offsets]
        for kind, field in self._kinds.items():
            field.changed.connect(partial(self._on_pick, kind))
        self.offsets.changed.connect(lambda: changed())

    @property
    def kind(self) -> str | None:
        """Whether "boundaries" or "affinities" are chosen, if any."""
        return next((kind for kind, field in self._kinds.items() if field.value is not None), None)

    def layers(self) -> list[Any]:
        """Return the chosen layer. Of affinities that were opened as one layer for each map, return all in order."""
        if self.kind is None:
            return []
        layer = self._kinds[self.kind].value
        if self.kind == "boundaries":
            return [layer]
        alike = [one for one in self._chooser.image.choices if layer_data(one).shape == layer_data(layer).shape]
        together = opened_with(layer, alike)
        return [one for one in self._chooser.image.choices if one in together]

    def own_map(self, layout: Layout, box: Box | None = None) -> OwnMap | None:
        """Return the chosen map, or raise a ValueError if it does not fit labels of this ``layout``."""
        return None if self.kind is None else OwnMap(self.kind, self.layers(), self.offsets.value.strip(), layout, box)

    def follow_image(self) -> None:
        """Update the choices, and show the map of the chosen image. Another image's map would give wrong labels."""
        before, self._image = self._image, self._chooser.image.value
        for field in self._kinds.values():
            refresh_choices(field)
        # A map that was just opened becomes the image, so it may be picked before the image that it belongs to.
        if self._image not in (None, before) and before in self.layers() and before in self._picks:
            self._picks.setdefault(self._image, self._picks[before])
        self._show()

    def _show(self) -> None:
        pick = None if self._image is None else self._picks.get(self._image)
        for kind, field in self._kinds.items():
            layer = pick.layer() if pick is not None and pick.kind == kind else None
            with field.changed.blocked():
                field.value = layer if layer in field.choices else None
        self.offsets.enabled = self.kind == "affinities"

    def _on_pick(self, kind: str, layer: Any) -> None:
        if layer is not None:
            self._picks[self._image] = _Pick(kind, ref(layer))
        elif self._image is not None and self.kind is None:
            self._picks.pop(self._image, None)
        self._show()
        self._changed()

    def _choices(self, _: object = None) -> list[tuple[str, Any]]:
        return [("none", None), *((layer.name, layer) for layer in self._chooser.image.choices if layer is not None)]
