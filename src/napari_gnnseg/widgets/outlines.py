"""Draw a Labels layer's objects as outlines, so that the image stays visible under them."""

from typing import Any

from napari_gnnseg.widgets.compat import allow_outlines_in_3d

FILLED_OPACITY = 0.55
# The longest side of a plane that gets each thickness. Tracing a larger one would stall the window, so it is filled.
_THICKNESS_UP_TO = {1: 800, 2: 2500, 3: 4200}


def show_outlines(layer: Any) -> None:
    """Show outlines that are thick enough to see with the whole image in view. The 3D view shows solid objects."""
    side = max(layer.data.shape[-2:])
    thickness = next((thickness for thickness, most in _THICKNESS_UP_TO.items() if side <= most), 0)
    allow_outlines_in_3d(layer)
    layer.contour, layer.opacity = thickness, 1 if thickness else FILLED_OPACITY
