"""The user's own painting, together with the slider, strokes and the table."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

A, B, C = (30, 25), (30, 70), (70, 48)


@pytest.fixture
def widget(viewer):
    return viewer.window.add_plugin_dock_widget("napari-gnnseg", "Segment")[1]


@pytest.fixture
def slide(widget, settle):
    def slide(detail):
        widget.detail.value = detail
        settle()

    return slide


@pytest.fixture
def scene(viewer, run, photo):
    viewer.add_image(photo)
    return run()


def test_all_under_the_brush_keeps_an_objects_own_id(scene, slide):
    scene.brush_size, name = 50, scene.data[60, 60]
    scene.paint((60, 60), name)
    y, x = np.indices(scene.data.shape)
    for detail in (0.9, 0.1, 0.7):
        slide(detail)
        assert (scene.data[np.hypot(y - 60, x - 60) < 24] == name).all()


def test_a_painted_id_neither_spreads_nor_outlives_its_undo(scene, slide):
    scene.brush_size, name = 30, int(scene.data.max()) + 1
    scene.paint((60, 60), name)
    painted = scene.data == name
    for detail in (0.6, 0.9, 0.8):
        slide(detail)
        assert_array_equal(scene.data == name, painted)
    scene.undo()
    assert not (scene.data == name).any()
    scene.redo()
    slide(0.3)
    assert_array_equal(scene.data == name, painted)


def test_an_extension_goes_with_its_object_through_a_join_and_its_undo(widget, nuclei, draw, settle):
    nuclei.brush_size = 8
    for at in (A, B):
        nuclei.paint((at[0] - 13, at[1]), nuclei.data[at])
    before = nuclei.data.copy()
    widget.join.native.click()
    draw((15, 25), (15, 70))
    assert len(np.unique(nuclei.data)) == 3
    assert_array_equal(nuclei.data > 0, before > 0)
    assert widget.status.value.startswith("2 objects")
    widget.undo.native.click()
    settle()
    assert_array_equal(nuclei.data, before)


def test_a_painted_object_can_be_split_and_joined(widget, nuclei, draw):
    nuclei.fill(A, 7)
    nuclei.paint((85, 85), 8)
    widget.split.native.click()
    draw((12, 25), (48, 25))
    assert 0 < nuclei.data[30, 18] != nuclei.data[30, 32] > 0
    widget.undo.native.click()
    widget.join.native.click()
    draw((85, 85), C)
    assert nuclei.data[85, 85] == nuclei.data[C] != nuclei.data[A] == 7
    draw(A, B)
    assert nuclei.data[A] == nuclei.data[B] != nuclei.data[C]
    assert len(np.unique(nuclei.data)) == 3


def test_a_stroke_on_one_object_is_no_part_of_the_next_whole_join(widget, nuclei, draw):
    widget.join.native.click()
    draw(C)
    draw(A, B)
    assert nuclei.data[A] == nuclei.data[B] != nuclei.data[C]


def test_the_table_follows_painting_reopens_and_goes_with_its_layer(viewer, widget, nuclei, qtbot):
    docks, name = viewer.window.dock_widgets, f"{nuclei.name} table"
    for _ in range(2):
        widget.also["Table"].value = True
        qtbot.waitUntil(lambda: name in docks)
        viewer.window.remove_dock_widget(docks[name])
        widget.also["Table"].value = False
    widget.also["Table"].value = True
    nuclei.paint((85, 85), 8)
    qtbot.waitUntil(lambda: name in docks and docks[name].rows.table["label"].tolist() == [1, 2, 3, 8])
    viewer.layers.remove(nuclei)
    assert name not in docks


def test_a_reopened_widget_takes_up_the_result(viewer, widget, scene, qtbot):
    viewer.window.remove_dock_widget(widget.native)
    again, count = viewer.window.add_plugin_dock_widget("napari-gnnseg", "Segment")[1], len(np.unique(scene.data))
    again.detail.value = 0.8
    qtbot.waitUntil(lambda: "0.80" in again.status.value)
    assert len(np.unique(scene.data)) > count


def test_undo_takes_back_painting_and_strokes_last_first(widget, nuclei, draw, settle):
    states = [nuclei.data.copy()]
    widget.join.native.click()
    for change in (lambda: nuclei.paint((85, 85), 8), lambda: draw(A, B), lambda: nuclei.paint((5, 5), 9)):
        change()
        states.append(nuclei.data.copy())
        assert (states[-1] != states[-2]).any()
    for state in states[-2::-1]:
        widget.undo.native.click()
        settle()
        assert_array_equal(nuclei.data, state)
