"""The Link widget and the lineage tree."""

import geff
import numpy as np
import pandas as pd
import pytest
from qtpy.QtCore import QPoint, Qt
from qtpy.QtWidgets import QFileDialog

import napari_gnnseg as gs
from napari_gnnseg.widgets.lineage import show_lineage

PARENTS = {3: [1], 4: [1]}


@pytest.fixture
def widget(viewer):
    return viewer.window.add_plugin_dock_widget("napari-gnnseg", "Link")[1]


@pytest.fixture
def labels():
    """Four frames. Track 1 divides into 3 and 4 at frame 2."""
    labels = np.zeros((4, 40, 60), np.uint8)
    labels[:2, 10:20, 10:20], labels[:, 20:30, 40:50] = 1, 2
    labels[2:, 11:18, 6:13], labels[2:, 11:18, 17:24] = 3, 4
    return labels


def test_labels_and_points_are_linked_and_exported(viewer, widget, run, console, labels, qtbot, monkeypatch, tmp_path):
    assert not widget.run.enabled
    viewer.add_labels(labels[0])
    assert not widget.run.enabled and "TYX" in widget.reading.value
    viewer.layers.clear()
    viewer.add_image(labels > 0, name="movie", scale=(1, 2, 2))
    viewer.add_labels(labels[[0, 1, 1]].repeat((1, 1, 2), 0) * np.arange(1, 5)[:, None, None], scale=(1, 2, 2))
    assert widget.image.value.name == "movie"
    tracks, linked = run(), viewer.layers[-2]
    assert linked.data.max() == 2 and len(tracks.data) == 8 and tuple(tracks.scale) == (1, 2, 2)
    assert tracks.graph == linked.metadata["parents"] == {}
    assert np.array_equal(console(linked.metadata["gnnseg_call"])[0], linked.data)

    def export(typed, kind):
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / typed), kind))
        widget.export.native.click()
        qtbot.waitUntil(lambda: widget.run.enabled)
        assert widget.status.value.startswith("Exported"), widget.status.value

    export("a", "GEFF (*.geff)")
    assert geff.read(tmp_path / "a.geff")[0].number_of_edges() == 6
    widget.objects.value = viewer.add_points(tracks.data[:, 1:], scale=(1, 2, 2))
    assert np.array_equal(run().data, tracks.data)
    export("b.csv", "GEFF (*.geff)")
    assert pd.read_csv(tmp_path / "b.csv")["y"].tolist() == [29] * 4 + [49] * 4


def test_the_tree_follows_its_layer_both_ways_and_saving_keeps_the_parents(viewer, labels, qtbot, choose, tmp_path):
    layer = viewer.add_labels(labels, metadata={"parents": dict(PARENTS)}, scale=(5, 2, 2))
    for name in ("a.tif", "a.geff"):
        layer.save(str(tmp_path / name), plugin="napari-gnnseg")
    assert gs.tracks(tmp_path / "a.tif")[1] == PARENTS
    assert geff.read(tmp_path / "a.geff")[0].number_of_edges() == 8

    choose(viewer.window.layers_menu, "Track", "Lineage tree")
    panel = show_lineage(viewer, layer)
    view = panel.view
    assert len(viewer.window.dock_widgets) == 1

    def wait_for(*mothers):
        qtbot.waitUntil(lambda: view.tree.mothers.tolist() == list(mothers))

    wait_for(-1, -1, 0, 0)
    viewer.dims.set_current_step(0, 1)
    layer.selected_label = 3
    assert (view.frame, view.selected) == (1, 3) and "frames 2 to 3, from 1" in panel.status.value
    on_track_4 = QPoint(int(view.x_of(3)), int(view.y_of(view.tree.rows[3])))
    qtbot.mouseClick(view.viewport(), Qt.MouseButton.LeftButton, pos=on_track_4)
    assert (layer.selected_label, viewer.dims.current_step[0]) == (4, 3)
    qtbot.mouseClick(view.viewport(), Qt.MouseButton.LeftButton, pos=QPoint(int(view.x_of(0)), 5))
    assert (layer.selected_label, viewer.dims.current_step[0]) == (4, 0)

    layer.paint((0, 35, 5), 4)
    wait_for(-1, -1, 0, -1)
    layer.undo()
    wait_for(-1, -1, 0, 0)
    del layer.metadata["parents"][3]
    wait_for(-1, -1, -1, 0)
    viewer.layers.remove(layer)
    assert panel.layer is None and not len(view.tree.ids)
    viewer.window.remove_dock_widget(panel)
    qtbot.wait(10)
    assert show_lineage(viewer, viewer.add_labels(labels, metadata={"parents": PARENTS})).layer is not None
