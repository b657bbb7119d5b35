"""Teaching from several images, and running a model on a folder."""

import sys

import numpy as np
import pandas as pd
import pytest
import tifffile
from numpy.testing import assert_array_equal
from qtpy.QtWidgets import QApplication, QFileDialog

import napari_gnnseg as gs
from napari_gnnseg.widgets.model_choice import own_models

PLACES = [[(20, 20), (44, 44)], [(20, 44), (44, 20), (50, 50)]]


@pytest.fixture
def widget(viewer):
    yield viewer.window.add_plugin_dock_widget("napari-gnnseg", "Segment")[1]
    own_models.clear()


def test_teach_pairs_each_image_with_its_labels_and_the_model_runs_on_a_folder(
    viewer, widget, run, qtbot, monkeypatch, tmp_path, draw_nuclei
):
    pairs, calls = [draw_nuclei((64, 64), places, 8) for places in PLACES], []
    monkeypatch.setattr(gs, "train", lambda *given, **_: calls.append(given) or gs.load_model("nuclei"))
    (folder := tmp_path / "it's [1]").mkdir()
    for name, (image, _) in zip("ab", pairs, strict=True):
        tifffile.imwrite(folder / f"{name}.tif", image)
        viewer.open(folder / f"{name}.tif")
    for _, labels in pairs:
        viewer.add_labels(labels, name="painted")
    teach = viewer.window.add_plugin_dock_widget("napari-gnnseg", "Teach")[1]

    def taught():
        teach.run.native.click()
        qtbot.waitUntil(lambda: teach.run.enabled)
        return {layers[0].name: labels for layers, labels in zip(*calls[-1], strict=True)}

    found = taught()
    assert_array_equal([found["a"], found["b"]], [labels for _, labels in pairs])
    assert widget.model.current_choice == "taught on 2 images"

    results = []
    for name, places in zip("ab", PLACES, strict=True):
        viewer.layers.selection.active = viewer.layers[name]
        results.append(run())
        widget.result.apply("join", places[:2])
    widget.teach.native.click()
    found = taught()
    for name, places, layer in zip("ab", PLACES, results, strict=True):
        assert_array_equal(found[name], layer.data * (layer.data == layer.data[places[0]]))

    QApplication.clipboard().setText("")
    for answer in ("", str(tmp_path / "mine")):
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, answer=answer: (answer, ""))
        widget.copy_command.native.click()
        assert ("Save it first" in widget.status.value) == (not answer) == (not QApplication.clipboard().text())
    assert f"--model {tmp_path / 'mine'}" in QApplication.clipboard().text() or sys.platform == "win32"

    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(folder))
    widget.run_folder.native.click()
    qtbot.waitUntil(lambda: widget.run.enabled)
    assert "2 done" in widget.status.value
    (out,) = folder.glob("labels-taught-on-2-images-*")
    assert_array_equal(tifffile.imread(out / "a.tif"), gs.segment(pairs[0][0], model=tmp_path / "mine"))
    assert len(pd.read_csv(out / "objects.csv")) == np.sum([len(places) for places in PLACES])
