"""Cutting the objects out of a picture or a movie, with a transparent background."""

import logging
from collections.abc import Iterator

import numpy as np

from napari_gnnseg.core.arrays import check_ids
from napari_gnnseg.core.memory import check_memory
from napari_gnnseg.core.orientation import upright
from napari_gnnseg.io.channels import COLOURS
from napari_gnnseg.io.exports.exported import Exported
from napari_gnnseg.io.source import Source

log = logging.getLogger("napari_gnnseg.api")


def cut_outs(exported: Exported) -> Iterator[np.ndarray]:
    """Yield each frame upright and in 8-bit RGBA. An 8-bit picture keeps its values, and any other is stretched."""
    layout, image = exported.layout, exported.image
    assert image is not None
    if "Z" in layout.space:
        raise ValueError("A cut-out is flat, but labels is a volume. Pass one plane, or export its outlines.")
    check_memory(layout, "nothing", "Export its outlines")
    stretched, has_background = image.rgb8_frames(range(layout.count)), False
    for index in range(layout.count):
        exported.report("export", index, layout.count)
        colours = image.values(index)
        if colours.dtype != np.uint8 or not (colours.shape[-1] in (1, 3) or _is_rgba(image)):
            colours = next(stretched)[0]
        inside = check_ids(layout.read(exported.labels.data, index), "labels") != 0
        has_background |= not inside.all()
        picture = np.full((*inside.shape, 4), 255, np.uint8)
        picture[..., : max(colours.shape[-1], 3)] = colours
        # The colours go too, so that nobody can get the background back from the file.
        picture[~inside] = 0
        yield np.ascontiguousarray(upright(picture, image.metadata.orientation))
    if not has_background:
        log.warning("Every pixel is in an object, so nothing is transparent. Pass the ids to keep as objects.")


def _is_rgba(image: Source) -> bool:
    """Return whether the image has four channels that are not named as stains, so that the last is its opacity."""
    return image.channels == 4 and tuple(image.channel_names or COLOURS) == COLOURS
