"""Layers that show a table on the image: the objects in the colours of a column, and those that pass a filter."""

import zlib
from typing import Any

import napari
import numpy as np

from napari_gnnseg.io.layers import layer_data
from napari_gnnseg.measuring.painting import computed_if_small, painted, palettes_of
from napari_gnnseg.tracking.label_stack import LabelStack
from napari_gnnseg.widgets.geometry import geometry_of


class TableViews:
    """Shows rows of one layer's table as new layers. That layer is only hidden meanwhile, and never changed."""

    def __init__(self, viewer: "napari.viewer.Viewer", layer: Any) -> None:
        self._viewer, self._layer = viewer, layer
        self.colours: Any = None
        self.filtered: Any = None
        self._checksum = 0

    def filtered_labels(self, labels: LabelStack, rows: Any) -> Any:
        """Return labels with only the objects of these ``rows``. Any thread may call this."""
        return self._painted(labels, rows, rows["label"].to_numpy(), 0)

    def image_of(self, labels: LabelStack, rows: Any, column: str) -> Any:
        """Return an image in which the objects of these ``rows`` have their values. Any thread may call this."""
        return self._painted(labels, rows, rows[column].to_numpy(np.float32), np.nan)

    def show(self, labels: LabelStack, filtered: Any, colours: Any, column: Any) -> None:
        """Show the ``filtered`` labels, and the ``colours`` of a table's ``column``. None removes either."""
        was_shown = self.filtered is not None or self.colours is not None
        self._show_filtered(filtered, {"gnnseg": {"axes": labels.axes}, "parents": labels.recorded})
        self._show_colours(colours, column.name, column.to_numpy(float))
        if was_shown or filtered is not None or colours is not None:
            self._layer.visible = filtered is None and colours is None
        if self.filtered is not None:
            self.filtered.visible = colours is None

    def close(self) -> None:
        """Remove the colours, and show again the labels that they have hidden."""
        if self.colours in self._viewer.layers:
            self._remove(self.colours)
            (self.filtered if self.filtered in self._viewer.layers else self._layer).visible = True

    def _painted(self, labels: LabelStack, rows: Any, values: np.ndarray, background: float) -> Any:
        image = painted(labels, palettes_of(labels, rows, values), background)
        return computed_if_small(image).reshape(layer_data(self._layer).shape)

    def _show_filtered(self, labels: Any, metadata: dict[str, Any]) -> None:
        # A layer that the user has edited is theirs, and stays as it is.
        if self.filtered not in self._viewer.layers or _checksum(self.filtered.data) != self._checksum:
            self.filtered = None
        if labels is None:
            self._remove(self.filtered)
            self.filtered = None
            return
        self._checksum, source = _checksum(labels), self._layer
        if self.filtered is not None:
            self.filtered.data = labels
            return
        style = {"colormap": source.colormap, "opacity": source.opacity, **geometry_of(source)}
        self.filtered = self._viewer.add_labels(labels, name=f"{source.name} filtered", metadata=metadata, **style)
        self.filtered.contour = source.contour

    def _show_colours(self, image: Any, column: str, values: np.ndarray) -> None:
        finite = values[np.isfinite(values)]
        if image is None or not len(finite):
            self._remove(self.colours)
            self.colours = None
            return
        limits = finite.min(), finite.max() if finite.max() > finite.min() else finite.min() + 1
        if self.colours not in self._viewer.layers:
            style = {"colormap": "viridis", "contrast_limits": limits, "rgb": False, "opacity": 0.85}
            metadata = {"gnnseg_tool": "colours"}
            self.colours = self._viewer.add_image(image, metadata=metadata, **style, **geometry_of(self._layer))
            self.colours.colorbar.visible = True
        self.colours.data, self.colours.name = image, f"{self._layer.name} {column}"
        self.colours.contrast_limits_range = limits
        self.colours.contrast_limits = limits

    def _remove(self, layer: Any) -> None:
        if layer in self._viewer.layers:
            self._viewer.layers.remove(layer)


def _checksum(labels: Any) -> int:
    """Return a number that changes with the labels. Lazy ones cannot be edited."""
    return zlib.crc32(np.ascontiguousarray(labels).data) if isinstance(labels, np.ndarray) else 0
