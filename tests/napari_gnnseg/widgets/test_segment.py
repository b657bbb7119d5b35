"""The widget, in a real napari window."""

import threading

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import napari_gnnseg as gs
from napari_gnnseg.widgets.channel_choice import Channel


@pytest.fixture
def widget(viewer):
    return viewer.window.add_plugin_dock_widget("napari-gnnseg", "Segment")[1]


@pytest.mark.parametrize("place", ["Plugins", "Layers"])
def test_from_the_menus_to_objects_on_the_screen(viewer, qtbot, drawn, choose, place):
    choose(viewer.window.file_menu, "Open Sample", "GNN Segmentation", "Coffee")
    if place == "Plugins":
        choose(viewer.window.plugins_menu, "GNN Segmentation", "Segment")
    else:
        choose(viewer.window.layers_menu, "Segment", "Segment")
    (widget,) = viewer.window.dock_widgets.values()
    drawn()
    before = viewer.screenshot(flash=False)
    widget.run.native.click()
    qtbot.waitUntil(lambda: len(viewer.layers) == 2)
    image, labels = viewer.layers
    assert_array_equal(labels.data, gs.segment(image.data))
    assert f"{labels.data.max()} objects by photo" in widget.status.value
    assert 0.01 < (viewer.screenshot(flash=False) != before).any(2).mean() < 0.05  # Only the outlines are drawn.
    labels.contour = 0
    assert (viewer.screenshot(flash=False) != before).any(2).mean() > 0.15


def test_the_recorded_options_give_the_same_array(viewer, widget, run, photo):
    viewer.add_image(photo, scale=(2, 3))
    widget.method.value, widget.detail.value, widget.diameter.value = "pixels", 0.7, 300
    labels = run()
    assert labels.metadata["gnnseg"]["detail"] == 0.7
    assert_array_equal(labels.data, gs.segment(photo, **labels.metadata["gnnseg"]))


def test_run_says_why_it_is_off(viewer, widget, run):
    assert not widget.run.enabled
    assert "Open an image" in widget.reading.value
    viewer.add_image(np.random.default_rng(0).random((2, 40, 50)))
    assert not widget.run.enabled
    assert "depth, time or channel" in widget.reading.value
    widget.axes.value = "CYX"
    assert widget.reading.value == "2 channels, 40 high, 50 wide"
    assert run().data.shape == (40, 50)


@pytest.mark.parametrize("channels", ["rgb", "first"])
def test_the_result_lies_on_the_image(viewer, run, photo, channels):
    geometry = {
        "scale": (2, 3),
        "translate": (10, -4),
        "rotate": 30,
        "units": ("um", "um"),
        "axis_labels": ("y", "x"),
    }
    geometry["affine"] = np.array([[1, 0.2, 5], [0, 1, 6], [0, 0, 1]])
    if channels == "rgb":
        image = viewer.add_image(photo, shear=(0.1,), **geometry)
    else:
        geometry |= {
            "scale": (1, 2, 3),
            "translate": (0, 10, -4),
            "units": ("um",) * 3,
            "axis_labels": ("c", "y", "x"),
        }
        image = viewer.add_image(photo.transpose(2, 0, 1), rgb=False, **geometry)
    labels = run()
    assert labels.data.shape == photo.shape[:2]
    assert (labels.units, labels.axis_labels) == (image.units[-2:], ("y", "x"))
    for point in [(0, 0), (100, 7), (3, 150)]:
        assert_allclose(labels.data_to_world(point), image.data_to_world((0, *point)[-image.ndim :])[-2:], atol=1e-4)


def test_a_pyramid_at_its_finest_or_a_chosen_level(viewer, widget, run, photo):
    viewer.add_image([photo, photo[::2, ::2]], multiscale=True, scale=(3, 3))
    assert run().data.shape == (120, 180)
    widget.level.value = 1
    coarse = run()
    assert coarse.data.shape == (60, 90)
    assert_allclose([coarse.scale, coarse.translate], [[6, 6], [1.5, 1.5]])


def test_layers_as_channels(viewer, widget, run, photo):
    first, second = viewer.add_image(photo[..., :2], channel_axis=2, rgb=False)
    viewer.add_image(photo[1:, :, 0])
    viewer.add_image([photo[..., 0], photo[::2, ::2, 0]], multiscale=True)
    viewer.layers.selection.active = first
    both = Channel(first), Channel(second)
    assert (widget.channels.choices, widget.channels.value) == (both, [Channel(first)])
    widget.channels.value = both
    second.name = "renamed"
    assert_array_equal(run().data, gs.segment(photo[..., :2], axes="YXC"))
    assert widget.channels.current_choice == [first.name, "renamed"]
    widget.image.value = second
    assert widget.channels.value == [Channel(second)]
    widget.channels.value = both
    assert_array_equal(run().data, gs.segment(photo[..., :2], axes="YXC"))


