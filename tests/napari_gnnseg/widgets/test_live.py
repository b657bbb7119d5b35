"""The slider, strokes, previews and extras, in a real napari window."""

import gc
import shlex
import threading
import weakref

import numpy as np
import pytest
import tifffile
from magicgui.widgets import Container, Label, ProgressBar
from numpy.testing import assert_allclose, assert_array_equal
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QFileDialog

import napari_gnnseg as gs
from napari_gnnseg.cli import main
from napari_gnnseg.plugin import samples

CENTRES = [(30, 25), (30, 70), (70, 48)]


@pytest.fixture
def widget(viewer):
    return viewer.window.add_plugin_dock_widget("napari-gnnseg", "Segment")[1]


def undo(press):
    press(Qt.Key.Key_Z, Qt.KeyboardModifier.ControlModifier)


def test_the_slider_cuts_again_and_the_recorded_call_follows(viewer, widget, run, settle, console, photo):
    viewer.add_image(photo)
    layer = run()
    assert_array_equal(console(layer.metadata["gnnseg_call"]), first := layer.data.copy())
    for detail in np.linspace(0.5, 0.7, 9):
        widget.detail.value = detail
    settle()
    wanted = gs.segment(photo, detail=0.7)
    assert len(viewer.layers) == 2
    assert len(np.unique([layer.data.ravel(), wanted.ravel()], axis=1).T) == wanted.max() > first.max()
    assert (layer.data == first).mean() > 0.4
    widget.copy_call.native.click()
    assert_array_equal(console(QApplication.clipboard().text()), layer.data)


def test_a_drag_with_the_mouse_joins_and_ctrl_z_undoes_it(widget, nuclei, draw, press):
    before = nuclei.data.copy()
    widget.join.native.click()
    draw(CENTRES[0], (30, 48), CENTRES[1])
    assert nuclei.data[CENTRES[0]] == nuclei.data[CENTRES[1]] != nuclei.data[CENTRES[2]] == before[CENTRES[2]]
    undo(press)
    assert_array_equal(nuclei.data, before)


def test_a_split_survives_the_slider_and_undoes_in_one_step(widget, nuclei, draw, press, settle, console):
    before = nuclei.data.copy()
    widget.split.native.click()
    draw((66, 41), (74, 41))
    assert "other side" in widget.hint.value
    draw((66, 55), (74, 55))
    widget.detail.value = 0.1
    settle()
    assert 0 < nuclei.data[70, 41] != nuclei.data[70, 55] > 0
    assert_array_equal(console(nuclei.metadata["gnnseg_call"]), nuclei.data)
    undo(press)
    assert_array_equal(nuclei.data, before)
    assert widget.result.session.corrections == ()


def test_a_stroke_on_nothing_is_refused_and_one_that_takes_back_another_says_so(widget, nuclei, draw, press):
    widget.join.native.click()
    draw((90, 3), (90, 9))
    assert "no object" in widget.hint.value
    draw(*CENTRES[:2])
    joined = nuclei.data.copy()
    widget.split.native.click()
    draw((25, 28), (35, 28))
    draw((25, 66), (35, 66))
    assert "takes back correction 1 (join)" in widget.hint.value
    undo(press)
    assert_array_equal(nuclei.data, joined)


def test_painting_is_kept_and_its_undo_brings_nothing_stale(viewer, widget, nuclei, draw, press, settle):
    first = nuclei.data.copy()
    nuclei.brush_size = 3
    nuclei.data[:3, :3] = 50
    nuclei.paint((30, 70), 9)
    nuclei.paint((30, 25), 9)
    widget.join.native.click()
    draw((34, 25), (34, 70))
    assert (nuclei.data[0, 0], nuclei.data[30, 25], nuclei.data[30, 70]) == (50, 9, 9)
    assert nuclei.data[34, 25] == nuclei.data[34, 70]
    nuclei.undo()
    nuclei.undo()
    assert (nuclei.data[30, 25], nuclei.data[30, 70]) == (first[30, 25], 9)
    undo(press)
    assert_array_equal(nuclei.data[3:], first[3:])
    assert nuclei.data[0, 0] == 50


def test_two_strokes_in_different_frames_join_tracks(viewer, widget, run, draw, draw_nuclei):
    frames = [draw_nuclei((48, 160), [(24, 20 if t < 2 else 140)], 8, seed=t)[0] for t in range(4)]
    viewer.add_image(np.stack(frames), axis_labels=("t", "y", "x"))
    layer = run()
    assert layer.data.max() == 2
    widget.join.native.click()
    draw((0, 24, 20))
    assert "other object" in widget.hint.value
    draw((3, 24, 140))
    assert len(np.unique(layer.data)) == 2


