"""The fields that the Measure, Score and Export widgets share."""

from typing import Any

import napari
from magicgui import widgets

from napari_gnnseg.core.columns import PROPERTIES
from napari_gnnseg.io.layers import layer_data, placement, snapshot
from napari_gnnseg.measuring.inputs import Inputs, known_axes
from napari_gnnseg.plugin.pairing import image_of, level_that_fits
from napari_gnnseg.widgets.base import Runner
from napari_gnnseg.widgets.compat import unwrapped
from napari_gnnseg.widgets.controls import fit_list, layer_choices, narrow, refresh_choices, tick_list
from napari_gnnseg.widgets.recorded_calls import Code, layer_code


class LabelsForm(Runner):
    """A form that begins with a Labels layer and its axes.

    A subclass calls `_make_fields` first and `_connect` last, and defines `_refresh_fields`.
    """

    def _make_fields(self, viewer: "napari.viewer.Viewer", tooltip: str) -> None:
        self._viewer = unwrapped(viewer)
        self._layer: Any = None
        self.objects = narrow(widgets.ComboBox(label="Labels", choices=self._all_labels, tooltip=tooltip))
        self.axes = widgets.LineEdit(label="Axes", tooltip="One letter per axis: ZYX for a volume, TYX for a movie.")

    def _connect(self, *others: Any) -> None:
        """Choose the selected layer, and check the form again whenever it or one of the ``others`` changes."""
        if (active := self._viewer.layers.selection.active) in self.objects.choices:
            self.objects.value = active
        self.objects.changed.connect(self._on_chosen)
        for field in (self.axes, *others):
            if isinstance(field, widgets.ComboBox):  # magicgui says nothing when the choice is None.
                field.native.currentIndexChanged.connect(lambda _: self._refresh())
            else:
                field.changed.connect(self._refresh)
        self._on_chosen()

    def reset_choices(self, *_: Any) -> None:
        """Update the choices. napari calls this when layers are added, removed or renamed."""
        refresh_choices(self.objects)
        self._on_chosen()

    def _refresh_fields(self, is_new_layer: bool) -> None:
        """Update the subclass's own choices."""
        raise NotImplementedError

    def _all_labels(self, _: object = None) -> list[tuple[str, Any]]:
        return layer_choices(self._viewer, napari.layers.Labels)[::-1]

    def _other_labels(self) -> list[tuple[str, Any]]:
        """Return the other Labels layers that have the shape of the chosen one."""
        shape = None if self._layer is None else layer_data(self._layer).shape
        return [
            (name, one) for name, one in self._all_labels() if one is not self._layer and layer_data(one).shape == shape
        ]

    def _on_chosen(self) -> None:
        is_new, self._layer = self.objects.value is not self._layer, self.objects.value
        if is_new and self._layer is not None:
            self.axes.value = known_axes(self._layer) or ""
        self._refresh_fields(is_new)
        self._refresh()

    def _chosen_axes(self) -> str | None:
        """Return the axes in the form, after checking that there are labels."""
        if self.objects.value is None:
            raise ValueError("Open or make a Labels layer.")
        return self.axes.value.strip() or None


class MeasurementsForm(LabelsForm):
    """A form that also asks what to measure."""

    def _make_fields(self, viewer: "napari.viewer.Viewer", tooltip: str) -> None:
        super()._make_fields(viewer, tooltip)
        self.images = tick_list("Images", "The channels whose intensities are measured.", self._fitting_images)
        self.within = widgets.ComboBox(
            label="Within",
            choices=lambda _: [("none", None), *self._other_labels()],
            tooltip="Pair each object with the one of these that holds most of it, such as a nucleus with its cell.",
        )
        self.properties = tick_list(
            "Also",
            "More to measure. Most are scikit-image's properties.",
            lambda _: [(name, name) for name in PROPERTIES],
        )
        self._fields = [self.objects, self.axes, self.images, narrow(self.within), self.properties]

    def _fitting_images(self, _: object = None) -> list[tuple[str, Any]]:
        images = [] if self._layer is None else layer_choices(self._viewer, napari.layers.Image)
        return [(name, one) for name, one in images if level_that_fits(one, self._layer) is not None]

    def _refresh_fields(self, is_new_layer: bool) -> None:
        """Update the choices. For new labels, tick their image and the other channels of its file."""
        had_none = not self.images.choices
        refresh_choices(self.images)
        refresh_choices(self.within)
        if (is_new_layer or had_none) and (images := list[Any](self.images.choices)):
            best: Any = image_of(self._layer, images)
            alike = [one for one in images if (one.source.path, placement(one)) == (best.source.path, placement(best))]
            self.images.value = [best] if best.rgb else alike
        self.images.visible = bool(self.images.choices)
        fit_list(self.images.native)

    def _check(self) -> tuple[tuple[int, ...], str]:
        layout = self._inputs().labels.layout
        return layout.shape, layout.axes

    def _inputs(self) -> Inputs:
        options = self._options()
        return Inputs.of(snapshot(self.objects.value), **options)

    def _options(self) -> dict[str, Any]:
        """Return the arguments of `measure` after the first, in a form that another thread can read."""
        axes, layer, within = self._chosen_axes(), self.objects.value, self.within.value
        images = [snapshot(one, level_that_fits(one, layer) or 0) for one in self.images.value]
        return {
            "image": images or None,
            "axes": axes,
            "properties": list(self.properties.value),
            "within": None if within is None else snapshot(within),
        }

    def _recorded_options(self) -> dict[str, Any]:
        """Return the same arguments as they are written in napari's console."""
        images, within = [layer_code(one.name) for one in self.images.value], self.within.value
        levels = [level_that_fits(one, self.objects.value) for one in self.images.value]
        stacked = ", ".join(f"{code}.data[{level}]" for code, level in zip(images, levels, strict=True))
        return {
            "image": Code(f"np.stack([{stacked}], -1)") if any(levels) else images or None,
            "axes": self._chosen_axes(),
            "properties": list(self.properties.value) or None,
            "within": None if within is None else layer_code(within.name),
        }