def test_renaming_keeps_the_chosen_layer_and_its_axes(viewer, widget):
    viewer.add_image(np.eye(9), name="a")
    widget.image.value = chosen = viewer.add_image(np.ones((2, 9, 9)), name="b")
    widget.axes.value = "CYX"
    chosen.name = "c"
    assert (widget.image.value, widget.image.current_choice, widget.axes.value) == (chosen, "c", "CYX")


def test_new_data_is_read_anew(viewer, widget):
    viewer.add_image(np.eye(9)).data = np.ones((2, 9, 9))
    assert not widget.run.enabled
    assert "(2, 9, 9)" in widget.reading.value


def test_transparent_pixels_of_a_stack_get_zero(viewer, widget, run, photo):
    rgba = np.dstack([photo, np.tri(120, 180, dtype=np.uint8) * 255])
    viewer.add_image(rgba[None], rgb=True)
    widget.axes.value = "IYXC"
    assert_array_equal(run().data[0] > 0, rgba[..., 3] > 0)


@pytest.fixture
def stalled(viewer, widget, photo, qtbot):
    """A run that is stuck in reading its lazy image, until the event is set."""
    entered, release = threading.Event(), threading.Event()

    class Slow:
        shape, dtype, ndim, size = photo.shape, photo.dtype, photo.ndim, photo.size

        def __getitem__(self, index):
            return photo[index]

        def __array__(self, *_, **__):
            if threading.current_thread() is not threading.main_thread():
                entered.set()
                release.wait(60)
            return photo

    viewer.add_image(Slow(), rgb=True)
    widget.run.native.click()
    qtbot.waitUntil(entered.is_set)
    assert not widget.run.enabled

    def finish():
        release.set()
        qtbot.waitUntil(lambda: all(thread.name != "gnnseg" for thread in threading.enumerate()))
        qtbot.wait(20)

    yield finish
    finish()


def test_cancel_frees_the_widget_at_once_and_adds_nothing(viewer, widget, run, stalled):
    widget.cancel.native.click()
    assert widget.run.enabled
    stalled()
    assert len(viewer.layers) == 1
    assert run().data.max() > 1


def test_removing_the_image_cancels(viewer, widget, stalled):
    viewer.layers.pop()
    stalled()
    assert len(viewer.layers) == 0
    assert "removed" in widget.status.value


def test_closing_the_widget_cancels(viewer, widget, stalled, qtbot):
    viewer.window.remove_dock_widget(widget.native)
    stalled()
    assert len(viewer.layers) == 1


def test_a_closed_widget_leaves_new_images_alone(viewer, widget, photo):
    viewer.window.remove_dock_widget(widget.native)
    viewer.add_image(photo)
    assert widget.image.value is None


def test_an_error_is_shown_and_leaves_earlier_results(viewer, widget, run, photo, monkeypatch):
    viewer.add_image(da.from_array(photo))
    first = run()
    with monkeypatch.context() as patch:
        patch.setattr("napari_gnnseg.plan.normalise", lambda *_, **__: 1 / 0)
        assert run() is first
    assert widget.status.value == "Failed: division by zero"
    second = run()
    assert second is not first
    assert_array_equal(second.data, first.data)


def test_labels_stream_to_disk_and_are_shown_from_there(viewer, widget, qtbot, photo, tmp_path):
    huge = viewer.add_image(np.broadcast_to(np.uint8(0), (1400, 2200, 2500)), axis_labels=tuple("zyx"))
    assert (widget.run.enabled, widget.preview.enabled) == (False, True)
    assert "155 GB" in widget.reading.value
    assert "Stream to" in widget.reading.value
    viewer.layers.remove(huge)
    viewer.add_image(photo, scale=(2, 2), units=("nm", "nm"))
    widget.out.value = tmp_path / "labels.zarr"
    widget.run.native.click()
    qtbot.waitUntil(lambda: len(viewer.layers) == 2)
    assert not isinstance(viewer.layers[1].data, np.ndarray)
    assert_array_equal(viewer.layers[1].data, gs.segment(photo))
    (opened,) = viewer.open(tmp_path / "labels.zarr", plugin="napari-gnnseg")
    assert (tuple(opened.scale), opened.units) == ((2, 2), viewer.layers[0].units)
