"""Time the widgets: opening, the guess, Run, the slider, Cancel, and the longest stall. It needs a display."""

import threading
import time

import napari
import numpy as np
import skimage.data
from qtpy.QtCore import QTimer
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


if __name__ == "__main__":
    window = napari.Viewer()
    pause(1)
    segment = opened(window, "Segment")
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
    window.close()
