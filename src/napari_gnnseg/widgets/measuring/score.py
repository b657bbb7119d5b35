"""The Score widget."""

from typing import Any

import napari
from magicgui import widgets
from napari.utils import DirectLabelColormap

import napari_gnnseg as gs
from napari_gnnseg.io.layers import layer_data, snapshot
from napari_gnnseg.measuring.inputs import open_labels
from napari_gnnseg.metrics.scores import ERRORS
from napari_gnnseg.widgets.controls import group, narrow, refresh_choices
from napari_gnnseg.widgets.geometry import geometry_of
from napari_gnnseg.widgets.measuring.form import LabelsForm
from napari_gnnseg.widgets.recorded_calls import layer_code, python_call

# Okabe and Ito's colours, which people with any colour vision can tell apart.
_COLOURS = {"missed": "#56b4e9", "false": "#d55e00", "merged": "#f0e442", "split": "#009e73"}
_MEANINGS = {
    "missed": "true objects that were not found",
    "false": "found objects that are not true",
    "merged": "found objects that join several",
    "split": "true objects that are in pieces",
}
_TITLES = {"ap50": "AP at IoU 0.5", "ap": "AP at 0.5 to 0.95", "f1": "F1", "pq": "Panoptic quality", "vi": "VI (bits)"}


class ScoreWidget(LabelsForm):
    """Compare labels with true ones, and see where they differ."""

    def __init__(self, viewer: "napari.viewer.Viewer") -> None:
        self._make_fields(viewer, "The labels to score.")
        self._errors: Any = None
        self.truth = narrow(
            widgets.ComboBox(
                label="Truth", choices=lambda _: self._other_labels(), tooltip="Your own labels of the same image."
            )
        )
        self.scores = widgets.Label()
        self.copy_call = self._copy_call_button(lambda: self._errors.metadata["gnnseg_call"])
        self._results = group(self.scores, self.copy_call)
        fields = [self.objects, self.truth, self.axes]
        super().__init__(fields, "Score the labels, and show the wrong objects on the image.", below=[self._results])
        self._connect(self.truth)

    def _refresh_fields(self, is_new_layer: bool) -> None:
        refresh_choices(self.truth)

    def _check(self) -> tuple[tuple[int, ...], str]:
        axes = self._chosen_axes()
        layout = open_labels(snapshot(self.objects.value), axes, None).layout
        if self.truth.value is None:
            raise ValueError("Open or paint the true labels, as another Labels layer of the same shape.")
        return layout.shape, layout.axes

    def _start(self) -> None:
        layer, truth, axes = self.objects.value, self.truth.value, self._chosen_axes()
        given = snapshot(layer), snapshot(truth)

        def show(scores: dict[str, Any]) -> str:
            call = python_call("gs.score", layer_code(layer.name), layer_code(truth.name), axes=axes, errors=True)
            self._show_errors(layer, scores["errors"], str(call))
            layer.visible = truth.visible = False
            self.scores.value = _html(scores)
            self._refresh()
            return f"Matched {scores['matched']:,} of {scores['true']:,} true objects"

        self._launch(
            "Scoring…", [layer, truth], lambda report: gs.score(*given, axes=axes, errors=True, progress=report), show
        )

    def _show_errors(self, layer: Any, errors: Any, call: str) -> None:
        """Put a layer of errors in place of the last one. Its tooltip names the kind under the pointer."""
        if self._errors in self._viewer.layers:
            self._viewer.layers.remove(self._errors)
        colours = {None: "transparent", 0: "transparent"} | {ERRORS[kind]: one for kind, one in _COLOURS.items()}
        self._errors = self._viewer.add_labels(
            errors.reshape(layer_data(layer).shape),
            name=f"{layer.name} errors",
            colormap=DirectLabelColormap(color_dict=colours),
            features={"index": list(ERRORS.values()), "error": list(ERRORS)},
            metadata={"gnnseg_tool": "errors", "gnnseg_call": call},
            **geometry_of(layer),
        )
        self._errors.editable = False

    def _refresh(self) -> None:
        super()._refresh()
        self._results.visible = self._errors in self._viewer.layers


def _html(scores: dict[str, Any]) -> str:
    """Return the scores, and the counts of the errors beside their colours."""
    rows = [f"<td colspan=2>{title}</td><td>{scores[key]:.3f}</td>" for key, title in _TITLES.items()]
    errors = [
        f'<td><font color="{colour}">■</font></td><td align=right><b>{scores[kind]:,}</b></td>'
        f"<td><b>{kind}</b>: {_MEANINGS[kind]}</td>"
        for kind, colour in _COLOURS.items()
    ]
    return "".join(f"<table cellpadding=2><tr>{'</tr><tr>'.join(part)}</tr></table>" for part in (rows, errors))
