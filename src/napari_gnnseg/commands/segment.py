"""``gnnseg segment``."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from napari_gnnseg.atomic import atomic
from napari_gnnseg.axes import SPATIAL, check_axes
from napari_gnnseg.commands.outputs import check_output
from napari_gnnseg.files import LABEL_SUFFIXES, ImageFile, read_image, upright, write_labels, write_picture
from napari_gnnseg.options import MAX_PIXELS

log = logging.getLogger(__name__)


def run(
    source: Path,
    out: Path,
    *,
    overlay: Path | None,
    table: Path | None,
    overwrite: bool,
    axes: str | None,
    spacing: Sequence[float] | None,
    **options: Any,
) -> None:
    maps = {name: path for name in ("boundaries", "affinities", "superpixels") if (path := options.pop(name))}
    check_output(out, LABEL_SUFFIXES, [source, *maps.values()], overwrite)
    if table is not None:
        check_output(table, (".csv",), [source], overwrite)
    if overlay is not None:
        check_output(overlay, (".png", ".jpg", ".jpeg"), [source, out, *maps.values()], overwrite)
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    image = read_image(source)
    given = axes or image.axes
    try:
        axes = check_axes(image.data.shape, given)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from error
    spatial = [letter for letter in axes if letter in SPATIAL]
    if spacing is None:
        spacing = [(image.spacing or {}).get(letter, 1.0) for letter in spatial]
    else:
        image = replace(image, spacing=dict(zip(spatial, spacing, strict=False)), unit=None)

    # Only now, so that a mistake above is reported before torch has loaded.
    from napari_gnnseg.api import segment
    from napari_gnnseg.tracking.api import measure

    # The networks know upright scenes. The labels go back to the stored order.
    turn = image.orientation if axes in ("YX", "YXC") and not maps else 1
    options |= {name: read_image(path, ids=name == "superpixels").data for name, path in maps.items()}
    steps = spacing[::-1] if turn in (5, 6, 7, 8) else spacing
    labels = upright(segment(upright(image.data, turn), axes=given, spacing=steps, **options), turn, undo=True)
    result = _described_like(image, labels, axes)
    with ExitStack() as both_or_neither:
        if overlay is not None:
            _write_overlay(both_or_neither.enter_context(atomic(overlay)), replace(image, axes=given), result)
        if table is not None:
            found = measure(labels, image=image.data, axes=axes, spacing=spacing)
            found.to_csv(both_or_neither.enter_context(atomic(table)), index=False)
        write_labels(out, result)
    log.info(f"{out}: {labels.max()} objects")


def _described_like(image: ImageFile, labels: np.ndarray, axes: str) -> ImageFile:
    # A stack that was segmented plane by plane is still the stack that the file says it is.
    if "I" in axes and image.axes and (letter := image.axes[axes.index("I")]) in "ZT" and letter not in axes:
        axes = axes.replace("I", letter)
    spacing = {letter: size for letter, size in (image.spacing or {}).items() if letter in axes}
    return replace(image, data=labels, axes=axes.replace("C", ""), spacing=spacing)


def _write_overlay(path: Path, image: ImageFile, labels: ImageFile) -> None:
    """Shows the first frame, and the middle plane of a volume."""
    from napari_gnnseg.inputs import Source
    from napari_gnnseg.overlay import overlay
    from napari_gnnseg.pipeline.intensities import to_picture

    source = Source(image.data, image.axes, None)
    picture, objects = to_picture(*next(source.frames())), source.layout.frames_of(labels.data)[0]
    if objects.ndim == 3:
        picture, objects = picture[len(picture) // 2], objects[len(objects) // 2]
    write_picture(path, overlay(picture, objects), image.orientation)
