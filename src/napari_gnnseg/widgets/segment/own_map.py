"""Another network's boundaries or affinities, taken from layers for one run."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from napari_gnnseg.core.boxes import Box
from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.offset_text import EXAMPLE, parse_offsets
from napari_gnnseg.io.layers import layer_data
from napari_gnnseg.segmentation.custom_maps.offsets import check_offsets, in_frame, nearest_maps, nearest_offsets
from napari_gnnseg.widgets.recorded_calls import Code, box_code, layer_code


class OwnMap:
    """The ``kind`` of map, "boundaries" or "affinities", that ``layers`` hold for labels of this ``layout``.

    Affinities are one layer with the maps along its first axis, or one layer for each map. With a ``box``, only that
    part is used. A map or ``offsets`` that do not fit are a ValueError.
    """

    def __init__(self, kind: str, layers: Sequence[Any], offsets: str, layout: Layout, box: Box | None) -> None:
        self.kind, self.layers = kind, layers
        is_stacked = kind == "affinities" and len(layers) == 1
        self._level = _fitting_level(layers[0], kind, layout.shape, is_stacked=is_stacked)
        self._arrays = [layer_data(layer, self._level) for layer in layers]
        count = self._arrays[0].shape[0] if is_stacked else len(layers)
        self._offsets = _checked_offsets(offsets, layout, count) if kind == "affinities" else None
        self._box = (slice(0, count), *box) if box and is_stacked else box

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """The arguments of `segment`. A part's pixels are read here, so first ask for them off the GUI thread."""
        return self._named([array[self._box] if self._box else array for array in self._arrays])

    def code(self) -> dict[str, Any]:
        """Return the code that gives each of the `arguments` in napari's console."""
        level = f"[{self._level}]" if self.layers[0].multiscale else ""
        return self._named([Code(f"{layer_code(one.name)}.data{level}{box_code(self._box)}") for one in self.layers])

    def _named(self, parts: list[Any]) -> dict[str, Any]:
        return {self.kind: parts[0] if len(parts) == 1 else parts, "offsets": self._offsets}


def _fitting_level(layer: Any, kind: str, shape: tuple[int, ...], *, is_stacked: bool) -> int:
    """Return the level of the layer's pyramid whose maps have the labels' ``shape``."""
    shapes = [tuple(level.shape) for level in (layer.data if layer.multiscale else [layer.data])]
    for level, own in enumerate(shapes):
        if own[is_stacked:] == shape:
            return level
    wanted = f"(maps, {', '.join(map(str, shape))})" if kind == "affinities" else shape
    raise ValueError(
        f"{layer.name} has the shape {shapes[0]}, but the image needs {kind} of {wanted}. "
        "Choose another layer under Advanced, or check Image and Axes."
    )


def _checked_offsets(text: str, layout: Layout, count: int) -> list[list[int]] | None:
    """Return the offsets that were typed for ``count`` maps, or None if the maps need none."""
    advice = "Type one offset for each map under Advanced > Offsets"
    if not text:
        # The API leaves further maps out with a warning, which nobody would see here.
        if count != (needed := len(nearest_offsets(layout))):
            raise ValueError(f"The affinities have {count} maps for {needed} axes. {advice}, as in {EXAMPLE}.")
        return None
    try:
        typed = parse_offsets(text)
    except ValueError as error:
        raise ValueError(f"{error}. {advice}.") from None
    try:
        offsets = check_offsets(typed, layout, count)
    except (TypeError, OverflowError):
        raise ValueError(f"An offset must have whole numbers only. {advice}, as in {EXAMPLE}.") from None
    nearest_maps(in_frame(offsets, layout), layout.space)
    return [list(offset) for offset in offsets]
