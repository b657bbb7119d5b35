"""Sample data for napari's File menu. These photographs come with scikit-image, so they need no network."""

from typing import Any

import numpy as np
from skimage import data

LayerData = list[tuple[np.ndarray, dict[str, Any], str]]


def astronaut() -> LayerData:
    """Eileen Collins, by NASA; public domain."""
    return [(data.astronaut(), {"name": "astronaut", "rgb": True}, "image")]


def coffee() -> LayerData:
    """By Rachel Michetti; CC0."""
    return [(data.coffee(), {"name": "coffee", "rgb": True}, "image")]
