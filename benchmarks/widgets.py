"""Time the widgets. It needs a display.

``python benchmarks/widgets.py`` times opening, the guess, Run, the slider, Cancel, and the longest stall.
``python benchmarks/widgets.py image volume time-lapse`` times each correction on these inputs, by CPU time.
A ``.gnnseg`` file may stand for an input, which saves building its graph.
"""

import os
import sys
import tempfile
import threading
import time
from collections import defaultdict

import napari
import numpy as np
import skimage.data
import skimage.measure
from qtpy.QtCore import QPoint, Qt, QTimer
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

from napari_gnnseg.plugin import samples

PLUGIN = "napari-gnnseg"


def until(done):
    """Wait until ``done()``. Return the milliseconds taken, and those of the window's longest stall."""
    beats, timer = [time.perf_counter()], QTimer()
    timer.timeout.connect(lambda: beats.append(time.perf_counter()))
    timer.start(2)
    while not done():
        QApplication.processEvents()
        time.sleep(0.001)
    QApplication.processEvents()
    beats.append(time.perf_counter())
    return 1000 * (beats[-1] - beats[0]), 1000 * np.diff(beats).max()


def pause(seconds):
    end = time.perf_counter() + seconds
    until(lambda: time.perf_counter() > end)


def opened(viewer, name):
    """Open a widget, and print how long that took."""
    start = time.perf_counter()
    widget = viewer.window.add_plugin_dock_widget(PLUGIN, name)[1]
    print(f"open {name}: {1000 * (time.perf_counter() - start):.0f} ms", flush=True)
    return widget


def run(title, widget):
    """Press Run, and print the time to the result and the longest stall."""
    pause(0.5)
    widget.run.native.click()
    print("{}: {:.0f} ms, longest stall {:.0f}".format(title, *until(lambda: widget.run.enabled)), flush=True)


def slide(title, widget):
    """Move the slider several times, and print the time to each new cut."""
    times = []
    for detail in (0.3, 0.4, 0.6, 0.7, 0.8, 0.55, 0.45):
        pause(0.3)
        widget.detail.value = detail
        times.append(until(lambda: not widget.result.busy)[0])
    print(f"{title}: median {np.median(times):.0f} ms, longest {max(times):.0f}", flush=True)


def cancel(title, widget, after):
    """Press Cancel ``after`` some seconds of a run, and print the time until its thread has ended."""
    widget.run.native.click()
    pause(after)
    start = time.perf_counter()
    widget.cancel.native.click()
    until(lambda: all(thread.name != "gnnseg" for thread in threading.enumerate()))
    print(f"{title}: {1000 * (time.perf_counter() - start):.0f} ms", flush=True)


class Mouse:
    """Makes corrections with Qt's mouse and key events, and keeps the CPU time from the last event to its result."""

    def __init__(self, viewer, widget):
        self.viewer, self.widget, self.result = viewer, widget, widget.result
        self.canvas = viewer.window._qt_viewer.canvas.native
        self.times = defaultdict(list)

    def use(self, title, tool, *strokes):
        """Draw each stroke, which is a list of points, with a tool."""
        if not (button := getattr(self.widget, tool).native).isChecked():
            button.click()
        for stroke in strokes:
            worlds = np.array([self.result.layer.data_to_world(at) for at in stroke])
            self.viewer.dims.point, self.viewer.scene.camera.center = worlds[0], worlds.mean(0)[-2:]
            pause(0.05)
            origin, unit = (np.array(self.viewer.canvas_to_world(at)[-2:]) for at in ((0, 0), (1, 1)))
            places = [QPoint(x, y) for y, x in np.round((worlds[:, -2:] - origin) / (unit - origin)).astype(int)]
            QTest.mousePress(self.canvas, Qt.MouseButton.LeftButton, pos=places[0])
            for place in places[1:]:
                pause(0.03)
                QTest.mouseMove(self.canvas, place)
            self._time(title, lambda at=places[-1]: QTest.mouseRelease(self.canvas, Qt.MouseButton.LeftButton, pos=at))

    def undo(self, title):
        self._time(title, lambda: QTest.keyClick(self.canvas, Qt.Key.Key_Z, Qt.KeyboardModifier.ControlModifier))

    def _time(self, title, event):
        """Keep the times until the labels are handed to OpenGL, and until they are drawn, if they have changed."""
        self.result.autosave.flush()  # Its thread would count too.
        pause(0.05)
        revision, start = self.result.revision, time.process_time()
        event()
        handed_over = time.process_time()
        self.canvas.repaint()
        if self.result.revision != revision:
            self.times[title].append([1000 * (end - start) for end in (handed_over, time.process_time())])


