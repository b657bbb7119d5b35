"""What a result can give beside its labels: tracks, a table, and the graph as layers."""

from typing import Any

import napari
import numpy as np

import napari_gnnseg as gs
from napari_gnnseg.core.progress import Report
from napari_gnnseg.io.layers import layer_spacing
from napari_gnnseg.widgets.geometry import geometry_of
from napari_gnnseg.widgets.job import BackgroundJob
from napari_gnnseg.widgets.recorded_calls import Code, layer_code, python_call
from napari_gnnseg.widgets.segment.result import Result
from napari_gnnseg.widgets.table import Table

KINDS = {
    "Tracks": "A Tracks layer with each object's path and divisions, for a movie.",
    "Table": "Each object's place, size and intensity. Click a row to go to its object.",
    "Affinities": "An image that is bright where the network sees a boundary.",
    "Graph edges": "Lines between neighbouring superpixels: yellow for one object, violet for two.",
}
_FOLLOW_THE_LABELS = {"Tracks", "Table"}


class ExtraOutputs:
    """Computes and shows the outputs of one result. The tracks and the table follow its labels."""

    def __init__(self, viewer: "napari.viewer.Viewer", result: Result) -> None:
        self._viewer, self._result, self._say = viewer, result, result.say
        self._job = BackgroundJob(lambda error: result.say(str(error)))
        self.made: dict[str, Any] = {}

    def update(self, kinds: set[str]) -> None:
        """Compute those of ``kinds`` that are missing or that depend on the labels, and show them."""
        result, request, spacing = self._result, self._result.request, self._spacing()
        labels, axes = result.tracked(), result.graph.axes
        kinds = {kind for kind in kinds if kind in _FOLLOW_THE_LABELS or self.made.get(kind) not in self._viewer.layers}
        kinds -= set() if "T" in axes else {"Tracks"}

        def table() -> Any:
            if request is None:
                return gs.measure(labels, axes=axes, spacing=spacing, progress=False)
            layers = request.image()
            # The columns of several layers carry their names.
            image = layers if len(layers) > 1 else layers[0]
            return gs.measure(labels, image=image, axes=request.axes, spacing=spacing, progress=False)

        # For each kind, what computes it in the background, and what shows it.
        steps: dict[str, Any] = {
            "Tracks": (lambda: gs.tracks(labels, axes=axes, spacing=spacing), self._tracks),
            "Table": (table, self._table),
            "Affinities": (result.graph.affinities, self._affinities),
            "Graph edges": (result.graph.edges, self._edges),
        }

        def work(report: Report) -> list[Any]:
            found = []
            for kind, (compute, show) in steps.items():
                if kind in kinds:
                    report(kind, 0, 0)
                    found.append((show, compute()))
            return found

        self._job.cancel()
        if "Table" not in kinds:
            self._close_table()
        if kinds:
            self._job.start(work, self._show)

    def layers(self) -> list[Any]:
        """Return the outputs that are still among the viewer's layers."""
        return [one for one in self.made.values() if one in self._viewer.layers]

    def close(self) -> None:
        self._job.cancel()
        self._close_table()

    def _close_table(self) -> None:
        if "Table" in self.made:
            self.made.pop("Table").close_dock()

    def _show(self, found: list[Any]) -> None:
        active = self._viewer.layers.selection.active
        for show, value in found:
            show(value)
        self._viewer.layers.selection.active = active

    def _letters(self) -> str:
        """Return a letter for each axis of the result's layer."""
        axes, channel = self._result.graph.axes, self._result.channel_axis
        return axes if channel is None else f"{axes[:channel]}C{axes[channel:]}"

    def _spacing(self) -> list[float]:
        request = self._result.request
        return layer_spacing(self._result.layer, self._letters()) if request is None else request.options["spacing"]

    def _options(self, kind: str, call: str) -> dict[str, Any]:
        """Return the name, recorded call and position of an output's layer."""
        layer, request = self._result.layer, self._result.request
        name = f"{(layer if request is None else request.layers[0]).name} {kind.lower()}"
        return {"name": name, "metadata": {"gnnseg_call": str(call)}, **geometry_of(layer)}

    def _tracks(self, found: tuple[np.ndarray, dict[int, list[int]]]) -> None:
        (points, parents), result = found, self._result
        axes = result.graph.axes
        if axes not in ("TYX", "TZYX") or result.layer.ndim != len(axes):
            self._say("napari shows tracks only for the axes TYX or TZYX, with any channels in front.")
        elif self.made.get("Tracks") in self._viewer.layers and len(points):
            self.made["Tracks"].data = points
            self.made["Tracks"].graph = parents
        elif self.made.get("Tracks") in self._viewer.layers:
            self._viewer.layers.remove(self.made["Tracks"])
        elif len(points):
            call = python_call("gs.tracks", layer_code(result.layer.name), axes=axes, spacing=self._spacing())
            self.made["Tracks"] = self._viewer.add_tracks(points, graph=parents, **self._options("Tracks", call))

    def _table(self, table: Any) -> None:
        layer, letters = self._result.layer, self._letters()
        # napari shows a row under the pointer, by the column "index".
        layer.features = table.drop_duplicates("label").rename(columns={"label": "index"}) if "t" not in table else None
        if "Table" not in self.made or not self.made["Table"].is_docked():
            self.made["Table"] = Table(self._viewer, layer, letters, self._spacing())
        self.made["Table"].fill(table)

    def _affinities(self, found: np.ndarray) -> None:
        options = self._options("Affinities", Code(f"{self._result.graph_code()}.affinities()"))
        style = {"colormap": "gray_r", "contrast_limits": (0, 1), "blending": "additive", "rgb": False}
        self.made["Affinities"] = self._viewer.add_image(
            found.reshape(self._result.layer.data.shape), **style, **options
        )

    def _edges(self, found: tuple[np.ndarray, np.ndarray]) -> None:
        lines, affinity = found
        if not len(lines):
            self._say("The graph has no edges to show, because no two superpixels touch.")
        else:
            options = self._options("Graph edges", Code(f"{self._result.graph_code()}.edges()"))
            options |= {"edge_colormap": "viridis", "edge_contrast_limits": (0, 1), "edge_color": "affinity"}
            self.made["Graph edges"] = self._viewer.add_vectors(
                self._result.in_layer(lines),
                features={"affinity": affinity},
                vector_style="line",
                edge_width=0.7,
                **options,
            )
