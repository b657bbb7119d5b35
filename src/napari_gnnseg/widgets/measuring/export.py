"""The widget Export objects."""

import napari
from magicgui import widgets

import napari_gnnseg as gs
from napari_gnnseg.core.progress import Report
from napari_gnnseg.io.layers import snapshot
from napari_gnnseg.widgets.export_dialog import ask_for_export
from napari_gnnseg.widgets.measuring.form import MeasurementsForm


class ExportWidget(MeasurementsForm):
    """Choose any labels, and write their outlines, measurements, tracks or cut-out for other programs."""

    def __init__(self, viewer: "napari.viewer.Viewer") -> None:
        self._make_fields(viewer, "The objects to export.")
        self.images.tooltip = "The image of a cut-out, or the channels whose intensities go into a table or GeoJSON."
        self.only_selected = widgets.CheckBox(
            text="Only the selected label", tooltip="Export just the object that is picked in the layer's controls."
        )
        tooltip = "Write outlines for QuPath, ImageJ or COCO, a table, tracks, or a cut-out with transparency."
        super().__init__(self._fields, tooltip, above=[self.only_selected])
        self.run.text = "Export…"
        self._connect(self.images, self.within, self.properties)

    def _start(self) -> None:
        layer, images, options = self.objects.value, self.images.value, self._options()
        chosen = ask_for_export(self.native, layer.name, has_labels=True, has_image=bool(images), first=".geojson")
        if chosen is None:
            return
        (path, overwrite), labels = chosen, snapshot(layer)
        objects = [layer.selected_label] if self.only_selected.value else None
        if images:  # COCO names the image's file, and a cut-out keeps its frame rate.
            options["image"][0].source = images[0].source

        def work(report: Report) -> None:
            gs.export(labels, path, objects=objects, overwrite=overwrite, progress=report, **options)

        self._launch("Exporting…", [layer], work, lambda _: f"Exported to {path}")
