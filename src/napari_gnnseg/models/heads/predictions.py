"""What a head's pixel network hands to the steps that make superpixels and the region graph."""

from typing import NamedTuple

import numpy as np

FOREGROUND_LEVEL = 0.6
"""The probability above which a node is foreground. It is over a half because training weighs objects more."""
FLOOD_MARGIN = {2: 32, 3: 8}
"""By the number of axes, how many nodes the watershed needs around a box to place the boundaries inside it."""


class PixelPredictions(NamedTuple):
    """The predictions for one block of the pixel grid, in 2D or 3D."""

    cut: np.ndarray
    """(ndim, *shape): the probability of a boundary between a node and the next along each axis."""
    appearance: list[np.ndarray]
    """Any number of maps in the block's shape. The region network gets their means over each superpixel."""
    descriptors: np.ndarray | None = None
    """A coarser map of vectors, with the channels last. It starts at the block's first node and covers the block."""
    depth: np.ndarray | None = None
    """The distance from an object's outline, from 0 on the outline to 1 at its middle."""
    foreground: np.ndarray | None = None
    """The probability that a node is in an object. It is None if all nodes are."""
    layered: bool = False
    """Whether the planes are too far apart to see a boundary between them, so that ``cut[0]`` is not known yet."""
    seed_spacing: np.ndarray | None = None
    """For each node, the side of a square in which at most one superpixel starts."""
    descriptor_strides: tuple[int, ...] = (2, 2)
    """How many nodes share one descriptor along each axis."""
