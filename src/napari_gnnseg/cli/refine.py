"""``gnnseg refine``: cleaning the masks in files."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

import napari_gnnseg as gs
from napari_gnnseg.cli import batch
from napari_gnnseg.cli.overlay import check_overlay_path, write_overlay
from napari_gnnseg.cli.partners import Partners
from napari_gnnseg.core.axes import axes_of_image, check_mask_axes, with_channels
from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.progress import reporting
from napari_gnnseg.io.atomic import atomic
from napari_gnnseg.io.formats import STACK_SUFFIXES, VIDEO, format_of
from napari_gnnseg.io.formats.video import read_video
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.movies import frame_paths, is_frame_folder, is_movie, open_movie, read_mask, write_masks
from napari_gnnseg.io.outputs import checks
from napari_gnnseg.io.outputs.checks import Output
from napari_gnnseg.io.outputs.provenance import Record, describe_model, make_record, refine_inputs
from napari_gnnseg.io.registry import open_image, read_image
from napari_gnnseg.io.source import Source, labels_like, named_axes

log = logging.getLogger(__name__)
_RECORDED = ("axes", "trust", "kind", "window")


def run(source: list[Path], out: Path, *, format: str | None, overlay: Path | None, **options: Any) -> None:
    """Refine the masks of one movie or of a batch of them. The arguments are the command's options."""
    if batch.is_batch(source) or format is not None:
        _refine_many(source, out, format, overlay, **options)
        return
    record = _record_of(source[0], options["image"], options["also"], describe_model(options["model"]), options)
    with batch.reserving_all(out, overlay):
        _refine(source[0], Output(out, record), overlay=overlay, **options)


def _refine_many(patterns: list[Path], out: Path, format: str | None, overlay: Path | None, **options: Any) -> None:
    """Refine each input whose result is not yet in the folder ``out``, and add any overlay that is missing."""
    batch.check_folders([out, overlay])
    sources = batch.expand(patterns, [out, overlay])
    movies, tools = options.pop("image"), options.pop("also")
    if any(out.resolve() == folder.resolve() for folder in (movies, *tools) if folder):
        raise ValueError(f"{out} holds inputs. Pass another folder for the refined masks.")
    movies, tools = movies and Partners(movies), [Partners(tool) for tool in tools]
    names = batch.relative_names(sources)
    model, loaded_options = describe_model(options["model"]), batch.model_loader(options)

    def work(one: Path, refined: Path) -> bool:
        name = names[one].stem
        picture = overlay and overlay / f"{name}.mp4"
        image, also = movies.find(name) if movies else None, [tool.find(name) for tool in tools]
        wanted = _record_of(one, image, also, model, options)
        with batch.reserving_all(refined, picture):
            record = None if options["overwrite"] else checks.finished_record(refined, wanted)
            if record is None:
                _refine(one, Output(refined, wanted), overlay=picture, image=image, also=also, **loaded_options())
                return True
            if is_movie(refined) and len(frame_paths(refined)) != len(frame_paths(one)):
                raise ValueError(f"{refined} has another number of frames than {one}. Pass --overwrite to replace it.")
            if picture is None or checks.has_overlay(picture, refined, record):
                return False
            _write_overlay(picture, Output(refined, record), image, options["axes"], options["kind"])
        return True

    suffixes = (f".{format}" if format else "" if is_movie(one) else ".tif" for one in sources)
    outs = [out / (names[one].stem + suffix) for one, suffix in zip(sources, suffixes, strict=True)]
    batch.for_each(sources, outs, work)


def _record_of(
    masks: Path, image: Path | None, also: Sequence[Path], model: Record | None, options: dict[str, Any]
) -> Record:
    """Return the record of refining these files with the command's ``options``."""
    return make_record("refine", refine_inputs(masks, image, also), model, {name: options[name] for name in _RECORDED})


