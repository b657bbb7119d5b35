"""What the pixel stage hands on."""

from typing import NamedTuple

import numpy as np

FOREGROUND_LEVEL = 0.6
"""Above a half, since training weighs the pixels of objects more than the others."""


class PixelPredictions(NamedTuple):
    """What was found in a block of cells, flat or not."""

    cut: np.ndarray
    """(ndim, *cells): the probability of a boundary between a cell and the next along each axis."""
    appearance: list[np.ndarray]
    """Four maps of the cells, or eight in a movie, that the region stage gets the means of."""
    descriptors: np.ndarray | None = None
    """(at least Y / 2, at least X / 2, C): one row for every two cells along each axis."""
    depth: np.ndarray | None = None
    """From 0 on an object's outline to 1 at its middle."""
    foreground: np.ndarray | None = None
    """The probability that a cell is in an object. None if they all are."""
    layered: bool = False
    """The planes are too far apart to see a boundary between them, so ``cut[0]`` is not known yet."""
    seed_spacing: np.ndarray | None = None
    """Per cell, the side of a square in which at most one superpixel starts."""
