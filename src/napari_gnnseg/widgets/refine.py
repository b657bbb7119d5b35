"""The Refine widget."""

import weakref
from typing import Any

import napari
import numpy as np
from magicgui import widgets
from napari.utils import CyclicLabelColormap

import napari_gnnseg as gs
from napari_gnnseg.core.axes import axes_of_image, check_mask_axes
from napari_gnnseg.core.options import VIDEO_MODEL
from napari_gnnseg.core.progress import Report
from napari_gnnseg.io.layers import layer_axes, layer_data, snapshot
from napari_gnnseg.metrics.changes import changes
from napari_gnnseg.widgets.base import Runner
from napari_gnnseg.widgets.compat import unwrapped
from napari_gnnseg.widgets.controls import Plot, folded, group, layer_choices, refresh_choices, text
from napari_gnnseg.widgets.geometry import placed_like
from napari_gnnseg.widgets.model_choice import AUTOMATIC, chosen_model, model_summary
from napari_gnnseg.widgets.recorded_calls import layer_code, python_call

_TRUST = {"automatic": None, "keep the outlines": 1.0, "redraw the outlines": 0.1}


class RefineWidget(Runner):
    """Choose a layer of masks, and get a cleaned copy."""

    def __init__(self, viewer: "napari.viewer.Viewer") -> None:
        self._viewer = viewer = unwrapped(viewer)
        self._layer: Any = None
        self._has_labels = False
        self.masks = widgets.ComboBox(
            label="Masks", choices=self._candidates, tooltip="A Labels layer, or an image of probabilities."
        )
        self.image = widgets.ComboBox(
            label="Movie", choices=self._movies, tooltip="The movie of the masks. With it, outlines are redrawn too."
        )
        self.also = widgets.Select(
            label="Also", choices=self._others, tooltip="Select other tools' masks of the same movie, to let them vote."
        )
        self.also.max_height = 70
        self.axes = widgets.LineEdit(
            label="Axes",
            tooltip="One letter per axis, such as TYX. A C says where the movie's channels are.",
        )
        self.trust = widgets.ComboBox(
            label="Trust", choices=list(_TRUST), tooltip="automatic redraws more where the masks are less consistent."
        )
        self.model = widgets.ComboBox(
            label="Model",
            choices=(AUTOMATIC, VIDEO_MODEL),
            tooltip="What adds evidence from the movie. video also uses what moves, and is several times slower.",
        )
        self.view = widgets.RadioButtons(
            choices=("before", "after", "changes"),
            orientation="horizontal",
            tooltip="Which masks to show.",
        )
        self.copy_call = self._copy_call_button(lambda: self._views["after"].metadata["gnnseg_call"])
        self.plot = Plot(
            "% changed, by frame", "The changed pixels, as a share of the masks' area. Click to go to a frame."
        )
        self.about, self._tools = text(), group(self.view, self.copy_call)
        self._views: dict[str, Any] = {}
        self._time = 0
        super().__init__(
            [self.masks, self.image, self.also, self.axes],
            "Add a cleaned copy.",
            above=[folded("Advanced", self.trust, self.model), self.about],
            below=[self._tools],
            plot=self.plot,
        )
        self.view.changed.connect(self._show)
        self.model.changed.connect(self._refresh)
        self.plot.picked.connect(self._go_to)
        self.masks.changed.connect(self._on_chosen)
        # magicgui says nothing when the choice is None.
        self.image.native.currentIndexChanged.connect(lambda _: self._refresh())
        self.axes.changed.connect(self._refresh)
        if isinstance(active := viewer.layers.selection.active, napari.layers.Labels):
            self.masks.value = active
        self._on_chosen()

    def reset_choices(self, *_: Any) -> None:
        """Update the choices. napari calls this when layers are added, removed or renamed."""
        refresh_choices(self.masks)
        # The first Labels layer to come replaces an image that was chosen only because there was none.
        if not self._has_labels and (best := self._candidates()):
            self.masks.value = best[0][1]
        self._on_chosen()

    def _candidates(self, _: object = None) -> list[tuple[str, Any]]:
        """Return the layers that may hold masks: labels, then probabilities, then other grey images."""
        labels = layer_choices(self._viewer, napari.layers.Labels)[::-1]
        images = [(name, x) for name, x in layer_choices(self._viewer, napari.layers.Image)[::-1] if not x.rgb]
        return labels + sorted(images, key=lambda choice: choice[1].contrast_limits_range[1] > 1)

    def _movies(self, _: object = None) -> list[tuple[str, Any]]:
        images = layer_choices(self._viewer, napari.layers.Image)
        return [("none", None), *((name, layer) for name, layer in images if layer is not self._layer)]

    def _others(self, _: object = None) -> list[tuple[str, Any]]:
        """Return the other masks that have the chosen ones' shape, and so can vote."""
        return [
            (name, layer)
            for name, layer in self._candidates()
            if self._layer is not None and layer is not self._layer and _shape(layer) == _shape(self._layer)
        ]

    def _on_chosen(self) -> None:
        """Update the fields that depend on the masks. For new masks, guess their axes and their movie."""
        changed, self._layer = self.masks.value is not self._layer, self.masks.value
        self._has_labels = any(isinstance(layer, napari.layers.Labels) for layer in self.masks.choices)
        refresh_choices(self.image)
        refresh_choices(self.also)
        self.also.visible = any(layer is not self.image.value for layer in self.also.choices)
        if changed and self._layer is not None:
            ndim = self._layer.ndim
            self.axes.value = layer_axes(self._layer) or ("TYX" if ndim == 3 else "TZYX" if ndim == 4 else "")
            fitting = [x for x in self.image.choices if x is not None and _shape(x)[: x.ndim] == _shape(self._layer)]
            self.image.value = fitting[0] if fitting else None
        self._refresh()

    def _check(self) -> tuple[tuple[int, ...], str]:
        if self.masks.value is None:
            raise ValueError("Open a movie's masks as a Labels layer, or its probabilities as an image.")
        shape = _shape(self.masks.value)
        axes = check_mask_axes(shape, self.axes.value.strip() or None)
        if "T" not in axes:
            raise ValueError("Masks are cleaned by comparing frames, so one axis must be T.")
        if self.image.value is not None:
            axes_of_image(_shape(self.image.value), shape, axes)
        return shape, axes.replace("C", "")

    def _start(self) -> None:
        layer, movie, others = self.masks.value, self.image.value, list(self.also.value)
        masks, also = snapshot(layer), [snapshot(one) for one in others]
        image = None if movie is None else snapshot(movie)
        axes = check_mask_axes(_shape(layer), self.axes.value.strip() or None)
        options: dict[str, Any] = {"axes": axes, "trust": _TRUST[self.trust.value], "model": chosen_model(self.model)}
        letters = axes.replace("C", "")

        def work(report: Report) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            refined = gs.refine(masks, image=image, also=also, progress=report, **options)
            return refined, *changes(masks.data, refined, letters.index("T"))

        def show(found: tuple[np.ndarray, np.ndarray, np.ndarray]) -> str:
            refined, changed, shares = found
            geometry = placed_like(layer, refined, letters, 0)[1]
            add = self._viewer.add_labels if isinstance(layer, napari.layers.Labels) else self._viewer.add_image
            style = {name: getattr(layer, name) for name in ("colormap", "opacity", "blending")}
            if self._views.get("changes") in self._viewer.layers:
                self._viewer.layers.remove(self._views["changes"])
            after = add(refined, name=f"{layer.name} refined", metadata={"gnnseg": options}, **style, **geometry)
            _record_call(after, layer, movie, others)
            # A DirectLabelColormap would stall the window while numba compiles it.
            colours = CyclicLabelColormap(colors=["transparent", "#ff2fd0", "#00ff55", "#ffe600"])
            marks = napari.layers.Labels(
                changed,
                name="removed (pink), added (green)",
                colormap=colours,
                metadata={"gnnseg_tool": "changes"},
                **geometry,
            )
            self._views, self._time = {"before": layer, "after": after, "changes": marks}, letters.index("T")
            self.plot.draw(100 * shares)
            self.view.value = "after"
            self._show()
            self._refresh()
            return f"Refined {layer.name}"

        self._launch("Refining…", [layer, movie, *others], work, show)

    def _refresh(self) -> None:
        super()._refresh()
        self._tools.visible = self._views.get("after") in self._viewer.layers
        self.about.value, self.about.visible = model_summary(self.model.value, None), self.model.value != AUTOMATIC

    def _show(self) -> None:
        """Show only the chosen one of the layers before, after and changes."""
        if self.view.value == "changes" and self._views["changes"] not in self._viewer.layers:
            self._viewer.add_layer(self._views["changes"])
        for name, layer in self._views.items():
            layer.visible = name == self.view.value

    def _go_to(self, frame: int) -> None:
        layer = self._views["after"]
        world = layer.data_to_world(np.eye(layer.ndim)[self._time] * frame)[self._time]
        self._viewer.dims.set_point(self._time - layer.ndim + self._viewer.dims.ndim, world)


def _record_call(result: Any, masks: Any, movie: Any, others: list[Any]) -> None:
    """Write the call into the ``result``'s metadata, and write it again whenever a source layer is renamed."""
    # It holds only names, so that no layer keeps another in memory.
    target, sources = weakref.ref(result), (masks, movie, *others)
    codes = [None if layer is None else layer_code(layer.name) for layer in sources]

    def write() -> None:
        if (layer := target()) is not None:
            call = python_call(
                "gs.refine", codes[0], image=codes[1], also=codes[2:] or None, **layer.metadata["gnnseg"]
            )
            layer.metadata["gnnseg_call"] = str(call)

    def rename(index: int, event: Any) -> None:
        codes[index] = layer_code(event.source.name)
        write()

    for index, layer in enumerate(sources):
        if layer is not None:
            layer.events.name.connect(lambda event, index=index: rename(index, event))
    write()


def _shape(layer: Any) -> tuple[int, ...]:
    return tuple(layer_data(layer).shape)
