"""The list in which the user ticks an image's channels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from napari_gnnseg.io.source import Source
from napari_gnnseg.widgets.controls import fit_list, tick_list
from napari_gnnseg.widgets.layer_files import names_in_file, numbered, opened_with


@dataclass(frozen=True)
class Channel:
    """A layer's channel. One without a channel axis has only the channel 0."""

    layer: Any
    index: int = 0


class ChannelChooser:
    """Lists the channels of some layers by name, and calls ``changed`` when the user ticks or unticks one."""

    def __init__(self, changed: Callable[[], None]) -> None:
        self._changed = changed
        self._entries: list[tuple[str, Channel]] = []
        self._users_ticks: dict[Channel, bool] = {}
        self.field = tick_list(
            "Channels", "Tick the channels to use. Other layers of the same shape count too.", lambda _: self._entries
        )
        self.field.changed.connect(self._on_tick)

    def offer(self, image: Any, layers: Sequence[Any], axes: str) -> None:
        """List the channels of ``layers``. Those of ``image`` and its file are ticked, unless the user objects."""
        entries = [entry for layer in layers for entry in _named_channels(layer, axes, alone=len(layers) == 1)]
        own = opened_with(image, layers) if layers else []
        with self.field.changed.blocked():
            if entries != self._entries:
                self._entries = entries
                self.field.native.clear()  # magicgui would put a renamed entry last.
                self.field.reset_choices()
                fit_list(self.field.native)
            self._users_ticks = {one: tick for one, tick in self._users_ticks.items() if one.layer in layers}
            self.field.value = [one for _, one in entries if self._users_ticks.get(one, one.layer in own)]
        self.field.visible = len(entries) > 1

    def forget(self) -> None:
        """Go back to the default ticks at the next `offer`."""
        self._users_ticks = {}

    def layers(self) -> list[Any]:
        """Return the layers that have a ticked channel, in the order in which they were offered."""
        ticked = self.field.value
        return list(dict.fromkeys(one.layer for _, one in self._entries if one in ticked))

    def claims(self, layer: Any) -> bool:
        """Return whether ``layer`` is ticked, or is in a list whose ticks the user has set."""
        return layer in self.layers() or any(one.layer is layer for one in self._users_ticks)

    def indices(self) -> list[int] | None:
        """Return the ticked ones among the channels of `layers`, or None if that is all of them."""
        channels, ticked = self._channels_of(self.layers()), self.field.value
        indices = [index for index, one in enumerate(channels) if one in ticked]
        return None if len(indices) == len(channels) else indices

    def tick(self, layers: Sequence[Any], indices: Sequence[int] | None) -> None:
        """Tick the channels for which `layers` and `indices` give these values."""
        channels = self._channels_of(layers)
        wanted = [one for index, one in enumerate(channels) if indices is None or index in indices]
        if set(wanted) != set(self.field.value):
            self.field.value = wanted

    def _channels_of(self, layers: Sequence[Any]) -> list[Channel]:
        return [one for _, one in self._entries if one.layer in layers]

    def _on_tick(self, ticked: list[Channel]) -> None:
        self._users_ticks = {one: one in ticked for _, one in self._entries}
        self._changed()


def _named_channels(layer: Any, axes: str, *, alone: bool) -> list[tuple[str, Channel]]:
    """Return a layer's channels with their captions, which name the layer unless it is ``alone`` in the list."""
    if "C" not in axes:
        return [(layer.name, Channel(layer))]
    source = Source(layer, axes, None)
    names = source.channel_names or names_in_file(layer)
    if len(set(names)) != source.channels:
        names = numbered(source.channels)
    return [(name if alone else f"{layer.name}: {name}", Channel(layer, index)) for index, name in enumerate(names)]
