"""What one run of the Segment widget is asked for, fixed when it starts."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from napari_gnnseg.core.options import MICROSCOPY_MODEL, PHOTO_MODEL
from napari_gnnseg.io.arrays import file_of
from napari_gnnseg.io.layers import layer_spacing, snapshot
from napari_gnnseg.models.catalog import config_of
from napari_gnnseg.widgets.geometry import placed_like
from napari_gnnseg.widgets.recorded_calls import Code, folder_command, layer_code

# A preview also takes this many planes, and for a model of motion frames, to each side of the one shown.
_CONTEXT = 8


class Request:
    """``options`` are those of `build_graph`. With a ``view``, it is a preview of that part."""

    def __init__(
        self, layers: Sequence[Any], level: int, options: dict[str, Any], view: tuple[slice, ...] | None = None
    ) -> None:
        self.layers, self.level, self.options, self.view = layers, level, options, view
        self.axes: str = options["axes"]
        self._snapshots = [snapshot(layer, level) for layer in layers]
        options["spacing"] = layer_spacing(self._snapshots[0], self.axes)
        if options["diameter"] is not None:
            options["diameter"] *= options["spacing"][-1]
        self._plain = bool(level) or view is not None
        self.array_axes = self.axes + "C" * (len(layers) > 1 and "C" not in self.axes)
        if self._plain:
            # With no axes, a picture's fourth channel is still opacity.
            options["axes"] = None if layers[0].rgb and self.axes == "YXC" else self.array_axes
        shape = self._snapshots[0].data.shape
        sizes = [len(range(n)[span]) for n, span in zip(shape, view or [slice(None)] * len(shape), strict=True)]
        self.shape = tuple(size for size, letter in zip(sizes, self.axes, strict=True) if letter != "C")

    def image(self) -> Any:
        """The first argument of `build_graph`. It may read pixels, so it belongs off the GUI thread."""
        return self.array() if self._plain else self._snapshots

    def array(self) -> Any:
        """The layers as one array, whose axes are `array_axes`."""
        parts = [one.data if self.view is None else one.data[self.view] for one in self._snapshots]
        if len(parts) > 1:
            return np.concatenate(parts, self.axes.index("C")) if "C" in self.axes else np.stack(parts, -1)
        return parts[0]

    def code(self) -> Code:
        """`image` as the napari console would write it."""
        parts = [layer_code(layer.name) for layer in self.layers]
        if not self._plain:
            return parts[0] if len(parts) == 1 else Code(parts)
        level = f"[{self.level}]" if self.layers[0].multiscale else ""
        spans = f"[{', '.join(f'{span.start}:{span.stop}' for span in self.view)}]" if self.view else ""
        parts = [Code(f"{part}.data{level}{spans}") for part in parts]
        if len(parts) > 1:
            return Code(
                f"np.concatenate({parts}, {self.axes.index('C')})" if "C" in self.axes else f"np.stack({parts}, -1)"
            )
        return parts[0]

    def command(self, detail: float) -> str:
        """Raises a ValueError if the command could not give these labels."""
        path, axes = self.layers[0].source.path, self.axes
        if self.level or any(layer.source.path != path for layer in self.layers):
            raise ValueError("the command takes one file for each image, at its finest level. Use Copy Python.")
        series = self.layers[0].metadata.get("series")
        file = None if path is None else file_of(Path(path), series=series)
        if file is not None and "C" in (file.axes or ""):
            if math.prod(file.data.shape) != sum(math.prod(one.data.shape) for one in self._snapshots):
                raise ValueError("the command takes all channels of a file. Select them under With, or Copy Python.")
            if "C" not in axes:  # They were opened as one layer each.
                axes = axes[: (at := str(file.axes).index("C"))] + "C" + axes[at:]
        shown = {name: self.options[name] for name in ("model", "method", "diameter", "device")}
        # Without a scale of napari's, each file's own calibration is better. A diameter must keep its unit.
        has_scale = set(self.layers[0].scale) != {1} and set(self.options["spacing"]) != {1}
        if file is not None and file.spacing and "Z" not in file.spacing and "Z" in axes:
            # Passing the stand-in for an unknown Z step would make it look measured.
            has_scale = has_scale and self.options["spacing"] != file.steps(axes)
        calibrated = has_scale or self.options["diameter"] is not None
        shown |= {"axes": None if axes in ("YX", "YXC") else axes, "series": series, "detail": detail}
        return folder_command(path and Path(path), shown | {"spacing": self.options["spacing"] if calibrated else None})

    def placed(self, labels: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        start = [span.start for span in self.view or ()][: self.layers[0].ndim] or 0
        return placed_like(self.layers[0], labels, self.axes, self.level, start)

    def keep_scale(self, image: Any) -> None:
        """Make a model that sees a scene at one size see this part of it as it would see the whole."""
        from napari_gnnseg.io.source import Source

        if self.options["model"] is None:
            colour = Source(image, self.options["axes"], None).is_photograph()
            self.options["model"] = PHOTO_MODEL if colour else MICROSCOPY_MODEL
        config: Any = config_of(self.options["model"])
        if self.options["diameter"] is None and config.get("scale", "scene") == "scene":
            steps = dict(zip([a for a in self.axes if a in "ZYX"], self.options["spacing"], strict=True))
            area = math.prod(self._snapshots[0].data.shape[self.axes.index(a)] * steps[a] for a in "YX")
            self.options["diameter"] = round(config["diameter"] * math.sqrt(area / config["area"]), 6)


def current_view(viewer: Any, layer: Any, level: int, axes: str, *, in_time: bool) -> tuple[slice, ...]:
    """The part of the layer's ``level`` that the canvas shows, with all its channels."""
    factors = layer.downsample_factors if layer.multiscale else np.ones((1, layer.ndim))
    low, high = (
        (layer.corner_pixels + np.array([[0], [1]]))
        * factors[layer.data_level if layer.multiscale else 0]
        / factors[level]
    )
    here = np.floor((np.array(layer.world_to_data(viewer.dims.point)) + 0.5) / factors[level])
    shown, spans = [axis - viewer.dims.ndim + layer.ndim for axis in viewer.dims.displayed], []
    for axis, (size, letter) in enumerate(
        zip((layer.data[level] if layer.multiscale else layer.data).shape, axes, strict=True)
    ):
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
