"""``gnnseg segment``."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from napari_gnnseg.atomic import atomic
from napari_gnnseg.axes import SPATIAL, check_axes
from napari_gnnseg.commands.batch import expand, for_each, is_pattern
from napari_gnnseg.commands.outputs import check_output
from napari_gnnseg.files import LABEL_SUFFIXES, ImageFile, read_image, upright, write_labels, write_picture
from napari_gnnseg.lazy import Frames
from napari_gnnseg.movies import (
    check_no_other_frames,
    frame_paths,
    frame_rate,
    is_movie,
    open_movie,
    write_frames,
    write_video,
)
from napari_gnnseg.options import MAX_PIXELS, check_detail

log = logging.getLogger(__name__)
_MAPS = ("boundaries", "affinities", "superpixels")
_WRITTEN = (".csv", ".jpg", ".jpeg", ".mp4")


def run(source: list[Path], out: Path, *, overlay: Path | None, table: Path | None, **options: Any) -> None:
    if len(source) == 1 and not is_pattern(source[0]):
        _segment(source[0], out, overlay=overlay, table=table, **options)
        return
    if any(options[name] for name in _MAPS):
        raise ValueError("A map or superpixels belong to one image. Pass one input with them.")
    if named := [
        path for path in (out, overlay, table) if path and path.suffix.lower() in (*_WRITTEN, *LABEL_SUFFIXES)
    ]:
        raise ValueError(f"With several inputs, {named[0]} must be a folder.")
    sources = expand(source)
    check_detail(options["detail"])
    if options["model"] is not None:
        from napari_gnnseg.devices import resolve_device
        from napari_gnnseg.models.model import ready_model

        options["model"] = ready_model(options["model"], resolve_device(options["device"]))

    def work(one: Path, labels: Path) -> None:
        picture = overlay and overlay / f"{labels.stem}{'.mp4' if is_movie(one) else '.png'}"
        _segment(one, labels, overlay=picture, table=table and table / f"{labels.stem}.csv", **options)

    for_each(sources, out, work, overwrite=options["overwrite"])


def _segment(
    source: Path,
    out: Path,
    *,
    overlay: Path | None,
    table: Path | None,
    overwrite: bool,
    detail: float,
    axes: str | None,
    spacing: Sequence[float] | None,
    **options: Any,
) -> None:
    check_detail(detail)
    maps = {name: path for name in _MAPS if (path := options.pop(name))}
    check_output(out, LABEL_SUFFIXES if out.suffix and not out.is_dir() else None, [source, *maps.values()], overwrite)
    if table is not None:
        check_output(table, (".csv",), [source], overwrite)
    if overlay is not None:
        check_output(overlay, (".png", ".jpg", ".jpeg", ".mp4"), [source, out, *maps.values()], overwrite)
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    image = open_movie(source) if is_movie(source) else read_image(source)
    given = axes or image.axes
    try:
        axes = check_axes(image.data.shape, given)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from error
    names = _frame_names(source, out, image, axes)
    spatial = [letter for letter in axes if letter in SPATIAL]
    if spacing is None:
        spacing = [(image.spacing or {}).get(letter, 1.0) for letter in spatial]
    else:
        image = replace(image, spacing=dict(zip(spatial, spacing, strict=False)), unit=None)

    # Only now, so that a mistake above is reported before torch has loaded.
    from napari_gnnseg.api import build_graph
    from napari_gnnseg.tracking.api import measure

    # The networks know upright scenes. The labels go back to the stored order.
    turn = image.orientation if axes in ("YX", "YXC") and not maps else 1
    options |= {name: read_image(path, ids=name == "superpixels").data for name, path in maps.items()}
    steps = spacing[::-1] if turn in (5, 6, 7, 8) else spacing
    graph = build_graph(image.data if turn == 1 else upright(image.data, turn), axes=given, spacing=steps, **options)
    count = 0

    def frames(_: int) -> Iterator[np.ndarray]:
        nonlocal count
        for frame in graph.frames(detail=detail):
            count = max(count, frame.max())
            yield frame

    labels: Any
    if graph.streams and axes.replace("C", "") == "TYX" and table is None:
        labels = Frames(graph.shape, np.uint32, frames)
    else:
        labels = upright(graph.cut(detail=detail), turn, undo=True)
        count = labels.max()
    result = _described_like(image, labels, axes)
    with ExitStack() as all_or_none:
        if overlay is not None:
            _write_overlay(all_or_none.enter_context(atomic(overlay)), source, replace(image, axes=given), result)
        if table is not None:
            found = measure(labels, image=image.data, axes=axes, spacing=spacing)
            found.to_csv(all_or_none.enter_context(atomic(table)), index=False)
        if names is None:
            write_labels(out, result)
        else:
            write_frames(out, result, names)
    log.info(f"{out}: {count} objects")


def _frame_names(source: Path, out: Path, image: ImageFile, axes: str) -> list[str] | None:
    """Those of the files to write, if ``out`` is a folder."""
    if source.is_dir() and out.resolve().parent == source.resolve() and out.suffix:
        raise ValueError(f"cannot write {out}: it would count as one of the frames in {source}")
    if out.suffix and not out.is_dir():
        if out.suffix.lower() == ".png" and len(axes.replace("C", "")) > 2:
            raise ValueError(f"cannot write {out}: a PNG holds one plane; use .tif")
        return None
    if axes[0] not in "TI":
        raise ValueError(f"cannot write {out}: its name must end in one of {', '.join(LABEL_SUFFIXES)}")
    names = [x.stem for x in frame_paths(source)] if source.is_dir() else [f"{t:05}" for t in range(len(image.data))]
    check_no_other_frames(out, names)
    return names


def _described_like(image: ImageFile, labels: np.ndarray, axes: str) -> ImageFile:
    # A stack that was segmented plane by plane is still the stack that the file says it is.
    if "I" in axes and image.axes and (letter := image.axes[axes.index("I")]) in "ZT" and letter not in axes:
        axes = axes.replace("I", letter)
    spacing = {letter: size for letter, size in (image.spacing or {}).items() if letter in axes}
    return replace(image, data=labels, axes=axes.replace("C", ""), spacing=spacing)


def _write_overlay(path: Path, origin: Path, image: ImageFile, labels: ImageFile) -> None:
    """A picture shows the first frame, and a video all. Of a volume they show the middle plane."""
    from napari_gnnseg.inputs import Source
    from napari_gnnseg.overlay import overlay
    from napari_gnnseg.pipeline.intensities import to_picture

    source = Source(image.data, image.axes, None, streamed=True)
    layout = source.layout
    if layout.space == "YX":
        pictures = source.pictures(range(layout.count if path.suffix.lower() == ".mp4" else 1))
    else:
        pictures = ((to_picture(*frame), None) for frame in source.frames())
    frames = labels.data if isinstance(labels.data, Frames) else layout.frames_of(labels.data)
    middle = layout.space_shape[0] // 2 if len(layout.space) == 3 else ...
    shown = (overlay(picture[middle], objects[middle]) for (picture, _), objects in zip(pictures, frames, strict=False))
    if path.suffix.lower() == ".mp4":
        write_video(path, shown, frame_rate(origin))
    else:
        write_picture(path, next(shown), image.orientation)
