"""A colour picture that is kept, and saved, as a JPEG."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from napari_gnnseg.segmentation.saving.archive import Expect


class Jpeg(NamedTuple):
    """The bytes of a JPEG file, as a uint8 array. Call it to get the RGB picture."""

    data: np.ndarray

    @staticmethod
    def of(picture: np.ndarray) -> "Jpeg":
        stream = io.BytesIO()
        Image.fromarray(picture).save(stream, "JPEG", quality=90)
        return Jpeg(np.frombuffer(stream.getvalue(), np.uint8))

    def __call__(self) -> np.ndarray:
        return np.array(self.open())

    def open(self) -> Image.Image:
        return Image.open(io.BytesIO(self.data.tobytes()), formats=["JPEG"])


def jpegs_of(arrays: Sequence[Any], largest: Sequence[int]) -> list[Jpeg]:
    """Check that saved pictures are whole, in colour, and all of one shape that is within ``largest``."""
    found = [Jpeg(Expect("u", [None]).of(array)) for array in arrays]
    size = Expect.numbers(found[0].open().size, 1)
    for picture in map(Jpeg.open, found):
        if picture.mode != "RGB" or picture.size != size or np.greater(size[::-1], largest).any():
            raise ValueError("a picture has the wrong type or shape")
        picture.load()
    return found
