"""Proofreading other labels, saving the work, and recovering it."""

import threading

import dask.array as da
import h5py
import napari
import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal
from qtpy.QtWidgets import QFileDialog

import napari_gnnseg as gs
from napari_gnnseg.plugin.recovery import unsaved_work
from napari_gnnseg.plugin.saved_work import read_work

A, B, C = (30, 25), (30, 70), (70, 48)


@pytest.fixture
def widget(viewer):
    return viewer.window.add_plugin_dock_widget("napari-gnnseg", "Segment")[1]


@pytest.fixture
def picture(draw_nuclei):
    image, truth = draw_nuclei((96, 96), [A, B, C], 12)
    return image.astype(np.float32), truth


@pytest.fixture
def restart(viewer, qtbot):
    """Closes the viewer, and returns a new one."""
    made = []

    def restart():
        viewer.layers.clear()
        made.append(napari.Viewer())
        return made[-1]

    yield restart
    for one in made:
        one.close()


def test_saved_work_opens_with_its_image_and_goes_on(viewer, widget, run, draw, restart, qtbot, picture, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", picture[0], imagej=True, resolution=(2, 2), metadata={"unit": "um"})
    viewer.open(tmp_path / "a.tif", plugin="napari-gnnseg")
    layer = run()
    first = layer.data.copy()
    widget.join.native.click()
    draw(A, B)
    layer.paint((85, 85), 8)
    corrected = layer.data.copy()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "work"), ""))
        widget.save.native.click()
    assert widget.status.value.endswith("2 corrections, saved.")
    assert_array_equal(gs.load_graph(tmp_path / "work.gnnseg", image=tmp_path / "a.tif").cut(), corrected)

    later = restart()
    assert unsaved_work() == []
    (moved := tmp_path / "moved").mkdir()
    for name in ("a.tif", "work.gnnseg"):
        (tmp_path / name).rename(moved / name)
    (layer,) = later.open(moved / "work.gnnseg", plugin=None)
    qtbot.waitUntil(lambda: len(later.layers) == 2)
    (again,) = later.window.dock_widgets.values()
    assert (later.layers[0].source.path, later.layers[1]) == (str(moved / "a.tif"), layer)
    assert (tuple(layer.scale), layer.units) == ((0.5, 0.5), later.layers[0].units)
    assert_array_equal(layer.data, corrected)
    again.also["Table"].value = True
    for _ in range(2):
        again.undo.native.click()
    assert_array_equal(layer.data, first)
    again.result.apply("split", [(70, 41), (70, 55)])
    docks = later.window.dock_widgets
    qtbot.waitUntil(lambda: "a objects table" in docks and len(docks["a objects table"].rows.table) == 4)
    assert "mean_intensity" in docks["a objects table"].rows.table
    assert later.layers.save(str(moved / "work.gnnseg"), selected=True) == [str(moved / "work.gnnseg")]
    assert gs.load_graph(moved / "work.gnnseg").edit().count == 4

    tifffile.imwrite(moved / "a.tif", picture[0][::-1])
    viewer.open(moved / "work.gnnseg", plugin=None)
    qtbot.waitUntil(lambda: "is not the image that this work was made from" in widget.hint.value)
    assert len(viewer.layers) == 1
    image = viewer.add_image(picture[0], scale=(3, 3))
    qtbot.waitUntil(lambda: widget.result.request is not None if viewer.layers[0] is image else False)
    assert tuple(widget.result.layer.scale) == (3, 3)
    (moved / "cut.gnnseg").write_bytes((moved / "work.gnnseg").read_bytes()[:-500])
    with pytest.raises(ValueError, match=r"cut\.gnnseg.*damaged"):
        viewer.open(moved / "cut.gnnseg", plugin="napari-gnnseg")


