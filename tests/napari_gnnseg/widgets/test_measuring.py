import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from qtpy.QtWidgets import QApplication, QFileDialog

from napari_gnnseg.widgets.controls import open_panel


@pytest.fixture
def movie():
    labels = np.zeros((2, 30, 40), np.int32)
    labels[:, 2:6, 2:6], labels[0, 10:20, 10:20], labels[1, 10:13, 10:13], labels[:, 22:, 30:] = 1, 2, 2, 3
    return labels


def press_run(widget, qtbot):
    assert widget.run.enabled, widget.reading.value
    widget.run.native.click()
    qtbot.waitUntil(lambda: widget.run.enabled)
    assert "Failed" not in widget.status.value


def test_measure_colour_and_filter_without_changing_the_layer(viewer, movie, choose, console, qtbot):
    place = {"scale": (1, 0.5, 0.5), "units": ("pixel", "um", "um")}
    viewer.add_image(np.stack([movie * 10, movie + 1]).astype(float), channel_axis=0, name=["DNA", "actin"], **place)
    layer = viewer.add_labels(movie.copy(), name="nuclei", **place)
    choose(viewer.window.layers_menu, "Measure", "Measure")
    widget = open_panel(viewer, "Measure")
    assert not widget.run.enabled and "depth or time" in widget.reading.value
    widget.axes.value, widget.properties.value = "TYX", ["touches_border"]
    press_run(widget, qtbot)
    widget.copy_call.native.click()
    table = widget.table.rows.table
    assert_frame_equal(table.sort_index(), console(QApplication.clipboard().text()))
    assert table.query("label == 2")[["area", "mean_intensity_DNA"]].to_numpy().tolist() == [[25, 20], [2.25, 20]]

    def shown():
        qtbot.waitUntil(lambda: not widget._painting.running)
        return [one for one in viewer.layers[2:] if one.visible]

    widget.columns.colour.value = True
    (colours,) = shown()
    assert_array_equal(colours.data[:, 11, [0, 11]], [[np.nan, 25], [np.nan, 2.25]])
    widget.columns.colour.value, widget.columns.least.value = False, 3
    widget.columns.column.value, widget.columns.most.value = "touches_border", 0
    (filtered,) = shown()
    assert [np.unique(frame).tolist() for frame in filtered.data] == [[0, 1, 2], [0, 1]]
    assert len(widget.table.rows.table) == 3
    filtered.paint((0, 25, 5), 9)
    widget.columns.reset.native.click()
    assert layer in shown() and filtered in viewer.layers and 9 in filtered.data
    assert_array_equal(layer.data, movie)
    viewer.layers.remove(layer)
    assert "nuclei table" not in viewer.window.dock_widgets


def test_score_shows_the_errors_and_export_writes_the_selected_object(viewer, movie, qtbot, tmp_path, monkeypatch):
    viewer.add_labels(movie[0], name="truth", translate=(5, 5))
    layer = viewer.add_labels(movie[0] * (movie[0] != 3), name="found", translate=(5, 5))
    widget = open_panel(viewer, "Score")
    for _ in range(2):
        press_run(widget, qtbot)
    assert len(viewer.layers) == 3 and "0.800" in widget.scores.value
    assert_array_equal(viewer.layers["found errors"].data, movie[0] == 3)
    assert_array_equal(viewer.layers["found errors"].translate, (5, 5))

    widget = open_panel(viewer, "Export objects")
    widget.objects.value, widget.only_selected.value, layer.selected_label = layer, True, 2
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *given: (str(tmp_path / "a"), given[3].split(";;")[0]))
    press_run(widget, qtbot)
    layer.save(str(tmp_path / "b.geojson"), plugin="napari-gnnseg")
    for name, ids in (("a", ["2"]), ("b", ["1", "2"])):
        features = json.loads((tmp_path / f"{name}.geojson").read_text())["features"]
        assert [one["properties"]["name"] for one in features] == ids