def test_a_key_goes_to_the_least_certain_boundary(viewer, widget, run, press, qtbot, photo):
    viewer.add_image(photo, scale=(3, 3))
    layer = run()
    for point in gs.build_graph(photo).doubts()[:2]:
        press(Qt.Key.Key_U)
        qtbot.waitUntil(lambda point=point: np.allclose(viewer.scene.camera.center[1:], 3 * point))
    assert viewer.layers.selection.active is layer


def test_a_preview_covers_the_view_only_and_run_replaces_it(viewer, widget, run, qtbot, drawn, console, draw_nuclei):
    stack = np.stack([draw_nuclei((200, 200), [(100, 100), (20, 20)], 8, seed=t)[0] for t in range(3)])
    image = viewer.add_image(stack, axis_labels=("t", "y", "x"), scale=(1, 2, 2))
    viewer.scene.camera.center, viewer.scene.camera.zoom = (0, 200, 200), 5
    drawn()
    widget.preview.native.click()
    qtbot.waitUntil(lambda: widget.run.enabled)
    preview = viewer.layers[-1]
    assert (len(preview.data), preview.data.max()) == (1, 1)
    assert_allclose(
        preview.data_to_world(np.argwhere(preview.data).mean(0)), image.data_to_world((1, 100, 100)), atol=2
    )
    assert_array_equal(console(preview.metadata["gnnseg_call"]), preview.data)
    assert [image, run()] == list(viewer.layers)


def test_frames_appear_during_the_run_and_go_on_cancel(viewer, widget, qtbot, monkeypatch):
    from napari_gnnseg import plan

    release, seen, convert = threading.Event(), [], plan.normalise

    def slowly(*arguments, **options):
        seen.append(release.wait(0.3 if len(seen) < 3 else 60))
        return convert(*arguments, **options)

    monkeypatch.setattr(plan, "normalise", slowly)
    viewer.open_sample("napari-gnnseg", "time_lapse")
    widget.run.native.click()
    qtbot.waitUntil(lambda: len(viewer.layers) == 2)
    assert viewer.layers[1].data[0].any()
    assert not viewer.layers[1].data[-1].any()
    widget.cancel.native.click()
    release.set()
    qtbot.waitUntil(lambda: len(viewer.layers) == 1)


def test_one_run_gives_tracks_a_table_and_the_graph(viewer, widget, run, qtbot, console):
    viewer.open_sample("napari-gnnseg", "time_lapse")
    for box in widget.also.values():
        box.value = True
    run()
    qtbot.waitUntil(lambda: len(viewer.layers) == 4)
    _, labels, tracks, affinities = viewer.layers
    assert "no edges" in widget.hint.value
    assert (len(tracks.graph), labels.data.max()) == (6, 22)
    assert_array_equal(console(affinities.metadata["gnnseg_call"]), affinities.data)
    table = viewer.window.dock_widgets[f"{labels.name} table"]
    table.view.clicked.emit(table.rows.index(200, 0))
    at = np.round([viewer.dims.point[0], *viewer.scene.camera.center[1:]]).astype(int)
    assert labels.data[*at] == labels.selected_label == table.rows.table["label"].iloc[200]
    labels.selected_label = 1
    assert table.rows.table[["label", "t"]].iloc[table.view.currentIndex().row()].tolist() == [1, at[0]]


def test_the_graphs_edges_lie_on_the_image(viewer, widget, run, qtbot, photo):
    image = viewer.add_image(photo, scale=(2, 3), translate=(40, 9))
    widget.also["Graph edges"].value = True
    run()
    qtbot.waitUntil(lambda: len(viewer.layers) == 3)
    assert_allclose(viewer.layers[-1].extent.world, image.extent.world, atol=15)


def test_the_copied_command_segments_the_folder_alike(viewer, widget, run, tmp_path, draw_nuclei):
    (folder := tmp_path / "it's [1] $x").mkdir()
    for name in "ab":
        tifffile.imwrite(folder / f"{name}.tif", draw_nuclei((96, 96), CENTRES, 12, seed=ord(name))[0])
    viewer.open(folder / "b.tif")
    layer = run()
    widget.copy_command.native.click()
    assert main(shlex.split(QApplication.clipboard().text())[1:]) == 0
    assert_array_equal(tifffile.imread(folder / "labels" / "b.tif"), layer.data)
    assert (folder / "labels" / "a.tif").exists()


def test_teaching_from_corrections_gives_a_model_to_use_and_to_save(
    viewer, widget, nuclei, draw, run, qtbot, tmp_path, monkeypatch
):
    teach = viewer.window.add_plugin_dock_widget("napari-gnnseg", "Teach")[1]
    teach.steps.value = 6
    for corrected in (False, True):
        teach.run.native.click()
        qtbot.waitUntil(lambda: teach.run.enabled)
        assert ("no corrections" in teach.status.value) != corrected
        if not corrected:
            widget.join.native.click()
            draw(*CENTRES[:2])
    assert len(teach.curve.values) > 1
    assert widget.model.current_choice.startswith("taught on")
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "mine"), ""))
    teach.save.native.click()
    layer = run()
    assert layer.metadata["gnnseg"]["model"] == str(tmp_path / "mine")
    assert_array_equal(layer.data, gs.segment(viewer.layers[0], model=tmp_path / "mine"))