def large_input(name):
    """Return a tiled sample with its layer's options: 1024x1024, or 100x512x512."""
    ((image, options, _),) = samples.nuclei_3d() if name == "volume" else samples.time_lapse()
    if name == "image":
        return np.tile(image[0], (4, 4)), {}
    shape = (100, 512, 512)
    padding = [(0, wanted - size) for wanted, size in zip(shape, image.shape, strict=True)]
    return np.pad(image, padding, "symmetric"), options


def corrections(name, viewer, widget, count=8):
    """Drop, add, split and join some of the result's objects, and print how long each kind of action took."""
    mouse, session = Mouse(viewer, widget), widget.result.session
    viewer.scene.camera.zoom = 1.5 / widget.result.layer.scale[-1]
    plane = () if session.labels.ndim == 2 else (45 + np.count_nonzero(session.labels[45:55], axis=(1, 2)).argmax(),)
    regions = sorted(skimage.measure.regionprops(session.labels[plane]), key=lambda one: -one.area)
    for region in regions[:count]:
        centre, radius = np.array([*plane, *region.centroid]), region.equivalent_diameter_area / 2
        *_, down, right = np.eye(len(centre)) * radius
        mouse.use("drop", "drop", [centre])
        mouse.use("add", "add", [centre])
        mouse.use("split by a line", "split", [centre - 1.3 * down, centre + 1.3 * down])
        mouse.use("join", "join", [centre - right / 2, centre + right / 2])
        mouse.use("split by two clicks", "split", [centre - down / 2], [centre + down / 2])
        if "T" in session.graph.axes:
            mouse.use("divide", "divide", [centre - down / 2, centre + down / 2])
        mouse.undo("undo")
        mouse.use("keep", "keep", [centre + down / 2])
        mouse.undo("undo of keep")
    print(f"{name} {session.labels.shape}, in ms: median and longest, and the same with drawing")
    for title, times in mouse.times.items():
        columns = "".join(f"{np.median(one):6.0f}{one.max():6.0f}" for one in np.transpose(times))
        print(f"  {title:20}{columns}   of {len(times)}", flush=True)


def runs(window, segment):
    """Time the guess, Run, the slider and Cancel."""
    nuclei = np.tile(samples.time_lapse()[0][0][0], (4, 4))
    for name, image in (("photograph", skimage.data.retina()[200:1224, 200:1224]), ("nuclei", nuclei)):
        window.layers.clear()
        window.add_image(image)
        times = until(lambda: segment.model.value != "automatic")
        print("1024x1024 {}, the guess: {:.0f} ms, longest stall {:.0f}".format(name, *times), flush=True)
        run(f"1024x1024 {name}, first Run", segment)
        run(f"1024x1024 {name}, next Run", segment)
        slide("  the slider", segment)
    window.layers.clear()
    window.add_image(np.tile(samples.time_lapse()[0][0], (1, 4, 4)), axis_labels=tuple("tyx"))
    run("a time-lapse at 1024x1024", segment)
    window.layers.clear()
    window.add_image(np.tile(samples.nuclei_3d()[0][0], (4, 2, 2)), axis_labels=tuple("zyx"))
    for seconds in (0.3, 2):
        cancel(f"Cancel {seconds} s into a volume", segment, seconds)
    window.layers.clear()
    window.open_sample(PLUGIN, "noisy_masks")
    run("Refine, 30 frames", opened(window, "Refine masks"))
    opened(window, "Teach")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["GNNSEG_CACHE"] = cache
        window = napari.Viewer()
        window.window.resize(1366, 768)
        pause(1)
        segment = opened(window, "Segment")
        for name in sys.argv[1:]:
            window.layers.clear()
            if name.endswith(".gnnseg"):
                window.open(name, plugin=PLUGIN)
                until(lambda: hasattr(segment, "result"))
            else:
                image, options = large_input(name)
                window.add_image(image, **options)
                segment.model.value = "nuclei"
                run(name, segment)
            corrections(name, window, segment)
        if not sys.argv[1:]:
            runs(window, segment)
        window.close()
