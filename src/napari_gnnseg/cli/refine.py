"""``gnnseg refine``."""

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
from napari_gnnseg.cli import overlay as overlays
from napari_gnnseg.core.axes import axes_of_image, check_mask_axes, with_channels
from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.progress import reporting
from napari_gnnseg.io.arrays import file_of
from napari_gnnseg.io.atomic import atomic
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.movies import VIDEO_SUFFIXES, frame_paths, is_movie, read_mask, read_video, write_masks
from napari_gnnseg.io.outputs.checks import (
    Output,
    check_labels,
    check_output,
    check_overlay,
    finished_record,
    has_overlay,
    make_way,
    output_suffix,
)
from napari_gnnseg.io.outputs.provenance import Record, describe_model, make_record, refine_inputs
from napari_gnnseg.io.outputs.stamps import stamp_overlay
from napari_gnnseg.io.registry import STACK_SUFFIXES, open_image, read_image
from napari_gnnseg.io.source import Source, labels_like

log = logging.getLogger(__name__)
_RECORDED = ("axes", "trust", "kind", "window")


def run(source: list[Path], out: Path, *, format: str | None, overlay: Path | None, **options: Any) -> None:
    if not batch.is_batch(source) and format is None:
        record = _record_of(source[0], options["image"], options["also"], describe_model(options["model"]), options)
        with batch.reserving_all(out, overlay):
            _refine(source[0], Output(out, record), overlay=overlay, **options)
        return
    batch.check_folders([out, overlay])
    sources, movies, tools = batch.expand(source, [out, overlay]), options.pop("image"), options.pop("also")
    if any(out.resolve() == folder.resolve() for folder in (movies, *tools) if folder):
        raise ValueError(f"{out} holds inputs. Pass another folder for the refined masks.")
    names = batch.relative_names(sources)
    model, loaded_options = describe_model(options["model"]), batch.model_loader(options)

    def work(one: Path, refined: Path) -> bool:
        name = names[one].stem
        picture = overlay and overlay / f"{name}.mp4"
        image, also = movies and _named(movies, name), [_named(tool, name) for tool in tools]
        wanted = _record_of(one, image, also, model, options)
        with batch.reserving_all(refined, picture):
            record = None if options["overwrite"] else finished_record(refined, wanted)
            if record is None:
                _refine(one, Output(refined, wanted), overlay=picture, image=image, also=also, **loaded_options())
                return True
            if is_movie(refined) and len(frame_paths(refined)) != len(frame_paths(one)):
                raise ValueError(f"{refined} has another number of frames than {one}. Pass --overwrite to replace it.")
            if picture is None or has_overlay(picture, refined, record):
                return False
            _show(picture, Output(refined, record), image, options["axes"], options["kind"])
        return True

    suffixes = (f".{format}" if format else "" if is_movie(one) else ".tif" for one in sources)
    outs = [out / (names[one].stem + suffix) for one, suffix in zip(sources, suffixes, strict=True)]
    if failure := batch.for_each(sources, outs, work):
        raise ValueError(failure)


def _record_of(
    masks: Path, image: Path | None, also: Sequence[Path], model: Record | None, options: dict[str, Any]
) -> Record:
    return make_record("refine", refine_inputs(masks, image, also), model, {name: options[name] for name in _RECORDED})


def _named(top: Path, relative: str) -> Path:
    """Find the movie or the masks in the folder ``top`` that belong to the input with this ``relative`` name."""
    folder, name = (top / relative).parent, Path(relative).name
    found = [one for one in folder.iterdir() if batch.name_of(one) == name]
    if len(found) != 1:
        raise ValueError(f"{folder} holds {len(found)} files or folders named {name}, and must hold one")
    return found[0]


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
    out = output.path
    frames, inputs = source.is_dir() and is_movie(source), [source, *also, image]
    to_folder = frames and output_suffix(out) not in STACK_SUFFIXES
    check_output(out, None if to_folder else STACK_SUFFIXES, inputs)
    check_labels(out, "refine", overwrite)
    if overlay is not None:
        check_output(overlay, overlays.SUFFIXES, [out, *inputs])
        check_overlay(overlay, out, overwrite)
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
                make_way(out, "refine", overwrite)
                write_masks(out, refined, paths, output.record)
            else:
                _write_stack(output, refined, paths, overwrite)
    log.info("The refined masks are in %s", out)
    if overlay is not None:
        _show(overlay, output, image, axes, options["kind"])


