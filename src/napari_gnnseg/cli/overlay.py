"""The picture or video that ``--overlay`` writes."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from napari_gnnseg.io.formats.pillow import write_picture
from napari_gnnseg.io.formats.video import frame_rate, write_video
from napari_gnnseg.io.outputs.checks import check_output, check_overlay
from napari_gnnseg.io.outputs.provenance import Record, stamp_overlay
from napari_gnnseg.io.source import Source
from napari_gnnseg.metrics.boundaries import boundary_map

_SUFFIXES = (".png", ".jpg", ".jpeg", ".mp4")
_LONGEST = 4096
_TINT, _COLOURS = 0.4, 4099


def check_overlay_path(path: Path | None, labels: Path, inputs: Sequence[object], overwrite: bool) -> None:
    """Raise unless the overlay of ``labels``, if one is wanted, can be written to ``path`` with no loss of work."""
    if path is not None:
        check_output(path, _SUFFIXES, [labels, *inputs])
        check_overlay(path, labels, overwrite)


def write_overlay(
    path: Path,
    origin: Path,
    image: Source,
    labels: Any,
    record: Record,
    orientation: int = 1,
    *,
    level: float | None = None,
) -> None:
    """Draw the labels on the image, and mark the file with the ``record`` of those labels.

    A picture shows the first frame, and a video shows all at the frame rate of the file ``origin``. Of a volume, they
    show the middle plane. ``labels`` may be probabilities: from 0 to 1, or integers that are inside above ``level``.
    """
    shape, video = image.layout.space_shape, path.suffix.lower() == ".mp4"
    step = math.ceil(max(shape[-2:]) / _LONGEST)
    box = (*(slice(n // 2, n // 2 + 1) for n in shape[:-2]), *(slice(0, n, step) for n in shape[-2:]))
    indices = range(image.layout.count if video else 1)

    def draw(index: int, picture: np.ndarray) -> np.ndarray:
        objects = image.layout.read(labels, index, box)
        objects = (np.rint(np.nan_to_num(objects)) if level is None else objects > level).astype(np.uint64)
        return overlay(picture.reshape(picture.shape[-3:]), objects.reshape(objects.shape[-2:]))

    shown = (draw(index, picture) for index, (picture, _) in enumerate(image.rgb8_frames(indices, box)))
    if video:
        write_video(path, shown, frame_rate(origin))
    else:
        write_picture(path, Image.fromarray(next(shown)), orientation)
    stamp_overlay(path, record)


def overlay(picture: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the 8-bit RGB ``picture`` with each object tinted and outlined in white. Label 0 is left as it is."""
    ids = np.arange(_COLOURS)
    # Steps of the golden ratio keep the hues of nearby ids apart.
    hsv = np.stack([ids * 0.618034 % 1 * 179, 255 - ids % 3 * 50, np.full(len(ids), 255)], axis=-1)
    colours = cv2.cvtColor(hsv[None].astype(np.uint8), cv2.COLOR_HSV2RGB)[0]
    shown = cv2.addWeighted(picture, 1 - _TINT, colours[labels.astype(np.uint64) % _COLOURS], _TINT, 0)
    shown[labels == 0] = picture[labels == 0]
    width = max(max(labels.shape) // 800, 1)
    shown[cv2.dilate(np.ascontiguousarray(boundary_map(labels), np.uint8), np.ones((width, width), np.uint8)) > 0] = 255
    return shown
