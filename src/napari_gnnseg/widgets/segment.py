"""The Segment widget."""

import logging
import time
from functools import partial
from typing import Any

import napari
import numpy as np
from magicgui import widgets
from qtpy.QtCore import Qt

import napari_gnnseg as gs
from napari_gnnseg.axes import check_axes
from napari_gnnseg.layers import layer_axes, layer_data, layer_spacing, placement, snapshot
from napari_gnnseg.options import DEFAULT_MODEL, METHODS, shipped_models
from napari_gnnseg.progress import Report
from napari_gnnseg.widgets.geometry import placed_like
from napari_gnnseg.widgets.job import Job

log = logging.getLogger(__name__)
_MEANINGS = {"X": "wide", "Y": "high", "C": "channels", "I": "images", "Z": "deep", "T": "frame"}


class SegmentWidget(widgets.Container):
    """Choose an image and a model, and get a new Labels layer."""

    def __init__(self, viewer: "napari.viewer.Viewer") -> None:
        self._viewer = viewer
        self._job: Job | None = None
        self._sources: list[Any] = []
        self._layer: Any = None
        self.image = widgets.ComboBox(label="Image", choices=self._images, tooltip="The layer to segment.")
        self.channels = widgets.Select(
            label="With", choices=self._partners, tooltip="Select other layers to use as more channels of the image."
        )
        self.channels.max_height = 70
        self.level = widgets.SpinBox(label="Level", tooltip="The level of the pyramid. 0 is the finest.")
        self.axes = widgets.LineEdit(
            label="Axes", tooltip="One letter per axis: Y, X, C for channels, and I for separate images."
        )
        self.model = widgets.ComboBox(
            label="Model",
            choices=shipped_models(),
            value=DEFAULT_MODEL,
            tooltip="photo is bundled. photo-large is better and slower, and downloads 245 MB once.",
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
        self.diameter.native.setSpecialValueText("whole scene")
        self.reading, self.status = _text(), _text()
        self.run = widgets.PushButton(text="Run", tooltip="Add the objects as a new Labels layer.")
        self.cancel = widgets.PushButton(text="Cancel", tooltip="Stop this run.")
        self.bar = widgets.ProgressBar()
        form: widgets.Container = widgets.Container()
        form.extend(
            [self.image, self.channels, self.level, self.axes, self.model, self.method, self.detail, self.diameter]
        )
        actions = [self.reading, self.run, self.cancel, self.bar, self.status]
        super().__init__(widgets=[form, *actions], labels=False)
        self.native.layout().addStretch()

        self.image.changed.connect(self._on_chosen)
        self.level.changed.connect(self._refresh)
        self.axes.changed.connect(self._refresh)
        self.run.clicked.connect(self._start)
        self.cancel.clicked.connect(lambda: self._finish("Cancelled."))
        viewer.layers.events.removed.connect(self._on_removed)
        self.native_parent_changed.connect(self._on_moved)
        if viewer.layers.selection.active in self.image.choices:
            self.image.value = viewer.layers.selection.active
        self._on_chosen()

    def reset_choices(self, *_: Any) -> None:
        """napari calls this when layers come, go or are renamed. magicgui alone would lose a renamed one."""
        chosen, partners = self.image.value, self.channels.value
        with self.image.changed.blocked():
            self.image.reset_choices()
            if chosen in self.image.choices:
                self.image.value = chosen
        self._on_chosen()
        self.channels.value = [layer for layer in partners if layer in self.channels.choices]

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
        self.channels.reset_choices()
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

    def _refresh(self) -> None:
        """Say how the axes will be read, or why Run is off."""
        ready = False
        if self.image.value is None:
            self.reading.value = "Open an image, or try File > Open Sample > GNN Segmentation."
        else:
            shape = tuple(layer_data(self.image.value, self.level.value).shape)
            try:
                axes, ready = check_axes(shape, self.axes.value.strip() or None), True
                self.reading.value = ", ".join(f"{n} {_MEANINGS[a]}" for n, a in zip(shape, axes, strict=True))
            except ValueError as error:
                self.reading.value = str(error)
        self.run.enabled = ready and self._job is None
        self.cancel.visible = self.bar.visible = self._job is not None

    def _start(self) -> None:
        layer, level = self.image.value, self.level.value
        self._sources = sorted([layer, *self.channels.value], key=self._viewer.layers.index)
        data = [snapshot(source, level) for source in self._sources]
        axes = check_axes(tuple(data[0].data.shape), self.axes.value.strip() or None)
        spacing = layer_spacing(data[0], axes)
        options = {
            "axes": axes,
            "spacing": spacing,
            "model": self.model.value,
            "method": self.method.value,
            "detail": self.detail.value,
            "diameter": self.diameter.value * spacing[-1] or None,
        }

        def work(report: Report) -> np.ndarray:
            return gs.segment(data, progress=report, **options)

        show = partial(self._show, layer, axes, level, options, time.perf_counter())
        self._job = Job(work, progressed=self._progress, returned=show, failed=self._fail)
        self.status.value = f"Running {self.model.value}…"
        self._progress("", 0, 0)
        self._refresh()

    def _progress(self, stage: str, done: int, total: int) -> None:
        # A range of 0 shows a busy bar, which says more than one stuck at 0 of 1.
        self.bar.native.setRange(0, total if total > 1 else 0)
        self.bar.native.setValue(done)

    def _show(
        self, layer: Any, axes: str, level: int, options: dict[str, Any], start: float, labels: np.ndarray
    ) -> None:
        self._finish(f"{labels.max()} objects by {options['model']} in {time.perf_counter() - start:.1f} s.")
        data, geometry = placed_like(layer, labels, axes, level)
        self._viewer.add_labels(
            data, name=f"{layer.name} objects", opacity=0.55, metadata={"gnnseg": options}, **geometry
        )

    def _fail(self, error: Exception) -> None:
        if not isinstance(error, ValueError | TypeError | OSError):
            log.error("Segmentation failed", exc_info=error)
        self._finish(f"Failed: {str(error) or type(error).__name__}")

    def _on_removed(self, event: Any) -> None:
        if event.value in self._sources:
            self._finish("Cancelled, because the image was removed.")

    def _on_moved(self) -> None:
        # napari closes a widget by taking it out of its dock.
        if self._job is not None and self.native.parent() is None:
            self._finish("Cancelled.")

    def _finish(self, message: str) -> None:
        if self._job is not None:
            self._job.cancel()
        self._job, self._sources = None, []
        self.status.value = message
        self._refresh()


def _text() -> widgets.Label:
    label = widgets.Label()
    label.native.setWordWrap(True)
    # Messages quote file and layer names, which must not be read as markup.
    label.native.setTextFormat(Qt.TextFormat.PlainText)
    return label
