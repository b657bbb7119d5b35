"""The picture or video that ``--overlay`` writes."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from napari_gnnseg.formats.pictures import write_picture
from napari_gnnseg.formats.video import frame_rate, write_video
from napari_gnnseg.inputs import Source
from napari_gnnseg.overlay import overlay

SUFFIXES = (".png", ".jpg", ".jpeg", ".mp4")
_LONGEST = 4096


def write_overlay(
    path: Path, origin: Path, image: Source, labels: Any, orientation: int = 1, *, level: float | None = None
) -> None:
    """A picture shows the first frame, and a video all. Of a volume they show the middle plane.

    ``labels`` may be probabilities: from 0 to 1, or integers that are inside above ``level``.
    """
    shape, video = image.layout.space_shape, path.suffix.lower() == ".mp4"
    step = math.ceil(max(shape[-2:]) / _LONGEST)
    box = (*(slice(n // 2, n // 2 + 1) for n in shape[:-2]), *(slice(0, n, step) for n in shape[-2:]))
    indices = range(image.layout.count if video else 1)

    def draw(index: int, picture: np.ndarray) -> np.ndarray:
        objects = image.layout.read(labels, index, box)
        objects = (np.rint(np.nan_to_num(objects)) if level is None else objects > level).astype(np.uint64)
        return overlay(picture.reshape(picture.shape[-3:]), objects.reshape(objects.shape[-2:]))

    shown = (draw(index, picture) for index, (picture, _) in enumerate(image.pictures(indices, box)))
    if video:
        write_video(path, shown, frame_rate(origin))
    else:
        write_picture(path, next(shown), orientation)