def _refine(
    source: Path,
    output: Output,
    *,
    image: Path | None,
    also: list[Path],
    axes: str | None,
    overlay: Path | None,
    overwrite: bool,
    **options: Any,
) -> None:
    """Check the outputs, which the caller has reserved, and write the refined masks of one movie and their overlay."""
    out = output.path
    frames, inputs = is_frame_folder(source), [source, *also, image]
    to_folder = frames and checks.output_suffix(out) not in STACK_SUFFIXES
    checks.check_output(out, None if to_folder else STACK_SUFFIXES, inputs)
    checks.check_labels(out, "refine", overwrite)
    check_overlay_path(overlay, out, inputs, overwrite)
    if not frames:
        _refine_stack(source, image, also, axes, options | {"out": output, "overwrite": overwrite})
    elif axes is not None:
        raise ValueError("--axes describes a stack. In a folder, each file is one frame: YX or ZYX.")
    else:
        paths = frame_paths(source)
        with reporting(True) as report:
            refined = gs.refine_stream(
                (read_mask(path, soft=options["kind"] == "probabilities") for path in paths),
                image=None if image is None else _frames(image, paths, masks=False),
                also=[_frames(one, paths, masks=True) for one in also],
                progress=lambda stage, done, _: report(stage, done, len(paths)),
                **options,
            )
            if to_folder:
                checks.make_way(out, "refine", overwrite)
                write_masks(out, refined, paths, output.record)
            else:
                _write_stack(output, refined, paths, overwrite)
    log.info("The refined masks are in %s", out)
    if overlay is not None:
        _write_overlay(overlay, output, image, axes, options["kind"])


def _write_stack(out: Output, frames: Iterator[np.ndarray], sources: Sequence[Path], overwrite: bool) -> None:
    """Write the refined frames of a folder as one file, calibrated like the first of their ``sources``."""
    from napari_gnnseg.io.outputs.destination import Destination

    first = next(frames)
    axes = check_mask_axes(shape := (len(sources), *first.shape), None)
    destination = Destination(out, Layout(shape, axes), first.dtype, overwrite, (), "refine")
    metadata = replace(labels_like(open_image(sources[0]), axes), provenance=out.record)
    with destination.filling(metadata) as stack:
        for t, frame in enumerate(chain([first], frames)):
            stack[t] = frame


def _write_overlay(overlay: Path, refined: Output, image: Path | None, axes: str | None, kind: str | None) -> None:
    """Draw the refined masks on the movie if it has the same frames, and otherwise on the masks themselves."""
    masks = open_movie(refined.path, ids=True)
    shape, movie = masks.data.shape, None if image is None else open_movie(image)
    axes = check_mask_axes(shape, axes or named_axes(masks, movie=True))
    shown = Source(masks.data, axes.replace("C", ""), None)
    with suppress(ValueError):
        if movie is not None:
            shown = Source(movie.data, axes_of_image(movie.data.shape, shape, with_channels(axes, movie.axes)), None)
    soft = kind == "probabilities" and masks.data.dtype.kind in "iu"
    with atomic(overlay) as partial:
        level = np.iinfo(masks.data.dtype).max / 2 if soft else None
        write_overlay(partial, image or refined.path, shown, masks.data, refined.record, level=level)


def _refine_stack(
    source: Path, image: Path | None, also: Sequence[Path], axes: str | None, options: dict[str, Any]
) -> None:
    """Refine masks that are stored in one file."""
    masks = open_image(source, ids=True)
    shape = masks.data.shape
    has_channels = shape[-1] in (3, 4) if masks.axes is None else "C" in masks.axes
    if axes is None and has_channels:
        raise ValueError(f"{source} has shape {shape}, with colours or channels. Save masks with one channel.")
    axes = check_mask_axes(shape, axes or named_axes(masks, movie=True), str(source))
    movie = None if image is None else open_movie(image)
    others = [open_movie(one, ids=True).data for one in also]
    gs.refine(masks, image=movie, also=others, axes=axes, **options)


def _frames(path: Path, like: Sequence[Path], *, masks: bool) -> Iterable[np.ndarray]:
    """Return the frames at ``path``, with channels last.

    From a folder that has all the names in ``like``, only the frames with those names are taken.
    """
    if is_frame_folder(path):
        named = {one.stem: one for one in frame_paths(path)}
        paths = [named[one.stem] for one in like] if like and all(one.stem in named for one in like) else named.values()
        return map(read_mask if masks else lambda one: _channels_last(read_image(one)), paths)
    if format_of(path) is VIDEO:
        return read_video(path)
    file = open_image(path, ids=masks)
    if file.axes is None or file.axes[0] == "C":
        return _channels_last(replace(file, data=np.asarray(file.data))) if file.axes else file.data
    return (_channels_last(replace(file, data=frame, axes=file.axes[1:])) for frame in file.data)


def _channels_last(image: ImageFile) -> np.ndarray:
    return np.moveaxis(image.data, image.axes.index("C"), -1) if image.axes and "C" in image.axes else image.data
