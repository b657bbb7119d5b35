"""The Measure widget."""

from typing import Any

import napari

import napari_gnnseg as gs
from napari_gnnseg.core.progress import Report
from napari_gnnseg.io.layers import layer_spacing, snapshot
from napari_gnnseg.tracking.label_stack import LabelStack
from napari_gnnseg.widgets.controls import group, make_scrollable
from napari_gnnseg.widgets.job import BackgroundJob
from napari_gnnseg.widgets.measuring.column_panel import ColumnPanel
from napari_gnnseg.widgets.measuring.form import MeasurementsForm
from napari_gnnseg.widgets.measuring.views import TableViews
from napari_gnnseg.widgets.recorded_calls import layer_code, python_call
from napari_gnnseg.widgets.segment.result import result_of
from napari_gnnseg.widgets.table import Table


class MeasureWidget(MeasurementsForm):
    """Choose any labels, get their table, and colour or filter them by its columns."""

    def __init__(self, viewer: "napari.viewer.Viewer") -> None:
        self._make_fields(viewer, "Any tool's labels.")
        self._measured: Any = None
        """The layer of the last run."""
        self._stack: Any = None
        self._corrections: Any = None
        self.views: Any = None
        self.table: Any = None
        self._call = ""
        self._painting = BackgroundJob(self._fail)
        self.columns = ColumnPanel(self._update_views)
        self.copy_call = self._copy_call_button(lambda: self._call)
        self._results = group(self.columns.widget, self.copy_call)
        super().__init__(self._fields, "Measure each object, and show the table.", below=[self._results])
        make_scrollable(self.native)
        self._connect(self.images, self.within, self.properties)

    def _start(self) -> None:
        layer, options, stack = self.objects.value, self._options(), self._inputs().labels
        call, labels = python_call("gs.measure", layer_code(layer.name), **self._recorded_options()), snapshot(layer)
        corrections = _corrections_of(layer)

        def show(table: Any) -> str:
            is_again = layer is self._measured and stack.axes == self._stack.axes
            self._call = str(call)
            if not is_again:
                self._leave_layer()
                self._measured, self.views = layer, TableViews(self._viewer, layer)
                for event in (layer.events.paint, layer.events.data):
                    event.connect(self._on_edited)
                layer.events.set_data.connect(self._on_drawn)
            self._stack, self._corrections = stack, corrections
            if self.table is None or not self.table.is_docked():
                letters = _letters(layer, stack)
                self.table = Table(self._viewer, layer, letters, layer_spacing(layer, letters))
            self.columns.fill(table, keep_ranges=is_again)
            self._refresh()
            return f"Measured {table['label'].nunique():,} objects"

        self._launch("Measuring…", [layer], lambda report: gs.measure(labels, progress=report, **options), show)

    def _leave_layer(self) -> None:
        """Close the table and the colours of the last layer. Its filtered labels stay, for they may be wanted."""
        self._painting.cancel()
        if self._measured is not None:
            self.views.close()
            self.table.close_dock()
            for event in (self._measured.events.paint, self._measured.events.data):
                event.disconnect(self._on_edited)
            self._measured.events.set_data.disconnect(self._on_drawn)
        self._measured = self.table = None

    def _update_views(self) -> None:
        """Show the rows that pass the filter, in the table and on the image."""
        rows, column, views, stack = self.columns.kept_rows(), self.columns.column.value, self.views, self._stack
        is_filtering, is_coloured = self.columns.is_filtering, self.columns.colour.value
        if self.table.is_docked():
            self.table.fill(rows)

        def work(report: Report) -> tuple[Any, Any]:
            filtered = views.filtered_labels(stack, rows) if is_filtering else None
            report("colour", 0, 0)
            return filtered, views.image_of(stack, rows, column) if is_coloured else None

        self._painting.start(work, lambda images: views.show(stack, *images, rows[column]))

    def _on_drawn(self, event: object) -> None:
        if _corrections_of(self._measured) != self._corrections:
            self._on_edited(event)

    def _on_edited(self, _: object) -> None:
        self.status.value = "The labels have changed since they were measured. Press Run to measure them again."

    def _on_removed(self, event: Any) -> None:
        super()._on_removed(event)
        if event.value is self._measured:
            self._leave_layer()
            self._refresh()

    def _refresh(self) -> None:
        super()._refresh()
        self._results.visible = self._measured is not None


def _corrections_of(layer: Any) -> Any:
    """Return what the Segment widget's tools and slider have done to a layer. napari has no event for those."""
    result = result_of(layer)
    return None if result is None else (result.session.corrections, result.session.detail)


def _letters(layer: Any, stack: LabelStack) -> str:
    """Return a letter for each axis of the layer, which may have or lack axes of length 1 beside its image."""
    longer = "".join(letter for letter, size in zip(stack.layout.axes, stack.layout.shape, strict=True) if size > 1)
    return next((axes for axes in (stack.layout.axes, stack.axes) if len(axes) == layer.ndim), longer)
