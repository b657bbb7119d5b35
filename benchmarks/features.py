"""The seconds that each feature takes on a small and a large input, in Python, by the command and in its widget.

It needs a display and an idle machine, and takes about ten minutes. Name some features to time only those.
Python and the widgets are warm. The command starts cold, and reads and writes its files.
"""

import os
import sys
import tempfile
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

import napari
import numpy as np
import skimage.data
import tifffile
from interfaces import GNNSEG, process
from microscopy_speed import mirrored, seconds
from qtpy.QtWidgets import QFileDialog
from widgets import pause, until

import napari_gnnseg as gs
from napari_gnnseg.plugin import samples
from napari_gnnseg.widgets.controls import open_panel


class Case(NamedTuple):
    """A call of ``gs``. Its arrays are files for the command, in the current folder, and layers for the widget."""

    call: str
    arrays: dict
    axes: str
    model: str | None = None


# For each call of ``gs``: the widget, and the command's words.
WAYS = {
    "segment": ("Segment", "segment image.tif -o out.tif --overwrite"),
    "refine": ("Refine masks", "refine labels.tif --image image.tif -o out.tif --overwrite"),
    "link": ("Link", "link labels.tif -o out.tif --overwrite"),
    "measure": ("Measure", "measure labels.tif --image image.tif -o out.csv --overwrite"),
    "score": ("Score", "evaluate labels.tif truth.tif"),
    "export": ("Export objects", "export labels.tif -o out.geojson --overwrite"),
    "train": ("Teach", "train image.tif --labels labels.tif -o model --overwrite"),
}


def cases():
    """Return the small and the large case of each feature."""
    lapse, volume, photo = samples.time_lapse()[0][0], samples.nuclei_3d()[0][0], skimage.data.rocket()
    movie, masks = (layer[0] for layer in samples.noisy_masks())
    labels = np.asarray(gs.segment(lapse, axes="TYX", progress=False))
    # Each tile gets ids of its own.
    tiled = np.block([[(labels + 1000 * (8 * y + x)) * (labels > 0) for x in range(8)] for y in range(8)])
    stacks = (lapse, labels), (np.tile(lapse, (1, 8, 8)), tiled)

    def segment(axes, model, *images):
        return [Case("segment", {"image": image}, axes, model) for image in images]

    return {
        "photo": segment("YXC", None, photo, mirrored(photo, (3000, 4000, 3))),
        "nuclei": segment("YX", None, lapse[-1], np.tile(lapse[-1], (8, 8))),
        "cells": segment("YX", "cells", lapse[-1], np.tile(lapse[-1], (8, 8))),
        "membranes": segment(
            "YX", "membranes", skimage.data.brick()[:256, :256], np.tile(skimage.data.brick(), (4, 4))
        ),
        "volume": segment("ZYX", None, volume[:16, :64, :64], volume),
        "time-lapse": segment("TYX", None, lapse[:5], np.tile(lapse, (1, 3, 3))),
        "video": segment("TYXC", "video", movie[:5], movie),
        "refine": [Case("refine", {"image": movie[:n], "labels": masks[:n]}, "TYX") for n in (8, 30)],
        "link": [Case("link", {"labels": ids}, "TYX") for _, ids in stacks],
        "measure": [Case("measure", {"image": image, "labels": ids}, "TYX") for image, ids in stacks],
        "score": [Case("score", {"truth": np.roll(ids, 2, 2), "labels": ids}, "TYX") for _, ids in stacks],
        "export": [Case("export", {"labels": ids}, "TYX") for _, ids in stacks],
        "train": [Case("train", {"image": lapse[-1], "labels": labels[-1]}, "YX")],
    }


def in_python(case):
    image, labels = case.arrays.get("image"), case.arrays.get("labels")
    given, options = {
        "segment": ([image], {"model": case.model}),
        "refine": ([labels], {"image": image}),
        "link": ([labels], {}),
        "measure": ([labels], {"image": image}),
        "score": ([labels, case.arrays.get("truth")], {"errors": True}),
        "export": ([labels, "out.geojson"], {"overwrite": True}),
        "train": ([image, labels], {}),
    }[case.call]
    return seconds(partial(getattr(gs, case.call), *given, axes=case.axes, progress=False, **options))


def by_command(case):
    for name, array in case.arrays.items():
        tifffile.imwrite(f"{name}.tif", array, photometric="rgb" if array.shape[-1] == 3 else "minisblack")
    model = ["--model", case.model] if case.model else []
    return seconds(process(GNNSEG, *WAYS[case.call][1].split(), "--axes", case.axes, *model))


def in_widget(viewer, case):
    """Return the seconds from pressing Run to the result, and those of the window's longest stall."""
    viewer.layers.clear()
    for name, array in case.arrays.items():
        add = viewer.add_image if name == "image" else viewer.add_labels
        add(array, name=name, axis_labels=tuple(case.axes.replace("C", "").lower()))
    widget = open_panel(viewer, WAYS[case.call][0])
    pause(1)
    if case.model:
        widget.model.value = case.model
    assert widget.run.enabled, widget.reading.value
    with patch.object(QFileDialog, "getSaveFileName", lambda *given: ("out.geojson", given[3].split(";;")[0])):
        pressing = seconds(widget.run.native.click)
    waiting, stall = np.divide(until(lambda: widget.run.enabled), 1000)
    assert not widget.status.value.startswith("Failed"), widget.status.value
    viewer.window.remove_dock_widget(widget.native)
    return pressing + waiting, max(pressing, stall)


def main(names):
    viewer = napari.Viewer()
    print(f"{'':32}{'Python':>8}{'command':>8}{'widget':>8}{'stall':>8}")
    for name, sizes in cases().items():
        if name in names or not names:
            if len(sizes) > 1:
                in_python(sizes[0])
            for case in sizes:
                times = in_python(case), by_command(case), *in_widget(viewer, case)
                shape = "x".join(map(str, next(iter(case.arrays.values())).shape))
                print(f"{name:12}{shape:20}", *(f"{one:7.2f}" for one in times), flush=True)
    viewer.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GNNSEG_CACHE"] = folder
        os.chdir(folder)
        main(sys.argv[1:])
