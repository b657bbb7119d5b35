"""The correction tools, with the real mouse and keys."""

import numpy as np
import pytest
from napari.utils.action_manager import action_manager
from napari.utils.key_bindings import coerce_keybinding
from napari.utils.shortcuts import default_shortcuts
from numpy.testing import assert_array_equal
from qtpy.QtCore import Qt

import napari_gnnseg as gs
from napari_gnnseg.widgets.segment.doubts import ADVICE
from napari_gnnseg.widgets.segment.gestures import TOOLS

A, B, C = (30, 25), (30, 70), (70, 48)
Key, CONTROL = Qt.Key, Qt.KeyboardModifier.ControlModifier


@pytest.fixture
def widget(viewer):
    return viewer.window.add_plugin_dock_widget("napari-gnnseg", "Segment")[1]


@pytest.fixture
def proofread(viewer, widget, qtbot):
    def proofread(image, labels, **options):
        viewer.add_image(image, **options)
        viewer.add_labels(labels, **options)
        widget.model.value = "nuclei"
        widget.proofread.native.click()
        qtbot.waitUntil(lambda: widget.run.enabled)
        return widget.result.layer

    return proofread


def test_each_tool_has_a_free_key_acts_in_one_stroke_and_shares_the_brushes_history(
    viewer, widget, nuclei, draw, press, qtbot
):
    own = [name for name, one in action_manager._actions.items() if isinstance(nuclei, one.keymapprovider or ())]
    own += [name for name, one in action_manager._actions.items() if isinstance(viewer, one.keymapprovider or ())]
    taken = {coerce_keybinding(key) for name in own for key in default_shortcuts.get(name, ())}
    assert coerce_keybinding("P") in taken
    assert taken.isdisjoint(coerce_keybinding(key) for key in ["U", *(tool.key for tool in TOOLS.values())])
    assert (nuclei.contour, widget.divide.native.isHidden()) == (1, True)
    data, states = nuclei.data, [nuclei.data.copy()]

    def act(key, *points, count):
        if key is not None:
            press(key)
        draw(*points)
        assert widget.status.value.startswith(f"{count} object"), widget.hint.value
        states.append(data.copy())

    act(Key.Key_D, A, count=2)
    assert (widget.drop.native.isChecked(), nuclei.cursor, viewer.scene.camera.mouse_pan) == (True, "cross", False)
    act(Key.Key_A, A, count=3)
    assert (widget.drop.native.isChecked(), widget.add.native.isChecked()) == (False, True)
    found, true = data == data[A], states[0] == states[0][A]
    assert (found & true).sum() / (found | true).sum() > 0.8
    act(None, (60, 38), (60, 58), (80, 58), (80, 38), (61, 38), count=3)
    assert_array_equal(np.ptp(np.argwhere(data == data[C]), axis=0), [20, 20])
    act(Key.Key_S, (12, 70), (48, 70), count=4)
    assert 0 < data[30, 64] != data[30, 76] > 0
    nuclei.selected_label, nuclei.brush_size = 40, 5
    act(Key.Key_P, (85, 85), count=5)
    assert not widget.split.native.isChecked()
    act(Key.Key_K, (85, 85), count=1)
    act(None, C, count=2)
    for state in states[-2::-1]:
        press(Key.Key_Z, CONTROL)
        assert_array_equal(data, state)
    for state in states[1:3]:
        press(Key.Key_Z, CONTROL | Qt.KeyboardModifier.ShiftModifier)
        assert_array_equal(data, state)

    canvas = viewer.window._qt_viewer.canvas.native
    qtbot.keyPress(canvas, Key.Key_Space)
    assert viewer.scene.camera.mouse_pan
    draw(B)
    qtbot.keyRelease(canvas, Key.Key_Space)
    assert not viewer.scene.camera.mouse_pan
    press(Key.Key_Escape)
    draw(B)
    assert (widget.keep.native.isChecked(), viewer.scene.camera.mouse_pan) == (False, True)
    assert_array_equal(data, states[2])


