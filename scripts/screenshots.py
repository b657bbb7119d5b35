"""Regenerate the manual's pictures by driving the widgets: ``xvfb-run -a python scripts/screenshots.py [NAME ...]``."""

import os
import sys
import tempfile
from pathlib import Path

import napari
import numpy as np
import skimage.data
from PIL import Image
from qtpy.QtCore import QPoint, Qt
from qtpy.QtTest import QTest

import napari_gnnseg as gs

FOLDER = Path(__file__).parents[1] / "docs" / "pictures"
PLUGIN = "napari-gnnseg"


def wait(done=lambda: True):
    """Let the window work until ``done()`` is true, and a moment longer so that it is drawn."""
    QTest.qWait(300)
    while not done():
        QTest.qWait(50)
    QTest.qWait(300)


def run(viewer, sample, name="Segment", **values):
    """Open a sample and a widget, set the widget's fields to ``values``, and press Run."""
    if sample:
        viewer.open_sample(PLUGIN, sample)
    widget = viewer.window.add_plugin_dock_widget(PLUGIN, name)[1]
    for field, value in values.items():
        getattr(widget, field).value = value
    wait(lambda: name != "Segment" or widget.model.value != "automatic")
    viewer.fit_to_view()
    widget.run.native.click()
    wait(lambda: widget.run.enabled)
    return widget


def draw(viewer, *points, release=True):
    """Drag the mouse through these points of a flat image."""
    canvas, button = viewer.window._qt_viewer.canvas.native, Qt.MouseButton.LeftButton
    origin, unit = (np.array(viewer.canvas_to_world(at)) for at in ((0, 0), (1, 1)))
    places = [QPoint(x, y) for y, x in np.round((np.array(points) - origin) / (unit - origin)).astype(int)]
    QTest.mousePress(canvas, button, pos=places[0])
    for place in places[1:]:
        QTest.qWait(50)
        QTest.mouseMove(canvas, place)
    if release:
        QTest.mouseRelease(canvas, button, pos=places[-1])


def segment(viewer):
    run(viewer, "coffee")


def cells(viewer):
    viewer.add_image(skimage.data.immunohistochemistry(), name="stained tissue")
    run(viewer, None)


def correct(viewer, release=False):
    widget = run(viewer, "astronaut")
    widget.join.native.click()
    draw(viewer, (45, 225), (125, 225))
    widget.split.native.click()
    draw(viewer, (200, 135), (300, 120), (400, 125), (505, 140), release=release)
    return widget


def teach(viewer):
    widget = correct(viewer, release=True)
    widget.split.native.click()
    widget.teach.native.click()
    run(viewer, None, "Teach", steps=60)


def volume(viewer):
    run(viewer, "nuclei_3d")
    viewer.dims.ndisplay, viewer.scene.camera.angles = 3, (-20, 25, 0)


def tracks(viewer):
    widget = run(viewer, "time_lapse")
    widget.also["Tracks"].value = widget.also["Table"].value = True
    wait(lambda: len(viewer.layers) == 3)
    widget.lineage.native.click()
    wait()
    viewer.dims.set_point(0, 17)
    viewer.fit_to_view()


def video(viewer):
    run(viewer, "moving_objects", model="video")
    viewer.dims.set_point(0, 16)


def refine(viewer):
    run(viewer, "noisy_masks", "Refine masks").view.value = "changes"


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    cache = tempfile.TemporaryDirectory()
    # The times in the pictures should not include the loading of the libraries.
    gs.segment(np.eye(64), model="photo", progress=False)
    for scene in (cells, segment, correct, teach, volume, tracks, video, refine):
        if scene.__name__ in sys.argv[1:] or not sys.argv[1:]:
            # No scene should offer to recover the corrections of another, or the user's own.
            os.environ["GNNSEG_CACHE"] = str(Path(cache.name, scene.__name__))
            window = napari.Viewer()
            window.window.resize(1366, 720)
            scene(window)
            wait()
            picture = Image.fromarray(window.screenshot(canvas_only=False, flash=False)).convert("RGB")
            picture.save(FOLDER / f"{scene.__name__}.jpg", quality=85)
            window.close()
