"""What a result can give beside its labels: tracks, a table, and the graph as layers."""

from typing import Any

import napari
import numpy as np

import napari_gnnseg as gs
from napari_gnnseg.core.progress import Report
from napari_gnnseg.widgets.job import BackgroundJob
from napari_gnnseg.widgets.recorded_calls import Code, layer_code, python_call
from napari_gnnseg.widgets.segment.result import Result
from napari_gnnseg.widgets.segment.table import Table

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
        result, request = self._result, self._result.request
        axes, spacing = request.axes.replace("C", ""), request.options["spacing"]
        kinds = {kind for kind in kinds if kind in _FOLLOW_THE_LABELS or self.made.get(kind) not in self._viewer.layers}
        kinds -= set() if "T" in axes else {"Tracks"}

        def table() -> Any:
            return gs.measure(result.labels, image=request.array(), axes=request.array_axes, spacing=spacing)

        # For each kind, what computes it in the background, and what shows it.
        steps: dict[str, Any] = {
            "Tracks": (lambda: gs.tracks(result.labels, axes=axes, spacing=spacing), self._tracks),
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
        if (table := self.made.pop("Table", None)) is not None and table.parent() is not None:
            self._viewer.window.remove_dock_widget(table)

    def _show(self, found: list[Any]) -> None:
        active = self._viewer.layers.selection.active
        for show, value in found:
            show(value)
        self._viewer.layers.selection.active = active

    def _options(self, kind: str, call: str) -> dict[str, Any]:
        """Return the name, recorded call and position of an output's layer."""
        name = f"{self._result.request.layers[0].name} {kind.lower()}"
        return {"name": name, "metadata": {"gnnseg_call": str(call)}, **self._result.geometry}

    def _in_layer(self, points: np.ndarray) -> np.ndarray:
        """Convert coordinates of the labels to those of their layer, which may have a channel axis."""
        extra = self._result.layer.ndim > points.shape[-1]
        return np.insert(points, self._result.request.axes.index("C"), 0, axis=-1) if extra else points

    def _tracks(self, found: tuple[np.ndarray, dict[int, list[int]]]) -> None:
        (points, parents), result = found, self._result
        axes = result.request.axes.replace("C", "")
        if axes not in ("TYX", "TZYX") or result.layer.ndim != len(axes):
            self._say("napari shows tracks only for the axes TYX or TZYX, with any channels in front.")
        elif self.made.get("Tracks") in self._viewer.layers and len(points):
            self.made["Tracks"].data = points
            self.made["Tracks"].graph = parents
        elif self.made.get("Tracks") in self._viewer.layers:
            self._viewer.layers.remove(self.made["Tracks"])
        elif len(points):
            call = python_call(
                "gs.tracks", layer_code(result.layer.name), axes=axes, spacing=result.request.options["spacing"]
            )
            self.made["Tracks"] = self._viewer.add_tracks(points, graph=parents, **self._options("Tracks", call))

    def _table(self, table: Any) -> None:
        layer, request = self._result.layer, self._result.request
        # napari shows a row under the pointer, by the column "index".
        layer.features = table.drop_duplicates("label").rename(columns={"label": "index"}) if "t" not in table else None
        if "Table" not in self.made:
            spacing = dict(zip([a for a in request.axes if a in "ZYX"], request.options["spacing"], strict=True))
            letters = request.axes if layer.ndim == len(request.axes) else request.axes.replace("C", "")
            self.made["Table"] = Table(self._viewer, layer, [(a.lower(), spacing.get(a, 1)) for a in letters])
            self.made["Table"].destroyed.connect(lambda: self.made.pop("Table", None))
            self._viewer.window.add_dock_widget(self.made["Table"], name=f"{layer.name} table", area="bottom")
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
                self._in_layer(lines), features={"affinity": affinity}, vector_style="line", edge_width=0.7, **options
            )