def _write_stack(out: Output, frames: Iterator[np.ndarray], sources: Sequence[Path], overwrite: bool) -> None:
    from napari_gnnseg.io.outputs.destination import Destination

    first = next(frames)
    axes = check_mask_axes(shape := (len(sources), *first.shape), None)
    destination = Destination(out, Layout(shape, axes), first.dtype, overwrite, (), "refine")
    metadata = replace(labels_like(open_image(sources[0]), axes), provenance=out.record)
    with destination.filling(metadata) as stack:
        for t, frame in enumerate(chain([first], frames)):
            stack[t] = frame


def _show(overlay: Path, refined: Output, image: Path | None, axes: str | None, kind: str | None) -> None:
    """On the movie, if it has just these frames; or else on the masks themselves."""
    masks = file_of(refined.path, ids=True)
    assert masks is not None
    shape, movie = masks.data.shape, None if image is None else _stack(image, masks=False)
    axes = check_mask_axes(shape, axes or (masks.axes if "T" in (masks.axes or "") else None))
    shown = Source(masks.data, axes.replace("C", ""), None)
    with suppress(ValueError):
        if movie is not None:
            shown = Source(movie.data, axes_of_image(movie.data.shape, shape, with_channels(axes, movie.axes)), None)
    soft = kind == "probabilities" and masks.data.dtype.kind in "iu"
    with atomic(overlay) as partial:
        level = np.iinfo(masks.data.dtype).max / 2 if soft else None
        overlays.write_overlay(partial, image or refined.path, shown, masks.data, level=level)
        stamp_overlay(partial, refined.record)


def _refine_stack(
    source: Path, image: Path | None, also: Sequence[Path], axes: str | None, options: dict[str, Any]
) -> None:
    masks = open_image(source, ids=True)
    if axes is None and ("C" in (masks.axes or "") or (masks.axes is None and masks.data.shape[-1] in (3, 4))):
        raise ValueError(
            f"{source} has shape {masks.data.shape}, with colours or channels. Save masks with one channel."
        )
    # ImageJ calls the planes of a stack slices until it is told that they are frames.
    stored = masks.axes if masks.axes and "T" in masks.axes else None
    axes = check_mask_axes(masks.data.shape, axes or stored, str(source))
    movie = None if image is None else _stack(image, masks=False)
    others = [_stack(one, masks=True).data for one in also]
    gs.refine(masks, image=movie, also=others, axes=axes, **options)


def _stack(path: Path, *, masks: bool) -> ImageFile:
    found = file_of(path, ids=masks)
    assert found is not None
    return found


def _frames(path: Path, like: Sequence[Path], *, masks: bool) -> Iterable[np.ndarray]:
    """The frames at ``path``. In a folder that has all the names of ``like``, only those."""
    if path.is_dir() and is_movie(path):
        named = {one.stem: one for one in frame_paths(path)}
        paths = [named[one.stem] for one in like] if like and all(one.stem in named for one in like) else named.values()
        return map(read_mask if masks else lambda one: _channels_last(read_image(one)), paths)
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return read_video(path)
    file = open_image(path, ids=masks)
    if file.axes is None or file.axes[0] == "C":
        return _channels_last(replace(file, data=np.asarray(file.data))) if file.axes else file.data
    return (_channels_last(replace(file, data=frame, axes=file.axes[1:])) for frame in file.data)


def _channels_last(image: ImageFile) -> np.ndarray:
    return np.moveaxis(image.data, image.axes.index("C"), -1) if image.axes and "C" in image.axes else image.data
