"""Passing over the frames that show nothing new: repeats, as in a movie saved at a higher rate, and blanks."""

from collections import deque
from collections.abc import Iterable, Iterator

import cv2
import numpy as np

# In 8-bit steps: the most by which a repeat differs over any square of that side. H.264's noise comes to 9.
_SAME, _SIDE = 10, 8
_BLANK = 3


class Thinned:
    """Iterates over the pictures that differ from the last one that it gave."""

    def __init__(self, pictures: Iterable[np.ndarray]) -> None:
        self._pictures = pictures
        self.numbers: list[int] = []
        """Of those that it has given."""
        self._skipped: deque[list[bool]] = deque()

    def __iter__(self) -> Iterator[np.ndarray]:
        last = None
        for number, picture in enumerate(self._pictures):
            if last is not None and ((blank := _is_blank(picture)) or _is_same(picture, last)):
                self._skipped[-1].append(blank)
            else:
                self._skipped.append([])
                self.numbers.append(number)
                yield (last := picture)

    def skipped(self) -> list[bool]:
        """For each frame that was passed over after the next given one, whether it is blank.

        Call it once for each that was given, after the one that follows has been read.
        """
        return self._skipped.popleft()


def _is_blank(picture: np.ndarray) -> bool:
    return bool((np.ptp(picture[0], axis=0) <= _BLANK).all() and (np.ptp(picture, axis=(0, 1)) <= _BLANK).all())


def _is_same(picture: np.ndarray, other: np.ndarray) -> bool:
    return bool(cv2.blur(cv2.absdiff(picture, other), (_SIDE, _SIDE)).max() <= _SAME)
