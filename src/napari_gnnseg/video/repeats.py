"""Skipping frames that show nothing new: blank ones, and the repeats in a movie saved at a higher frame rate."""

from collections import deque
from collections.abc import Iterable, Iterator

import cv2
import numpy as np

# In 8-bit steps: the most by which a repeat differs over any square of that side. H.264's noise comes to 9.
_SAME, _SIDE = 10, 8
_BLANK = 3


class DistinctFrames:
    """Iterates over the images that are neither blank nor a repeat of the last one that it yielded."""

    def __init__(self, images: Iterable[np.ndarray]) -> None:
        self._images = images
        self.numbers: list[int] = []
        """The frame numbers of the images that it has yielded."""
        self._skipped: deque[list[bool]] = deque()

    def __iter__(self) -> Iterator[np.ndarray]:
        last = None
        for number, image in enumerate(self._images):
            if last is not None and ((blank := _is_blank(image)) or _is_same(image, last)):
                self._skipped[-1].append(blank)
            else:
                self._skipped.append([])
                self.numbers.append(number)
                yield (last := image)

    def skipped(self) -> list[bool]:
        """Say for each frame that was skipped after a yielded one whether it is blank.

        Call it once for each yielded frame, in order, after the following one has been read.
        """
        return self._skipped.popleft()


def _is_blank(image: np.ndarray) -> bool:
    return bool((np.ptp(image[0], axis=0) <= _BLANK).all() and (np.ptp(image, axis=(0, 1)) <= _BLANK).all())


def _is_same(image: np.ndarray, other: np.ndarray) -> bool:
    return bool(cv2.blur(cv2.absdiff(image, other), (_SIDE, _SIDE)).max() <= _SAME)
