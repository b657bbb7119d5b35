"""Draw a Labels layer's objects as outlines, so that the image stays visible under them."""

import colorsys
from typing import Any

from napari.utils import CyclicLabelColormap

from napari_gnnseg.widgets.compat import allow_outlines_in_3d

FILLED_OPACITY = 0.55
# The longest side of a plane that gets each thickness. Tracing a larger one would stall the window, so it is filled.
_THICKNESS_UP_TO = {1: 800, 2: 2500, 3: 4200}
# Many of napari's own colours are too dark for a thin line. Ids that follow one another get distant hues.
_BRIGHT = [(*colorsys.hsv_to_rgb(0.382 * step % 1, 0.85 - 0.35 * (step % 2), 1), 1) for step in range(48)]


def show_outlines(layer: Any) -> None:
    """Show outlines that are thick enough to see with the whole image in view. The 3D view shows solid objects."""
    side = max(layer.data.shape[-2:])
    thickness = next((thickness for thickness, most in _THICKNESS_UP_TO.items() if side <= most), 0)
    if thickness == 1 and layer.data.all():  # Between regions that fill a picture, a thin line is lost.
        thickness = 2
    allow_outlines_in_3d(layer)
    layer.colormap = CyclicLabelColormap(colors=[(0, 0, 0, 0), *_BRIGHT])
    layer.contour, layer.opacity = thickness, 1 if thickness else FILLED_OPACITY