def test_unsaved_work_is_offered_only_once_its_window_has_let_go(viewer, widget, run, qtbot, picture, cache, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["raw"], file["label"] = picture[0], picture[1].astype(np.uint8)
    viewer.open(tmp_path / "a.h5", plugin="napari-gnnseg")
    viewer.layers.selection.active = viewer.layers["a raw"]
    layer = run()
    assert layer.name == "a raw objects"
    widget.result.apply("drop", [A])
    corrected = layer.data.copy()
    qtbot.waitUntil(lambda: any(cache.rglob("work.gnnseg")))
    assert unsaved_work() == []
    assert (cache / "recovery").stat().st_mode & 0o077 == 0
    viewer.layers.clear()
    qtbot.waitUntil(lambda: widget.offer.box.visible)
    assert "a raw objects: 1 step" in widget.offer.work.current_choice
    widget.offer.recover.native.click()
    qtbot.waitUntil(lambda: "Recovered" in widget.status.value and not widget.offer.box.visible)
    assert_array_equal(widget.result.layer.data, corrected)
    assert [layer.name for layer in widget.result.request.layers] == ["a raw"]
    assert "not saved" in widget.status.value
    viewer.layers.remove(widget.result.layer)
    qtbot.waitUntil(lambda: widget.offer.box.visible)
    widget.offer.discard.native.click()
    assert list((cache / "recovery").iterdir()) == []


def test_any_labels_are_proofread_from_the_menu_and_stay_as_they_are(viewer, choose, qtbot, picture, console):
    theirs = np.array([0, 900, 5, 70])[picture[1]].astype(np.uint16)
    viewer.add_image(picture[0], scale=(0.5, 0.5))
    viewer.add_image(picture[0][::-1])
    original = viewer.add_labels(theirs.copy(), name="cellpose")
    choose(viewer.window.layers_menu, "Segment", "Proofread labels")
    (widget,) = viewer.window.dock_widgets.values()
    qtbot.waitUntil(lambda: len(viewer.layers) == 4)
    layer = widget.result.layer
    assert (layer.name, widget.image.value, widget.detail.enabled) == ("cellpose proofread", viewer.layers[0], False)
    assert_array_equal(layer.data, theirs)
    widget.result.apply("drop", [B])
    assert_array_equal(console(layer.metadata["gnnseg_call"]), theirs * (theirs != 5))
    assert_array_equal(original.data, theirs)
    assert tuple(original.scale) == tuple(layer.scale) == (0.5, 0.5)


def test_a_part_of_huge_labels_is_written_back(viewer, widget, qtbot, drawn, picture, tmp_path, monkeypatch):
    image, truth = np.tile(picture[0], (2, 3)), np.tile(picture[1], (2, 3))
    truth += (truth > 0) * 3 * np.arange(6).reshape(2, 3).repeat(96, 0).repeat(96, 1)
    truth[truth == 3] = 0
    stored = zarr.create_array(tmp_path / "labels.zarr", data=truth.astype(np.uint16), chunks=(64, 64))
    monkeypatch.setattr("napari_gnnseg.core.memory.MAX_PIXELS", image.size - 1)
    viewer.add_image(da.from_array(image))
    widget.model.value = "nuclei"
    for data in (stored, [da.from_array(truth), da.from_array(truth[::2, ::2])]):
        theirs = viewer.add_labels(data)
        viewer.scene.camera.center, viewer.scene.camera.zoom = (50, 40), max(viewer.canvas.size) / 100
        drawn()
        widget.proofread.native.click()
        qtbot.waitUntil(lambda: widget.write_back.visible)
        corner = [span.start for span in widget.result.request.box]
        assert widget.result.graph.shape[1] < 96
        widget.result.apply("add", [np.subtract(C, corner)])
        widget.result.apply("drop", [np.subtract(A, corner)])
        widget.write_back.native.click()
        qtbot.waitUntil(lambda theirs=theirs: theirs.visible)
        now = np.asarray(theirs.data[0] if theirs.multiscale else zarr.open_array(tmp_path / "labels.zarr"))
        assert now[C] == 19
        assert_array_equal(now * (now != 19), truth * (truth != 1))
        assert bool(unsaved_work()) == theirs.multiscale
    assert_array_equal(theirs.data[1], now[::2, ::2])


def test_a_division_in_a_part_of_a_movie_is_written_back_beside_the_others(viewer, widget, qtbot, drawn, draw_nuclei):
    mothers, daughters = [(32, 32), (32, 160)], [(32, 22), (32, 42), (32, 150), (32, 170)]
    frames = [draw_nuclei((64, 192), mothers, 11)] * 2 + [draw_nuclei((64, 192), daughters, 8)] * 2
    image, truth = map(np.array, zip(*frames, strict=True))
    truth[2:] += 2 * (truth[2:] > 0)
    assert gs.tracks(truth, axes="TYX")[1] == {3: [1], 4: [1], 5: [2], 6: [2]}
    viewer.add_image(image, axis_labels=tuple("tyx"))
    theirs = viewer.add_labels(truth.copy())
    widget.model.value, widget.only_view.value = "nuclei", True
    viewer.scene.camera.center, viewer.scene.camera.zoom = (32, 32), max(viewer.canvas.size) / 80

    def correct(kind, strokes):
        drawn()
        widget.proofread.native.click()
        qtbot.waitUntil(lambda: widget.write_back.visible)
        corner = [span.start for span in widget.result.request.box]
        assert widget.result.apply(kind, list(np.subtract(strokes, corner))).applied
        theirs.name = kind
        assert f"labels=viewer.layers['{kind}']" in widget.result.call()
        viewer.dims.set_current_step(0, 2 if kind == "drop" else 3)  # The hidden layer is left with no slice.
        widget.write_back.native.click()
        qtbot.waitUntil(lambda: widget.run.enabled)
        assert "Written back" in widget.status.value

    correct("drop", [(2, 32, 22)])
    assert_array_equal(theirs.data, truth * (truth != 3))
    assert theirs.metadata.get("parents") is None
    theirs.undo()
    correct("divide", [(1, 32, 32), (2, 32, 22), (2, 32, 42)])
    assert theirs.metadata["parents"] == {3: [1], 4: [1], 5: [2], 6: [2]}


def test_a_calibrated_result_in_the_other_panels_and_files(viewer, widget, run, settle, qtbot, picture, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", picture[0], imagej=True, resolution=(2, 2), metadata={"unit": "um"})
    (image,) = viewer.open(tmp_path / "a.tif", plugin="napari-gnnseg")
    widget.model.value = "nuclei"
    layer = run()
    assert widget.result.request.command_options(0.5)["spacing"] is None  # Other files may have other pixels.
    widget.result.save(tmp_path / "work.gnnseg")
    assert read_work(tmp_path / "work.gnnseg").layer_options()["units"] == ["micrometer"] * 2

    measure = viewer.window.add_plugin_dock_widget("napari-gnnseg", "Measure")[1]
    measure.run.native.click()
    qtbot.waitUntil(lambda: "Measured 3" in measure.status.value)
    layer.refresh()
    assert "Measured 3" in measure.status.value
    widget.result.apply("drop", [A])
    assert "The labels have changed" in measure.status.value

    folder_is_done = threading.Event()
    widget._launch("Segmenting a folder…", [], lambda _: folder_is_done.wait(30), str)
    widget.detail.value = 0.6
    settle()
    folder_is_done.set()
    assert widget.result.session.detail == 0.6

    image.scale = (3, 3)
    assert widget._form.request().command_options(0.5)["spacing"] == [3, 3]
