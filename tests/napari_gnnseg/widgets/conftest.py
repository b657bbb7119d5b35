import gc
import os
import sys
from functools import partial

import napari
import numpy as np
import pytest
from qtpy.QtCore import QPoint, Qt
from qtpy.QtWidgets import QMenu

import napari_gnnseg as gs


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Keeps the copies of unsaved work out of the user's own cache folder."""
    monkeypatch.setenv("GNNSEG_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


@pytest.fixture
def qtbot(qtbot):
    """Waits long enough for a busy machine that has still to compile the loops. A passing test loses no time by it."""
    qtbot.waitUntil = partial(qtbot.waitUntil, timeout=180_000)
    return qtbot


@pytest.fixture(scope="module")
def quick_collector():
    """Hides the libraries from the garbage collector, which napari runs whenever a layer is removed."""
    import napari_gnnseg.plan  # noqa: F401

    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def viewer(request):
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        pytest.skip("needs a display")
    request.getfixturevalue("qtbot")
    request.getfixturevalue("quick_collector")
    viewer = napari.Viewer()
    yield viewer
    viewer.close()


@pytest.fixture
def run(viewer, widget, qtbot):
    def run():
        assert widget.run.enabled, widget.reading.value
        widget.run.native.click()
        qtbot.waitUntil(lambda: widget.run.enabled)
        qtbot.wait(10)
        # A slow run shows its first frames in a layer, which goes a moment after the result has come.
        qtbot.waitUntil(lambda: all(layer.metadata.get("gnnseg_tool") != "progress" for layer in viewer.layers))
        return viewer.layers[-1]

    return run


@pytest.fixture
def drawn(viewer, qtbot):
    """Waits until the window is laid out and its canvas is drawn. Only then do the layers know what is in view."""

    def drawn():
        canvas, sizes = viewer.window._qt_viewer.canvas.native, []
        while len(sizes) < 3 or len(set(sizes[-3:])) > 1:
            with qtbot.waitSignal(canvas.frameSwapped, timeout=60_000):
                canvas.update()
            qtbot.wait(10)
            sizes.append((canvas.width(), canvas.height()))

    return drawn


@pytest.fixture
def choose():
    def choose(menu, *path):
        for text in path:
            menu.aboutToShow.emit()
            (action,) = (one for one in menu.actions() if one.text().replace("&", "").startswith(text))
            menu = action.menu()
        assert not isinstance(menu, QMenu)
        action.trigger()

    return choose


@pytest.fixture
def console(viewer):
    """Evaluates a line as napari's console would."""
    return lambda line: eval(line, {"viewer": viewer, "gs": gs, "napari": napari, "np": np})


@pytest.fixture
def settle(widget, qtbot):
    def settle():
        for _ in range(2):
            qtbot.wait(30)
            qtbot.waitUntil(lambda: not widget.result.busy)

    return settle


@pytest.fixture
def nuclei(viewer, run, draw_nuclei):
    viewer.add_image(
        draw_nuclei((96, 96), [(30, 25), (30, 70), (70, 48)], 12)[0], name='a "b"', scale=(2, 2), translate=(50, -20)
    )
    layer = run()
    assert layer.data.max() == 3
    return layer


@pytest.fixture
def draw(viewer, qtbot):
    """Clicks with the real mouse at one point of the selected layer, or drags it through several in one plane."""

    def on_canvas(world):
        """It is asked anew for each event, because a slow machine may still be laying out the window."""
        origin, unit = (np.array(viewer.canvas_to_world(at)[-2:]) for at in ((0, 0), (1, 1)))
        y, x = np.round((world[-2:] - origin) / (unit - origin)).astype(int)
        return QPoint(x, y)

    def draw(*points):
        layer, canvas = viewer.layers.selection.active, viewer.window._qt_viewer.canvas.native
        worlds = np.array([layer.data_to_world(at) for at in points])
        viewer.dims.point = worlds[0]
        qtbot.wait(1)
        qtbot.mousePress(canvas, Qt.MouseButton.LeftButton, pos=on_canvas(worlds[0]))
        for world in worlds[1:]:
            qtbot.wait(20)  # napari drops moves that follow one another faster.
            qtbot.mouseMove(canvas, on_canvas(world))
        qtbot.wait(20 * (len(worlds) > 1))
        qtbot.mouseRelease(canvas, Qt.MouseButton.LeftButton, pos=on_canvas(worlds[-1]))

    return draw


@pytest.fixture
def press(viewer, qtbot):
    def press(key, modifier=Qt.KeyboardModifier.NoModifier):
        qtbot.keyClick(viewer.window._qt_viewer.canvas.native, key, modifier)

    return press
