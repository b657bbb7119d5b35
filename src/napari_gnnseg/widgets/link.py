"""The Link widget."""

from typing import Any

import napari
import numpy as np
from magicgui import widgets

import napari_gnnseg as gs
from napari_gnnseg.core.axes import axes_of_image, check_mask_axes
from napari_gnnseg.core.progress import Report
from napari_gnnseg.core.tracked import Parents
from napari_gnnseg.io.layers import layer_axes, layer_data, layer_spacing, snapshot
from napari_gnnseg.widgets.base import Runner
from napari_gnnseg.widgets.compat import unwrapped
from napari_gnnseg.widgets.controls import button, group, layer_choices, refresh_choices
from napari_gnnseg.widgets.export_dialog import ask_for_export
from napari_gnnseg.widgets.geometry import placed_like
from napari_gnnseg.widgets.lineage import show_lineage
from napari_gnnseg.widgets.recorded_calls import layer_code, python_call

_MOVIES = {3: "TYX", 4: "TZYX"}


class LinkWidget(Runner):
    """Choose a movie's labels or points, and get their tracks."""

    def __init__(self, viewer: "napari.viewer.Viewer") -> None:
        self._viewer = viewer = unwrapped(viewer)
        self._layer: Any = None
        self._result: Any = None
        """The last run's Labels layer, or its Tracks layer if it linked points."""
        self.objects = widgets.ComboBox(
            label="Objects", choices=self._candidates, tooltip="Any tool's labels or mask of a movie, or its points."
        )
        self.image = widgets.ComboBox(
            label="Movie", choices=self._movies, tooltip="The movie of the labels. With it, brightness counts too."
        )
        self.axes = widgets.LineEdit(label="Axes", tooltip="One letter per axis, such as TYX or TZYX.")
        self.tree = button("Lineage", "Show the lineage trees.", lambda: show_lineage(viewer, self._result))
        self.export = button(
            "Export…", "Save the tracks as GEFF, CSV, or for the Cell Tracking Challenge.", self._export
        )
        self.copy_call = self._copy_call_button(lambda: self._result.metadata["gnnseg_call"])
        self._tools = group(self.tree, self.export, self.copy_call, row=True)
        fields = [self.objects, self.image, self.axes]
        super().__init__(fields, "Follow the objects through time, and find their divisions.", below=[self._tools])
        if (active := viewer.layers.selection.active) in self.objects.choices:
            self.objects.value = active
        self.objects.changed.connect(self._on_chosen)
        # magicgui says nothing when the choice is None.
        self.image.native.currentIndexChanged.connect(lambda _: self._refresh())
        self.axes.changed.connect(self._refresh)
        self._on_chosen()

    def reset_choices(self, *_: Any) -> None:
        """Update the choices. napari calls this when layers are added, removed or renamed."""
        refresh_choices(self.objects)
        self._on_chosen()

    def _candidates(self, _: object = None) -> list[tuple[str, Any]]:
        return layer_choices(self._viewer, (napari.layers.Labels, napari.layers.Points))[::-1]

    def _movies(self, _: object = None) -> list[tuple[str, Any]]:
        """Return the images that fit the chosen labels."""
        shape = _shape(self._layer) if isinstance(self._layer, napari.layers.Labels) else None
        images = layer_choices(self._viewer, napari.layers.Image)
        return [("none", None), *((name, one) for name, one in images if _shape(one)[: one.ndim] == shape)]

    def _on_chosen(self) -> None:
        """Update the fields that depend on the objects. For new ones, guess their axes and their movie."""
        changed, self._layer = self.objects.value is not self._layer, self.objects.value
        had_none = len(self.image.choices) < 2
        refresh_choices(self.image)
        if (changed or had_none) and len(self.image.choices) > 1:
            self.image.value = self.image.choices[1]
        if changed and self._layer is not None:
            self.axes.value = layer_axes(self._layer) or _MOVIES.get(self._layer.ndim, "")
        self.image.visible = not isinstance(self._layer, napari.layers.Points)
        self._refresh()

    def _check(self) -> tuple[tuple[int, ...], str]:
        layer = self.objects.value
        if layer is None:
            raise ValueError("Open a movie's labels as a Labels layer, or its points as a Points layer.")
        is_points = isinstance(layer, napari.layers.Points)
        shape = (1,) * layer.ndim if is_points else _shape(layer)
        axes = check_mask_axes(shape, self.axes.value.strip() or None, layer.name)
        if axes not in _MOVIES.values():
            raise ValueError("Objects are linked from frame to frame, so the axes must be TYX or TZYX.")
        if is_points and not len(layer.data):
            raise ValueError(f"{layer.name} has no points.")
        if is_points:
            return (len(np.unique(layer.data[:, 0])),), "T"
        if self.image.value is not None:
            axes_of_image(_shape(self.image.value), shape, axes)
        return shape, axes

    def _start(self) -> None:
        layer, movie = self.objects.value, self.image.value
        axes, is_points = _MOVIES[layer.ndim], isinstance(layer, napari.layers.Points)
        given, image = layer.data.copy() if is_points else snapshot(layer), None if movie is None else snapshot(movie)
        spacing = layer_spacing(layer, axes) if is_points else None

        def work(report: Report) -> tuple[Any, np.ndarray, Parents]:
            linked, parents = gs.link(given, image=image, axes=axes, spacing=spacing, progress=report)
            return linked, linked if is_points else gs.tracks(linked, axes=axes)[0], parents

        def show(found: tuple[Any, np.ndarray, Parents]) -> str:
            linked, points, parents = found
            if not len(points):
                return f"Found no objects in {layer.name}"
            call = python_call(
                "gs.link", layer_code(layer.name), image=None if movie is None else layer_code(movie.name), axes=axes
            )
            self._add_layers(layer, None if is_points else linked, points, parents, str(call))
            divisions = len({mothers[0] for mothers in parents.values()})
            return f"Found {len(np.unique(points[:, 0])):,} tracks and {divisions:,} divisions"

        self._launch("Linking…", [layer, movie], work, show)

    def _add_layers(self, source: Any, labels: Any, points: np.ndarray, parents: Parents, call: str) -> None:
        """Add the linked ``labels``, if there are any, and the Tracks layer."""
        axes, result = _MOVIES[source.ndim], None
        geometry = placed_like(source, points, axes, 0)[1]
        if labels is not None:
            metadata = {"gnnseg": {"axes": axes}, "gnnseg_call": call, "parents": parents}
            named = geometry | {"axis_labels": tuple(axes.lower())}
            result = self._viewer.add_labels(labels, name=f"{source.name} linked", metadata=metadata, **named)
            source.visible = False
            call = str(python_call("gs.tracks", layer_code(result.name)))
        options = {"name": f"{source.name} tracks", "metadata": {"gnnseg_call": call}, **geometry}
        tracks = self._viewer.add_tracks(points, graph=parents, **options)
        self._result = self._viewer.layers.selection.active = tracks if result is None else result
        self._refresh()

    def _export(self) -> None:
        """Export the result as it is now, with any corrections."""
        layer, has_labels = self._result, isinstance(self._result, napari.layers.Labels)
        if (chosen := ask_for_export(self.native, layer.name, has_labels=has_labels)) is None:
            return
        path, overwrite = chosen
        given = snapshot(layer) if has_labels else layer
        self._launch(
            "Exporting…",
            [],
            lambda report: gs.export(given, path, overwrite=overwrite, progress=report),
            lambda _: f"Exported to {path}",
        )

    def _refresh(self) -> None:
        super()._refresh()
        self._tools.visible = self._result in self._viewer.layers
        self._tools.enabled = not self._job.running
        self.tree.visible = isinstance(self._result, napari.layers.Labels)


def _shape(layer: Any) -> tuple[int, ...]:
    return tuple(layer_data(layer).shape)
