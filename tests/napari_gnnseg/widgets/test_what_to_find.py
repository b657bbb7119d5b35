"""The guess of what to find, and the choice of channels, in a real napari window."""

import shlex
import threading

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication

import napari_gnnseg as gs
from napari_gnnseg.cli import main
from napari_gnnseg.io.source import Source
from napari_gnnseg.widgets.model_choice import offer_model, own_models

CENTRES = [(30, 25), (30, 70), (70, 48)]


@pytest.fixture
def widget(viewer):
    return viewer.window.add_plugin_dock_widget("napari-gnnseg", "Segment")[1]


@pytest.fixture
def guessed(widget, qtbot):
    """Waits for the guess, and returns it."""

    def guessed():
        qtbot.waitUntil(lambda: "guess" in widget.about.value)
        return widget.model.value

    return guessed


@pytest.fixture
def stains(draw_nuclei):
    """Three channels, which show one, two and three nuclei."""
    return np.array([draw_nuclei((96, 96), CENTRES[:count], 12, seed=count)[0] for count in (1, 2, 3)], np.float32)


@pytest.fixture
def stains_file(stains, tmp_path):
    metadata = {"axes": "CYX", "Channel": {"Name": ["DAPI", "lamin B", "GFP"]}}
    tifffile.imwrite(tmp_path / "a.tif", stains, ome=True, photometric="minisblack", metadata=metadata)
    return tmp_path / "a.tif"


def captions(field):
    return [field.native.item(row).text() for row in range(field.native.count())]


def click(qtbot, field, caption):
    place = field.native.visualItemRect(field.native.item(captions(field).index(caption))).center()
    qtbot.mouseClick(field.native.viewport(), Qt.MouseButton.LeftButton, pos=place)


def test_the_field_names_what_to_find_and_offers_every_model(widget):
    texts = [widget.model.native.itemText(row) for row in range(1, 6)]
    assert texts == ["nuclei", "cells", "regions between membranes", "objects in a photograph", "moving objects"]
    assert {"photo-large", "paper"} < set(widget.model.choices)


def test_the_guess_follows_what_the_image_shows_and_not_its_colour(viewer, widget, guessed, photo, stains):
    viewer.add_image(photo.mean(2))
    assert guessed() == "photo"
    widget.image.value = viewer.add_image(stains[2, ..., None] * [0, 0, 1], rgb=True)
    assert widget.model.value == "automatic"
    assert guessed() == "nuclei"


def test_a_late_guess_leaves_the_pick_which_stays_with_its_image(viewer, widget, guessed, qtbot, monkeypatch, stains):
    threads, release = [], threading.Event()

    def slowly(*_):
        threads.append(threading.current_thread())
        release.wait(60)
        return "cells"

    monkeypatch.setattr("napari_gnnseg.plan.choose_model", slowly)
    first = viewer.add_image(stains[0])
    qtbot.waitUntil(lambda: bool(threads))
    assert threads[0] is not threading.main_thread()
    widget.model.value = "membranes"
    release.set()
    threads[0].join()
    qtbot.wait(50)
    assert widget.model.value == "membranes"
    widget.image.value = viewer.add_image(stains[1, 1:])
    assert guessed() == "cells"
    widget.image.value = first
    assert widget.model.value == "membranes"
    widget.model.value = "automatic"
    assert guessed() == "cells"


def test_a_model_of_the_users_own_stays_for_the_next_image(viewer, widget, qtbot, stains, tmp_path):
    viewer.add_image(stains[0])
    offer_model(tmp_path, "mine")
    try:
        viewer.layers.clear()
        viewer.add_image(stains[1])
        qtbot.wait(400)
        assert widget.model.current_choice == "mine"
    finally:
        del own_models["mine"]


def test_a_run_before_the_guess_equals_one_after_it(viewer, widget, run, guessed, stains):
    viewer.add_image(stains[2])
    assert widget.model.value == "automatic"
    early = run()
    assert early.metadata["gnnseg"]["model"] == guessed() == "nuclei"
    late = run()
    assert late.metadata["gnnseg_call"] == early.metadata["gnnseg_call"]
    assert_array_equal(late.data, early.data)
    assert_array_equal(late.data, gs.segment(stains[2]))