def test_two_splits_part_a_clump_of_three_and_a_join_into_the_background_extends(widget, proofread, draw, draw_nuclei):
    first, second, third, missed = (30, 20), (30, 42), (30, 64), (52, 64)
    image, truth = draw_nuclei((80, 90), [first, second, third, missed], 12)
    layer = proofread(image, np.where(truth == 4, 0, 7 * (truth > 0)))
    widget.split.native.click()
    for point in (first, second, second, third):
        draw(point)
    assert len({0, layer.data[first], layer.data[second], layer.data[third]}) == 4
    widget.join.native.click()
    draw(third, missed)
    assert (layer.data[truth == 4] == layer.data[third]).mean() > 0.8


@pytest.mark.filterwarnings("error:Contours")
def test_a_volume_is_corrected_in_a_plane_and_by_clicks_in_the_3d_view(viewer, widget, proofread, draw, draw_nuclei):
    left, right = (8, 20, 14), (8, 20, 44)
    image, truth = draw_nuclei((16, 40, 60), [left, right], 7)
    layer = proofread(image, truth * (truth == 1), axis_labels=tuple("zyx"))
    widget.add.native.click()
    draw(right)
    added = layer.data == layer.data[right]
    assert (added & (truth == 2)).sum() / (added | (truth == 2)).sum() > 0.5
    widget.drop.native.click()
    viewer.dims.ndisplay = 3
    assert viewer.scene.camera.mouse_pan
    draw(left)
    assert_array_equal(layer.data > 0, added)


def test_divisions_are_made_and_removed_and_the_tree_and_the_doubts_follow(
    viewer, widget, proofread, draw, press, qtbot, draw_nuclei
):
    frames = [draw_nuclei((48, 80), [(24, 40)] if t < 2 else [(24, 30), (24, 50)], 9, seed=t) for t in range(4)]
    image, truth = (np.stack(part) for part in zip(*frames, strict=True))
    truth[2:] += truth[2:] > 0
    layer = proofread(image, truth, axis_labels=tuple("tyx"), metadata={"parents": {}})
    widget.lineage.native.click()
    tree = viewer.window.dock_widgets["Lineage tree (napari-gnnseg)"]
    qtbot.waitUntil(lambda: "3 tracks, 0 divisions" in tree.status.value)
    press(Key.Key_U)
    qtbot.waitUntil(lambda: ADVICE["link"] in widget.hint.value)
    assert (viewer.dims.point[0], layer.selected_label in (2, 3)) == (2, True)
    press(Key.Key_Y)
    draw((2, 24, 30), (2, 24, 50))
    assert layer.metadata["parents"] == {2: [1], 3: [1]}
    qtbot.waitUntil(lambda: "1 divisions" in tree.status.value)
    widget.undo.native.click()
    assert layer.metadata["parents"] == {}
    for point in ((1, 24, 40), (2, 24, 30), (2, 24, 50)):
        draw(point)
    assert gs.tracks(layer)[1] == {2: [1], 3: [1]}
    press(Key.Key_S)
    draw((1, 24, 40))
    draw((2, 24, 30))
    assert layer.data[2, 24, 30] not in gs.tracks(layer)[1]
    assert layer.data[2, 24, 30] != layer.data[1, 24, 40]


def test_a_run_replaces_only_an_uncorrected_result_and_one_table_and_count_follow(
    viewer, widget, run, qtbot, draw_nuclei
):
    def tables():
        return [one for name, one in viewer.window.dock_widgets.items() if name.endswith("table")]

    image = viewer.add_image(draw_nuclei((96, 96), [A, B, C], 12)[0], name="a", scale=(2, 2), units=("um", "um"))
    widget.also["Table"].value, widget.model.value = True, "nuclei"
    for _ in range(3):
        corrected = run()
    assert [layer.name for layer in viewer.layers] == ["a", "a objects"]
    corrected.paint((85, 85), 8)
    assert widget.status.value.startswith("4 objects")
    for _ in range(2):
        newest = run()
    assert list(viewer.layers) == [image, corrected, newest]
    qtbot.waitUntil(lambda: [one.title.value for one in tables()] == [f"{newest.name}: 3 objects"])
    headers = [tables()[0].rows.headerData(column, Qt.Orientation.Horizontal) for column in range(4)]
    assert headers == ["label", "y (µm)", "x (µm)", "area (µm²)"]
    other = viewer.add_image(np.eye(50))
    assert (widget.image.value, widget.status.value, tables()) == (other, "", [])
    viewer.layers.selection.active = corrected
    assert (widget.image.value, widget.status.value[:9]) == (image, "4 objects")
