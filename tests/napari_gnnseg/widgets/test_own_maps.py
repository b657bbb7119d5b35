"""Another network's boundaries and affinities in the Segment widget."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from skimage.segmentation import find_boundaries

import napari_gnnseg as gs

OFFSETS = [[-1, 0], [0, -1], [-4, 0], [0, -4]]
TRUTH = np.repeat([[1, 2]], 30, axis=1).repeat(40, axis=0)


@pytest.fixture
def widget(viewer):
    return viewer.window.add_plugin_dock_widget("napari-gnnseg", "Segment")[1]


@pytest.fixture
def affinities():
    """The short-range maps miss most of the boundary."""
    maps = np.stack([np.roll(TRUTH, np.negative(offset), (0, 1)) == TRUTH for offset in OFFSETS]).astype(np.float32)
    maps[:2, 5:] = 1
    return maps


def test_typed_offsets_are_checked_close_a_hole_and_are_recorded(
    viewer, widget, run, qtbot, settle, drawn, console, affinities
):
    image = viewer.add_image(np.zeros(TRUTH.shape), name="raw")
    widget.affinities.value = viewer.add_image(affinities[:2], name="near")
    widget.image.value = image
    assert run().data.max() == 1
    maps = viewer.add_image(affinities, name="maps")
    widget.image.value, widget.affinities.value = image, maps
    for text, cause in {
        "": "4 maps for 2 axes",
        "-1 0, 0 -1": "is not a list such as",
        '[["a", 0]]': "whole numbers",
        "[[-1,0],[0,-1]]": "lists 2, but affinities has 4",
        "[[-1,0],[0,-2],[-4,0],[0,-4]]": "no step of one pixel along X",
    }.items():
        widget.offsets.value = text
        assert (widget.run.enabled, widget.preview.enabled, cause in widget.reading.value) == (False, False, True)
    widget.offsets.native.clear()
    qtbot.keyClicks(widget.offsets.native, "[(-1,0), (0,-1), (-4,0), (0,-4)]")
    viewer.layers.selection.active = maps
    layer = run()
    assert_array_equal(layer.data, TRUTH)
    assert (layer.name, widget.status.value[:21]) == ("raw objects", "2 objects by your map")
    assert_array_equal(gs.segment(image, **layer.metadata["gnnseg"]), TRUTH)
    maps.name = "it's"
    assert f"""affinities=viewer.layers["it's"].data, offsets={OFFSETS}""" in layer.metadata["gnnseg_call"]
    assert_array_equal(console(layer.metadata["gnnseg_call"]), TRUTH)
    widget.detail.value = 0.55
    settle()
    assert_array_equal(console(layer.metadata["gnnseg_call"]), TRUTH)
    widget.copy_command.native.click()
    assert "a map belongs to one image" in widget.status.value and not widget.run_folder.enabled

    viewer.scene.camera.zoom *= 2
    drawn()
    widget.preview.native.click()
    qtbot.waitUntil(lambda: widget.run.enabled)
    part = widget.result.layer
    assert part.data.size < TRUTH.size
    assert_array_equal(part.data, TRUTH[widget.result.request.box])
    assert_array_equal(console(part.metadata["gnnseg_call"]), part.data)


def test_affinities_that_open_as_one_layer_each_are_used_together(viewer, widget, qtbot, console, affinities, tmp_path):
    tifffile.imwrite(tmp_path / "maps.tif", affinities, imagej=True, metadata={"axes": "CYX"})
    layers = viewer.open(tmp_path / "maps.tif", plugin="napari-gnnseg")
    viewer.add_image(np.zeros(TRUTH.shape))
    widget.affinities.value, widget.offsets.value, widget.out.value = layers[2], str(OFFSETS), tmp_path / "a.zarr"
    widget.run.native.click()
    qtbot.waitUntil(lambda: not widget.cancel.visible)
    assert "Written" in widget.status.value
    assert_array_equal(viewer.layers[-1].data, TRUTH)
    assert_array_equal(viewer.layers[-1].metadata["gnnseg"]["affinities"], affinities)
    assert_array_equal(console(viewer.layers[-1].metadata["gnnseg_call"].replace("a.zarr", "b.zarr")), TRUTH)


def test_boundaries_stay_with_their_image_and_take_only_a_picked_model(viewer, widget, run, qtbot, draw_nuclei):
    pixels, truth = draw_nuclei((64, 64), [(20, 20), (44, 44)], 10)
    walls = viewer.add_image(find_boundaries(truth).astype(float), name="walls")
    image = viewer.add_image(pixels)
    qtbot.waitUntil(lambda: widget.model.value == "nuclei")
    widget.affinities.value = walls
    assert "needs affinities of (maps, 64, 64)" in widget.reading.value
    widget.boundaries.value = walls
    assert (widget.affinities.value, widget.offsets.enabled, widget.model.value) == (None, False, "automatic")
    assert_array_equal(labels := run().data, gs.segment(pixels, boundaries=walls))
    assert np.unique(labels).tolist() == [1, 2, 3]
    widget.model.value = "nuclei"
    assert "only marks the background" in widget.about.value
    assert np.unique(run().data).tolist() == [0, 1, 2]

    viewer.add_image(pixels[::-1])
    assert widget.boundaries.value is None
    widget.image.value, walls.name = image, "renamed"
    assert (widget.boundaries.value, widget.boundaries.current_choice) == (walls, "renamed")
    viewer.layers.remove(walls)
    assert widget.boundaries.value is None and "Cuts" not in widget.about.value