def test_a_preview_takes_the_model_of_the_whole_image(viewer, widget, qtbot, drawn, monkeypatch, photo):
    def by_size(source, _):
        return "membranes" if source.layout.space_shape == photo.shape[:2] else "nuclei"

    monkeypatch.setattr("napari_gnnseg.plan.choose_model", by_size)
    viewer.add_image(photo)
    viewer.scene.camera.zoom *= 3
    drawn()
    widget.axes.value = "XYC"  # This drops the guess, so the preview has to make it.
    assert widget.model.value == "automatic"
    widget.axes.value = "YXC"
    widget.preview.native.click()
    qtbot.waitUntil(lambda: len(viewer.layers) == 2)
    assert viewer.layers[1].data.size < photo[..., 0].size / 2
    assert viewer.layers[1].metadata["gnnseg"]["model"] == "membranes"


def test_the_colours_of_an_rgb_layer_can_be_unticked(viewer, widget, run, qtbot, console, stains):
    viewer.add_image(stains.transpose(1, 2, 0), rgb=True)
    assert captions(widget.channels) == ["red", "green", "blue"]
    for colour in captions(widget.channels):
        click(qtbot, widget.channels, colour)
    assert (widget.run.enabled, widget.reading.value) == (False, "Tick at least one channel.")
    click(qtbot, widget.channels, "green")
    layer = run()
    assert (layer.metadata["gnnseg"]["channels"], layer.data.max()) == ([1], 2)
    assert_array_equal(layer.data, gs.segment(stains[1]))
    assert_array_equal(console(layer.metadata["gnnseg_call"]), layer.data)


@pytest.mark.parametrize("plugin", ["napari", "napari-gnnseg"])
def test_a_files_channels_are_picked_by_name_and_the_command_agrees(
    viewer, widget, run, qtbot, console, stains_file, plugin
):
    viewer.open(stains_file, plugin=plugin)
    if plugin == "napari":
        widget.axes.value = "CYX"
    assert widget.channels.current_choice == captions(widget.channels) == ["DAPI", "lamin B", "GFP"]
    click(qtbot, widget.channels, "GFP")
    layer = run()
    assert layer.data.max() == 2
    assert_array_equal(layer.data, gs.segment(stains_file, channels=["DAPI", "lamin B"]))
    viewer.layers[0].name = "renamed"
    assert_array_equal(console(layer.metadata["gnnseg_call"]), layer.data)
    widget.copy_command.native.click()
    assert "--channels DAPI 'lamin B'" in (command := QApplication.clipboard().text())
    assert main(shlex.split(command)[1:]) == 0
    assert_array_equal(tifffile.imread(stains_file.parent / "labels" / "a.tif"), layer.data)


def test_a_file_that_is_opened_twice_counts_once(viewer, widget, stains_file):
    for _ in range(2):
        viewer.open(stains_file, plugin="napari-gnnseg")
    assert len(widget.channels.choices) == 6
    assert widget.channels.current_choice == ["DAPI [1]", "lamin B [1]", "GFP [1]"]
    viewer.layers.selection.active = viewer.layers[0]
    assert widget.channels.current_choice == ["DAPI", "lamin B", "GFP"]


def test_teach_starts_from_the_results_model_and_channels(viewer, widget, run, qtbot, monkeypatch, stains):
    calls = []

    def train(images, labels, **options):
        calls.append((Source(images[0], options["axes"], None).values(0), options))
        raise ValueError("That is all.")

    def teach_once():
        teach.run.native.click()
        qtbot.waitUntil(lambda: "That is all" in teach.status.value)
        return calls[-1]

    monkeypatch.setattr(gs, "train", train)
    viewer.add_image(stains.transpose(1, 2, 0), rgb=True)
    widget.model.value, widget.channels.value = "cells", widget.channels.choices[1:]
    run()
    teach = viewer.window.add_plugin_dock_widget("napari-gnnseg", "Teach")[1]
    teach.use.value = "only some are labelled"
    pixels, options = teach_once()
    assert options["base"] == "cells"
    assert_array_equal(pixels, stains[1:].transpose(1, 2, 0))
    teach.truth.value = viewer.add_labels(np.eye(96, dtype=int))
    assert teach_once()[1]["base"] is None
