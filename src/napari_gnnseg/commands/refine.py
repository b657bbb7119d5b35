"""``gnnseg refine``."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import napari_gnnseg as gs
from napari_gnnseg.axes import check_mask_axes
from napari_gnnseg.commands.outputs import check_output
from napari_gnnseg.files import TIFF_SUFFIXES, ImageFile, read_image, write_labels
from napari_gnnseg.movies import VIDEO_SUFFIXES, frame_paths, is_movie, read_mask, read_video, write_masks
from napari_gnnseg.progress import reporting

log = logging.getLogger(__name__)


def run(
    source: Path, out: Path, *, image: Path | None, also: list[Path], axes: str | None, overwrite: bool, **options: Any
) -> None:
    to_folder = source.is_dir() and out.suffix.lower() not in TIFF_SUFFIXES
    check_output(out, None if to_folder else TIFF_SUFFIXES, [source, *also, *filter(None, [image])], overwrite)
    if out.resolve().parent == source.resolve() and not to_folder:
        raise ValueError(f"cannot write {out}: it would count as one of the frames in {source}")
    if not source.is_dir():
        write_labels(out, _refine_stack(source, image, also, axes, options))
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
                write_masks(out, refined, paths)
            else:
                stack = np.stack(list(refined))
                write_labels(out, replace(read_image(paths[0]), data=stack, axes=check_mask_axes(stack.shape, None)))
    log.info("The refined masks are in %s", out)


def _refine_stack(
    source: Path, image: Path | None, also: Sequence[Path], axes: str | None, options: dict[str, Any]
) -> ImageFile:
    masks = read_image(source, ids=True)
    if axes is None and ("C" in (masks.axes or "") or (masks.axes is None and masks.data.shape[-1] in (3, 4))):
        raise ValueError(
            f"{source} has shape {masks.data.shape}, with colours or channels. Save masks with one channel."
        )
    # ImageJ calls the planes of a stack slices until it is told that they are frames.
    stored = masks.axes if masks.axes and "T" in masks.axes else None
    axes = check_mask_axes(masks.data.shape, axes or stored, str(source))
    movie = None if image is None else _stack(image, masks=False)
    if movie is not None and "C" not in axes and "C" in (movie.axes or ""):
        place = (movie.axes or "").index("C")
        axes = axes[:place] + "C" + axes[place:]
    others = [_stack(one, masks=True).data for one in also]
    refined = gs.refine(masks.data, image=None if movie is None else movie.data, also=others, axes=axes, **options)
    spacing = {letter: size for letter, size in (masks.spacing or {}).items() if letter in axes}
    return replace(masks, data=refined, axes=axes.replace("C", ""), spacing=spacing)


def _stack(path: Path, *, masks: bool) -> ImageFile:
    if not is_movie(path):
        return read_image(path, ids=masks)
    frames = list(_frames(path, [], masks=masks))
    if len(shapes := {frame.shape for frame in frames}) != 1:
        raise ValueError(f"{path} has frames of the shapes {sorted(shapes)}. They must have one shape.")
    return ImageFile(np.stack(frames))


def _frames(path: Path, like: Sequence[Path], *, masks: bool) -> Iterable[np.ndarray]:
    """The frames at ``path``. In a folder that has all the names of ``like``, only those."""
    if path.is_dir():
        named = {one.stem: one for one in frame_paths(path)}
        paths = [named[one.stem] for one in like] if like and all(one.stem in named for one in like) else named.values()
        return map(read_mask if masks else lambda one: _channels_last(read_image(one)), paths)
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return read_video(path)
    return _channels_last(read_image(path, ids=masks))


def _channels_last(image: ImageFile) -> np.ndarray:
    return np.moveaxis(image.data, image.axes.index("C"), -1) if image.axes and "C" in image.axes else image.data
