"""Open napari on a photograph, its labels and the Segment widget: ``show.py IMAGE LABELS [SCREENSHOT]``."""

import sys
from pathlib import Path

import napari
from qtpy.QtTest import QTest

from napari_gnnseg.core.orientation import upright
from napari_gnnseg.io.registry import read_image

image, labels, *screenshot = map(Path, sys.argv[1:])
picture = read_image(image)
viewer = napari.Viewer()
viewer.add_image(upright(picture.data, picture.orientation), name=image.stem)
viewer.add_labels(upright(read_image(labels).data, picture.orientation), name=f"{image.stem} objects", opacity=0.55)
viewer.window.add_plugin_dock_widget("napari-gnnseg", "Segment")
if screenshot:
    viewer.window.resize(1200, 680)
    QTest.qWait(500)
    viewer.fit_to_view()
    viewer.screenshot(screenshot[0], canvas_only=False, flash=False)
else:
    napari.run()
