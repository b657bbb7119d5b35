"""Which of a TIFF's series are images in their own right, and which are thumbnails or the frames of one stack."""

import re

import numpy as np
from PIL import Image
from tifffile import TiffFile, TiffPageSeries

from napari_gnnseg.io.formats.series import choose_series, description

Parts = list[TiffPageSeries]
"""One image: a single series, or one for each frame if they were appended one by one."""

_PREVIEW_NAME = re.compile(r"(thumbnail|preview|overview|macro|label)( image)?", re.IGNORECASE)
_THUMBNAIL_SIDE = 256
_COMPARED_PIXELS, _COMPARED_SIDE = 1 << 25, 16


def images_in(tiff: TiffFile) -> list[Parts]:
    """Return the file's images in their order, without thumbnails, previews and the coarser levels of a pyramid."""
    if not tiff.series:
        raise ValueError("it holds no image, so it may be truncated")
    full = [series for series in tiff.series if not series.keyframe.is_reduced] or tiff.series
    main = max(full, key=lambda series: series.keyframe.imagelength * series.keyframe.imagewidth)
    kept = [series for series in full if not _is_preview(series, main)]
    # Formats with metadata of their own, such as OME, make separate series on purpose.
    is_plain = main.kind in ("shaped", "generic")
    if is_plain and len({(series.shape, series.dtype, series.name) for series in kept}) == 1:
        return [kept]
    return [[series] for series in kept]


def choose(images: list[Parts], number: int | None) -> Parts:
    """Return the image with this ``number``, which may be left out if there is only one."""
    return choose_series(images, number, lambda parts: description(parts[0].name, parts[0].dtype, parts[0].shape))


def _is_preview(series: TiffPageSeries, main: TiffPageSeries) -> bool:
    """Return whether a series is a smaller copy of the ``main`` one, by its name, its size or its content."""
    page, main_page = series.keyframe, main.keyframe
    sides = np.array([page.imagelength, page.imagewidth])
    shares = sides / [main_page.imagelength, main_page.imagewidth]
    if shares.prod() >= 1:
        return False
    if _PREVIEW_NAME.fullmatch(series.name or ""):
        return True
    if series.kind == "ome" or len(series.pages) not in (1, len(main.pages)):
        return False
    is_tiny = sides.max() <= _THUMBNAIL_SIDE and shares.max() <= 1 / 4
    is_for_display = page.dtype == np.uint8 and page.samplesperpixel >= 3 and main_page.samplesperpixel == 1
    if is_tiny or is_for_display:
        return True
    same_outline = abs(shares[0] - shares[1]) <= 1 / sides.min()
    return bool(same_outline and (main_page.size > _COMPARED_PIXELS or _look_alike(series, main)))


def _look_alike(series: TiffPageSeries, main: TiffPageSeries) -> bool:
    first, second = _miniature(series), _miniature(main)
    return bool(first.std() > 0 and second.std() > 0 and np.corrcoef(first, second)[0, 1] > 0.7)


def _miniature(series: TiffPageSeries) -> np.ndarray:
    page = series.keyframe
    others = tuple(at for at, letter in enumerate(page.axes) if letter not in "YX")
    grey = Image.fromarray(page.asarray().mean(axis=others, dtype=np.float32))
    return np.asarray(grey.resize((_COMPARED_SIDE, _COMPARED_SIDE), Image.Resampling.BOX)).ravel()