def test_slow_adds_wait_for_each_other_miss_no_correction_and_can_be_cancelled(widget, nuclei, settle):
    result = widget.result
    result.apply("keep", [CENTRES[2]])
    result.slow_adds.add([CENTRES[0]])
    widget.cancel.native.click()
    settle()
    assert result.session.count == 1
    for centre in CENTRES[:2]:
        result.slow_adds.add([centre])
    result.apply("drop", [CENTRES[2]])
    settle()
    assert [one.kind for one in result.session.corrections] == ["keep", "drop", "add", "add"]
    assert [bool(nuclei.data[centre]) for centre in CENTRES] == [True, True, False]
    assert_array_equal(nuclei.data, result.session.labels)
    assert widget.hint.value == "Added."


def test_a_slow_add_is_undone_first_and_outlasts_a_failed_one_and_a_run(widget, nuclei, settle):
    result = widget.result
    result.apply("keep", [CENTRES[2]])
    result.slow_adds.add([CENTRES[0]])
    result.undo()
    settle()
    assert [one.kind for one in result.session.corrections] == ["keep"]
    result.slow_adds.add([(-5, -5)])
    result.slow_adds.add([CENTRES[0]])
    widget.run.native.click()
    settle()
    assert [one.kind for one in result.session.corrections] == ["keep", "add"]


def test_a_download_is_announced_and_the_device_named(widget, qtbot, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert "download" not in widget.about.value
    widget.model.value = "video"
    assert "downloads 245 MB" in widget.about.value
    qtbot.waitUntil(lambda: "if there is one" not in widget.about.value)


def test_removing_a_result_or_closing_the_viewer_in_mid_cut_is_harmless(viewer, widget, nuclei, run, qtbot):
    widget.detail.value = 0.9
    viewer.layers.remove(nuclei)
    widget.detail.value = 0.5
    assert run().data.max() == 3
    widget.run.native.click()
    viewer.close()
    qtbot.waitUntil(lambda: all(thread.name != "gnnseg" for thread in threading.enumerate()))


@pytest.mark.parametrize("name", ["Segment", "Refine masks", "Teach"])
def test_every_option_has_a_tooltip_and_gs_is_in_the_console(viewer, name):
    def fields(widget):
        return [x for part in widget for x in fields(part)] if isinstance(widget, Container) else [widget]

    found = fields(viewer.window.add_plugin_dock_widget("napari-gnnseg", name)[1])
    assert [x for x in found if not x.tooltip and not isinstance(x, Label | ProgressBar)] == []
    assert any("gs" in names for names in viewer.window._qt_viewer.console_backlog)


def test_the_3d_sample_has_its_forty_nuclei():
    ((image, looks, _),) = samples.nuclei_3d()
    assert gs.segment(image, axes="ZYX", spacing=looks["scale"]).max() == 40


def test_a_files_split_channels_are_all_used_and_the_command_agrees(
    viewer, widget, run, tmp_path, console, draw_nuclei
):
    frame = [draw_nuclei((96, 96), centres, 12)[0] for centres in (CENTRES[:1], CENTRES[1:])]
    tifffile.imwrite(tmp_path / "a.tif", np.array([frame] * 3, np.float32), imagej=True, metadata={"axes": "TCYX"})
    first, second = viewer.open(tmp_path / "a.tif", plugin="napari-gnnseg")
    layer = run()
    assert layer.data.max() == 3
    widget.copy_command.native.click()
    assert main(shlex.split(QApplication.clipboard().text())[1:]) == 0
    assert_array_equal(tifffile.imread(tmp_path / "labels" / "a.tif"), layer.data)
    first.name, second.name = "red", "green"
    assert_array_equal(console(layer.metadata["gnnseg_call"]), layer.data)


def test_clearing_the_layers_between_runs_leaves_the_canvas_drawing_and_frees_them(
    viewer, run, qtbot, drawn, draw_nuclei
):
    gc.unfreeze()  # The fixtures froze it.
    arrays = []
    for _ in range(3):
        viewer.layers.clear()
        viewer.add_image(draw_nuclei((96, 96), CENTRES, 12)[0])
        for _ in range(2):
            drawn()
            arrays.append(weakref.ref(run().data))
    assert np.ptp(viewer.screenshot(flash=False)[..., :3], axis=2).max() > 30

    def only_the_last_is_left():
        gc.collect()
        assert gc.get_freeze_count() == 0
        assert [array() is None for array in arrays] == [True] * 5 + [False]

    # A replaced layer's controls and a timer hold it until Qt deletes them, a few turns of the event loop later.
    qtbot.waitUntil(only_the_last_is_left, timeout=20_000)
