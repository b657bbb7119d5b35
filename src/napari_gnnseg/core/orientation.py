"""EXIF orientations: how a stored image is turned and flipped to show it upright."""

import numpy as np

TRANSPOSED = (5, 6, 7, 8)
"""The EXIF orientations that swap rows and columns."""
FLIPPED_AXES: dict[int, tuple[int, ...]] = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}
"""By EXIF orientation: the axes that are reversed after any swap."""


def upright(image: np.ndarray, orientation: int, *, undo: bool = False) -> np.ndarray:
    """Return a view of ``image`` (Y, X, ...) turned as its EXIF ``orientation`` says, or turned back."""
    flipped = FLIPPED_AXES.get(orientation, ())
    order = (1, 0) if orientation in TRANSPOSED else (0, 0)
    return np.flip(image, flipped).swapaxes(*order) if undo else np.flip(image.swapaxes(*order), flipped)
