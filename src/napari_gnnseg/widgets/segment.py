"""The Segment widget."""

from typing import Any

import napari
import numpy as np
from magicgui import widgets

import napari_gnnseg as gs
from napari_gnnseg.axes import check_axes
from napari_gnnseg.layers import layer_axes, layer_data, layer_spacing, placement, snapshot
from napari_gnnseg.options import METHODS, shipped_models
from napari_gnnseg.progress import Report
from napari_gnnseg.widgets.geometry import placed_like
from napari_gnnseg.widgets.runner import Runner

_AUTOMATIC = "automatic"


class SegmentWidget(Runner):
    """Choose an image and a model, and get a new Labels layer."""

    def __init__(self, viewer: "napari.viewer.Viewer") -> None:
        self._viewer = viewer
        self._layer: Any = None
        self.image = widgets.ComboBox(label="Image", choices=self._images, tooltip="The layer to segment.")
        self.channels = widgets.Select(
            label="With", choices=self._partners, tooltip="Select other layers to use as more channels of the image."
        )
        self.channels.max_height = 70
        self.level = widgets.SpinBox(label="Level", tooltip="The level of the pyramid. 0 is the finest.")
        self.axes = widgets.LineEdit(
            label="Axes", tooltip="One letter per axis: X, Y, Z, T for time, C for channels, and I for separate images."
        )
        self.model = widgets.ComboBox(
            label="Model",
            choices=[_AUTOMATIC, *shipped_models()],
            tooltip="automatic is photo for colour and nuclei for all else. video finds what moves in a movie. "
            "It and photo-large download 245 MB, once.",
        )
        self.method = widgets.ComboBox(
            label="Method",
            choices=METHODS,
            tooltip="The graph that is cut. regions is the best and fastest; the others cut the pixel grid.",
        )
        self.detail = widgets.FloatSlider(
            label="Detail", value=0.5, min=0, max=1, step=0.01, tooltip="From 0 (few objects) to 1 (many)."
        )
        self.diameter = widgets.FloatSpinBox(
            label="Diameter", min=0, max=10**6, step=10, tooltip="A typical object's size, in pixels."
        )
        self.diameter.native.setDecimals(0)
        self.diameter.native.setSpecialValueText("automatic")
        form = [self.image, self.channels, self.level, self.axes, self.model, self.method, self.detail, self.diameter]
        super().__init__(viewer, form, "Add the objects as a new Labels layer.")

        self.image.changed.connect(self._on_chosen)
        self.level.changed.connect(self._refresh)
        self.axes.changed.connect(self._refresh)
        if viewer.layers.selection.active in self.image.choices:
            self.image.value = viewer.layers.selection.active
        self._on_chosen()

    def reset_choices(self, *_: Any) -> None:
        """napari calls this when layers come, go or are renamed."""
        self._reoffer(self.image)
        self._on_chosen()

    def _images(self, _: object = None) -> list[tuple[str, Any]]:
        return [(layer.name, layer) for layer in self._viewer.layers if isinstance(layer, napari.layers.Image)]

    def _partners(self, _: object = None) -> list[tuple[str, Any]]:
        chosen = self._layer
        others = [(name, layer) for name, layer in self._images() if chosen is not None and layer is not chosen]
        return [
            (name, layer)
            for name, layer in others
            if not layer.rgb
            and placement(layer) == placement(chosen)
            and np.array_equal(layer.level_shapes, chosen.level_shapes)
        ]

    def _on_chosen(self) -> None:
        if (layer := self.image.value) is not self._layer or layer is None:
            if self._layer is not None:
                self._layer.events.data.disconnect(self._on_data)
            self._layer = layer
            if layer is not None:
                layer.events.data.connect(self._on_data)
            self._read_layer()
        self._reoffer(self.channels)
        self.channels.visible = bool(self.channels.choices)

    def _on_data(self, _: object) -> None:
        self._refresh()

    def _read_layer(self) -> None:
        layer = self.image.value
        pyramid = layer is not None and layer.multiscale
        self.level.max = len(layer.data) - 1 if pyramid else 0
        self.level.value, self.level.visible = 0, pyramid
        self.axes.value = "" if layer is None else layer_axes(layer) or ""
        self._refresh()

    def _check(self) -> tuple[tuple[int, ...], str]:
        if self.image.value is None:
            raise ValueError("Open an image, or try File > Open Sample > GNN Segmentation.")
        shape = tuple(layer_data(self.image.value, self.level.value).shape)
        return shape, check_axes(shape, self.axes.value.strip() or None)

    def _start(self) -> None:
        layer, level = self.image.value, self.level.value
        sources = sorted([layer, *self.channels.value], key=self._viewer.layers.index)
        data = [snapshot(source, level) for source in sources]
        axes = self._check()[1]
        spacing = layer_spacing(data[0], axes)
        detail = self.detail.value
        options: dict[str, Any] = {
            "axes": axes,
            "spacing": spacing,
            "model": None if self.model.value == _AUTOMATIC else self.model.value,
            "method": self.method.value,
            "diameter": self.diameter.value * spacing[-1] or None,
        }

        def work(report: Report) -> tuple[np.ndarray, str]:
            graph = gs.build_graph(data, progress=report, **options)
            return graph.cut(detail=detail), graph.model

        def show(result: tuple[np.ndarray, str]) -> str:
            labels, model = result
            call = options | {"model": model, "detail": detail}
            placed, geometry = placed_like(layer, labels, axes, level)
            name = f"{layer.name} objects"
            self._viewer.add_labels(placed, name=name, opacity=0.55, metadata={"gnnseg": call}, **geometry)
            return f"{labels.max()} objects by {model}"

        self._launch("Running…", sources, work, show)
