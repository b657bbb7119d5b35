"""The inputs of one run of the Segment widget, which are fixed when it starts."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import napari_gnnseg as gs
from napari_gnnseg.core.boxes import Box
from napari_gnnseg.core.progress import Report
from napari_gnnseg.io.arrays import file_of
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.layers import layer_data, layer_spacing, snapshot
from napari_gnnseg.io.source import Source
from napari_gnnseg.models.catalog import config_of
from napari_gnnseg.plugin.saved_work import Notes
from napari_gnnseg.widgets.controls import PLUGIN
from napari_gnnseg.widgets.geometry import placed_like
from napari_gnnseg.widgets.layer_files import index_in_file
from napari_gnnseg.widgets.outlines import FILLED_OPACITY
from napari_gnnseg.widgets.recorded_calls import Code, box_code, layer_code, python_call
from napari_gnnseg.widgets.segment.own_map import OwnMap

# A preview takes this many more planes to each side of the shown one, and as many frames if its model needs time.
_CONTEXT = 8


class Request:
    """The layers to segment, at one ``level`` of their pyramid, with the ``options`` of `build_graph`.

    With a ``view``, it is a preview of only that part. With an ``own_map``, that is cut in place of a model's.
    """

    def __init__(
        self,
        layers: Sequence[Any],
        level: int,
        options: dict[str, Any],
        view: tuple[slice, ...] | None = None,
        own_map: OwnMap | None = None,
    ) -> None:
        self.layers, self.level, self.options, self.view = layers, level, options, view
        self.own_map = own_map
        self.axes: str = options["axes"]
        self._snapshots = [snapshot(layer, level) for layer in layers]
        options["spacing"] = layer_spacing(self._snapshots[0], self.axes)
        if options["diameter"] is not None:
            options["diameter"] *= options["spacing"][-1]
        shape = self._snapshots[0].data.shape
        sizes = [len(range(n)[span]) for n, span in zip(shape, view or [slice(None)] * len(shape), strict=True)]
        self.shape = without_channels(sizes, self.axes)

    @property
    def sources(self) -> list[Any]:
        """All layers that a run reads: those of the image and of the map."""
        return [*self.layers, *(() if self.own_map is None else self.own_map.layers)]

    def arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of `build_graph`: the options, and the map."""
        return self.options | ({} if self.own_map is None else self.own_map.arguments)

    def arguments_code(self) -> dict[str, Any]:
        """Return the `arguments` as they are written in napari's console."""
        return self.options | ({} if self.own_map is None else self.own_map.code())

    def image(self) -> list[Any]:
        """Return the first argument of `build_graph`. A preview reads pixels here, so call it off the GUI thread."""
        if self.view is None:
            return self._snapshots
        return [SimpleNamespace(**vars(one) | {"data": one.data[self.view]}) for one in self._snapshots]

    def code(self) -> Code:
        """Return the code that gives `image` in napari's console."""
        parts = [layer_code(layer.name) for layer in self.layers]
        if self.level or self.view:
            level = f"[{self.level}]" if self.layers[0].multiscale else ""
            spans = box_code(self.view)
            # A bare array would lose the EXIF orientation, and whether a fourth channel is opacity.
            parts = [
                python_call("napari.layers.Image", Code(f"{part}.data{level}{spans}"), rgb=x.rgb, metadata=x.metadata)
                for part, x in zip(parts, self._snapshots, strict=True)
            ]
        return parts[0] if len(parts) == 1 else Code(parts)

    @property
    def path(self) -> Path | None:
        """The image's file, if it has one."""
        return None if (path := self.layers[0].source.path) is None else Path(path)

    @property
    def box(self) -> Box | None:
        """The ``view`` without its axis for the channels."""
        return self.view and without_channels(self.view, self.axes)

    def command_options(self, detail: float) -> dict[str, Any]:
        """Return the command's options for all such files, or raise a ValueError if none give these labels."""
        path, axes = self.layers[0].source.path, self.axes
        if self.own_map is not None:
            raise ValueError("the command is for a whole folder, and a map belongs to one image. Use Copy Python.")
        if self.level or any(layer.source.path != path for layer in self.layers):
            raise ValueError("the command takes one file for each image, at its finest level. Use Copy Python.")
        series = self.layers[0].metadata.get("series")
        file = None if path is None else file_of(Path(path), series=series)
        channels = self.options["channels"]
        if file is not None and "C" in (file.axes or "") and "C" not in axes:  # They were opened as one layer each.
            channels = self._channels_in(file)
            axes = axes[: (at := str(file.axes).index("C"))] + "C" + axes[at:]
        elif file is not None and len(self.layers) > 1:
            raise ValueError("the command takes one image of each file. Use Copy Python.")
        shown = {name: self.options[name] for name in ("model", "method", "diameter", "device")}
        shown["channels"] = channels and _by_name(channels, file, axes)
        # Each file keeps its own calibration, unless the user has set a scale. A diameter must keep its unit.
        spacing = self.options["spacing"]
        is_from_file = file is not None and file.spacing and np.allclose(spacing, file.steps(axes), atol=0)
        has_scale = set(self.layers[0].scale) != {1} and set(spacing) != {1}
        is_passed = not is_from_file and (has_scale or self.options["diameter"] is not None)
        shown |= {"axes": None if axes in ("YX", "YXC") else axes, "series": series, "detail": detail}
        return shown | {"spacing": spacing if is_passed else None}

    def _channels_in(self, file: ImageFile) -> list[int] | None:
        """Return the index of each layer among the channels of ``file``, or None if they are all of them in order."""
        count = file.data.shape[str(file.axes).index("C")]
        indices = [index for layer in self.layers if (index := index_in_file(layer, file)) is not None]
        if len(set(indices)) == len(self.layers):
            return None if indices == list(range(count)) else indices
        if len(self.layers) == count:
            return None
        raise ValueError("it is unclear which channels of the file these layers are. Use Copy Python.")

    def placed(self, labels: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        """Return the data and the options of a layer that puts ``labels`` on the image."""
        start = [span.start for span in self.view or ()][: self.layers[0].ndim] or 0
        return placed_like(self.layers[0], labels, self.axes, self.level, start)

    def align(self, labels: Any) -> None:
        """Put a layer of the whole image's ``labels`` on the image, unless it has a scale or position of its own."""
        geometry = placed_like(self.layers[0], np.empty([1] * len(self.shape)), self.axes, self.level)[1]
        is_unplaced = set(labels.scale) == {1} and not any(labels.translate)
        if is_unplaced and labels.ndim == len(geometry["scale"]):
            labels.scale, labels.translate, labels.units = (geometry[key] for key in ("scale", "translate", "units"))

    def add_labels(self, viewer: Any, levels: Sequence[Any], **options: Any) -> Any:
        """Add a Labels layer that lies on the image. ``levels`` holds one array, or those of a pyramid."""
        arrays, geometries = zip(*map(self.placed, levels), strict=True)
        name = f"{self.layers[0].name} {'objects' if self.view is None else 'preview'}"
        options = {"name": name, "opacity": FILLED_OPACITY} | geometries[0] | options
        return viewer.add_labels(list(arrays) if len(arrays) > 1 else arrays[0], **options)

    def record(self, detail: float, **more: Any) -> dict[str, Any]:
        """Return a result's metadata: its options, and the call of `segment` that gives it."""
        call = python_call("gs.segment", self.code(), **self.arguments_code(), detail=detail, **more)
        return {"gnnseg": self.arguments() | {"detail": detail}, "gnnseg_call": str(call)}

    def noted(self, notes: Notes) -> Notes:
        """Return ``notes`` with all that is needed to find the image again."""
        source, options = self.layers[0].source, self.options
        plugin, key = source.sample or (None, None)
        return replace(
            notes,
            images=[layer.name for layer in self.layers],
            path=None if self.path is None else str(self.path.absolute()),
            reader=source.reader_plugin,
            sample=key if plugin == PLUGIN else None,
            level=self.level,
            view=self.view,
            model=options["model"],
            method=options["method"],
            diameter=options["diameter"] and options["diameter"] / options["spacing"][-1],
        )

    def stream_to_disk(self, path: Path, detail: float, report: Report) -> list[Any]:
        """Segment into ``path``, and return its levels as lazy arrays.

        An unfinished run with other settings is begun again.
        """
        import dask.array

        from napari_gnnseg.io.registry import open_image

        self.settle_model()
        options: dict[str, Any] = self.arguments() | {"detail": detail}
        gs.segment(self.image(), **options, out=path, overwrite=not path.exists(), progress=report)
        file = open_image(path, ids=True)
        chunks = tuple(2048 if letter in "YX" else 1 for letter in self.axes.replace("C", ""))
        return [dask.array.from_array(one, name=False, chunks=chunks) for one in (file.data, *file.coarser)]

    def guess_model(self) -> str:
        """Return the model that suits the whole image, even for a preview. Call it off the GUI thread."""
        from napari_gnnseg.plan import choose_model

        source = Source(self._snapshots, self.axes, self.options["spacing"], channels=self.options["channels"])
        return choose_model(source, self.options["device"])

    def settle_model(self) -> None:
        """Fill in the guess if the run began before the widget had it, so that the recorded calls name a model."""
        if self.options["model"] is None and self.own_map is None:
            self.options["model"] = self.guess_model()

    def keep_scale(self) -> None:
        """Set the diameter, so that a model which resizes whole scenes sees a preview at the whole's scale."""
        if self.own_map is not None:
            return
        config: Any = config_of(self.options["model"])
        if self.options["diameter"] is None and config.get("scale", "scene") == "scene":
            steps = dict(zip([a for a in self.axes if a in "ZYX"], self.options["spacing"], strict=True))
            area = math.prod(self._snapshots[0].data.shape[self.axes.index(a)] * steps[a] for a in "YX")
            self.options["diameter"] = round(config["diameter"] * math.sqrt(area / config["area"]), 6)


def without_channels(per_axis: Sequence[Any], axes: str) -> tuple[Any, ...]:
    """Return an image's sizes or slices, less that of its axis for the channels."""
    return tuple(one for one, letter in zip(per_axis, axes, strict=True) if letter != "C")


def _by_name(indices: list[int], file: ImageFile | None, axes: str) -> list[Any]:
    """Return the names of a file's channels if it has them, because other files may store them in another order."""
    if file is None or not (names := Source(file, axes, None).channel_names):
        return indices
    return [names[n] if names.count(names[n]) == 1 and not names[n].startswith("-") else n for n in indices]


def current_view(viewer: Any, layer: Any, level: int, axes: str, *, in_time: bool) -> tuple[slice, ...]:
    """Return the part of the layer's ``level`` that the canvas shows, with all its channels."""
    factors = layer.downsample_factors if layer.multiscale else np.ones((1, layer.ndim))
    shown_factors = factors[layer.data_level if layer.multiscale else 0]
    low, high = (layer.corner_pixels + np.array([[0], [1]])) * shown_factors / factors[level]
    here = np.floor((np.array(layer.world_to_data(viewer.dims.point)) + 0.5) / factors[level])
    shown, spans = [axis - viewer.dims.ndim + layer.ndim for axis in viewer.dims.displayed], []
    for axis, (size, letter) in enumerate(zip(layer_data(layer, level).shape, axes, strict=True)):
        if letter == "C" or axis >= layer.ndim or (axis in shown and viewer.dims.ndisplay == 3):
            start, stop = 0, size
        elif axis in shown:
            start, stop = math.floor(low[axis]), math.ceil(high[axis])
        else:
            reach = _CONTEXT * (letter in "ZYX" or (letter == "T" and in_time))
            start, stop = int(here[axis]) - reach, int(here[axis]) + reach + 1
        start = min(max(start, 0), size - 1)
        spans.append(slice(start, min(max(stop, start + 1), size)))
    return tuple(spans)
