import os
import sys

import napari
import numpy as np
import pytest
from qtpy.QtWidgets import QMenu

import napari_gnnseg as gs


@pytest.fixture
def viewer(request):
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        pytest.skip("needs a display")
    request.getfixturevalue("qtbot")
    viewer = napari.Viewer()
    yield viewer
    viewer.close()


@pytest.fixture
def run(viewer, widget, qtbot):
    def run():
        assert widget.run.enabled, widget.reading.value
        widget.run.native.click()
        qtbot.waitUntil(lambda: widget.run.enabled, timeout=120_000)
        qtbot.wait(10)
        return viewer.layers[-1]

    return run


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
            qtbot.waitUntil(lambda: not widget.result.busy, timeout=30_000)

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
def draw(viewer, settle):
    def draw(*points):
        layer = viewer.layers.selection.active
        with layer.block_history():
            for at in np.linspace(points[0], points[-1], 60):
                layer.paint(at, layer.selected_label)
        settle()

    return draw
