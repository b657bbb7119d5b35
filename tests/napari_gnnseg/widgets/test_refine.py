"""The Refine widget, in a real napari window."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import napari_gnnseg as gs


@pytest.fixture
def widget(viewer, choose):
    choose(viewer.window.layers_menu, "Filter", "Refine masks")
    (widget,) = viewer.window.dock_widgets.values()
    return widget


def test_a_labels_layer_is_mended_with_its_movie_and_keeps_its_place(viewer, widget, run, moving_disc):
    assert not widget.run.enabled
    truth = moving_disc()
    masks = truth * np.uint8(7)
    masks[5, :32] = 0
    movie = viewer.add_image(truth * 100.0, scale=(1, 2, 2))
    layer = viewer.add_labels(masks, name="cells", scale=(1, 2, 2), translate=(0, 5, 9))
    assert (widget.masks.value, widget.image.value) == (layer, movie)
    assert widget.reading.value == "12 frames, 64 high, 96 wide"
    result = run()
    assert result.name == "cells refined"
    assert_array_equal(result.data, truth * 7)
    assert_array_equal(result.data, gs.refine(layer, image=movie, **result.metadata["gnnseg"]))
    assert_allclose(result.extent.world, layer.extent.world)
    assert_array_equal(result.get_color(7), layer.get_color(7))
    assert widget.masks.value is layer


def test_probabilities_come_back_as_an_image(viewer, widget, run, moving_disc):
    truth = moving_disc()
    probability = 0.1 + 0.8 * truth
    probability[4] = 0.1
    layer = viewer.add_image(probability)
    result = run()
    assert type(result) is type(layer)
    assert_allclose(result.data, 0.1 + 0.8 * truth)


def test_run_is_off_and_says_why(viewer, widget, moving_disc):
    viewer.add_labels(moving_disc())
    widget.image.value = viewer.add_image(np.zeros((12, 5, 5)))
    assert not widget.run.enabled
    assert "(12, 5, 5)" in widget.reading.value
    widget.image.value = None
    assert widget.run.enabled
    widget.axes.value = "ZYX"
    assert "must be T" in widget.reading.value


def test_before_and_after_and_the_change_in_each_frame(viewer, widget, run, moving_disc):
    masks = moving_disc()
    masks[5] = False
    layer, result = viewer.add_labels(masks), run()
    assert (layer.visible, result.visible) == (False, True)
    widget.view.value = widget.view.choices[0]
    assert (layer.visible, result.visible) == (True, False)
    assert np.argmax(widget.plot.values) == 5


def test_the_recorded_call_follows_renamed_layers(viewer, widget, run, console, moving_disc):
    truth = moving_disc()
    movie, masks = viewer.add_image(truth * 100.0), viewer.add_labels(truth * np.uint8(7))
    result = run()
    movie.name, masks.name = "film", "rough"
    call = result.metadata["gnnseg_call"]
    assert call.startswith("gs.refine(viewer.layers['rough'], image=viewer.layers['film'], axes=")
    assert_array_equal(console(call), result.data)
