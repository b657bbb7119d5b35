"""Movies that are read one frame at a time: folders with a file for each frame, and videos."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from napari_gnnseg.core.axes import default_axes
from napari_gnnseg.core.tracked import Parents, carrying
from napari_gnnseg.io.atomic import writing
from napari_gnnseg.io.checksums import with_checksum
from napari_gnnseg.io.formats import FRAME_SUFFIXES, TIFF, VIDEO, format_of, is_zarr
from napari_gnnseg.io.formats.pillow import write_picture
from napari_gnnseg.io.frame_names import are_frames, split_numbers
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.lazy import Frames, naming
from napari_gnnseg.io.registry import open_image, read_image, write_labels

_CHANNEL_PLACES = np.array([1 << 16, 1 << 8, 1], np.uint32)


def is_frame_folder(path: Path) -> bool:
    """Return whether the path is a folder, and not a zarr store."""
    return path.is_dir() and not is_zarr(path)


def is_movie(path: Path) -> bool:
    """Return whether the path is a folder of frames or a video."""
    return is_frame_folder(path) or format_of(path) is VIDEO


def open_movie(path: Path, *, ids: bool = False, series: int | None = None) -> ImageFile:
    """Open a folder of frames as one lazy stack, or any other path as `open_image` does."""
    return _open_frames(path, ids) if is_frame_folder(path) else open_image(path, ids=ids, series=series)


def frames_in(folder: Path) -> list[Path]:
    """Return the files in a folder that count as frames, in no order. Hidden files do not count."""
    return [path for path in folder.glob("[!.]*") if path.suffix.lower() in FRAME_SUFFIXES]


def frame_paths(folder: Path) -> list[Path]:
    """Return the folder's pictures, with the numbers in their names in numeric order. Hidden files do not count."""
    paths = [x for x in folder.iterdir() if x.suffix.lower() in FRAME_SUFFIXES and not x.name.startswith(".")]
    if not paths:
        raise ValueError(f"{folder} holds no TIFF, PNG, JPEG, BMP or WebP frame.")
    if len({path.stem for path in paths}) < len(paths):
        raise ValueError(f"{folder} holds frames of one name in several formats. Keep one of each.")
    return sorted(paths, key=lambda x: [int(p) if i % 2 else p for i, p in enumerate(split_numbers(x.stem))])


def _open_frames(folder: Path, ids: bool) -> ImageFile:
    """Return the folder's pictures as one lazy stack, whose first axis is T if they are numbered as frames.

    Masks and labels, which are read with ``ids``, are a movie whatever their names, as an array of them is.
    """
    paths = frame_paths(folder)
    first = read_image(paths[0], ids=ids)
    frame = read_mask(paths[0]) if ids else first.data
    read = partial(_read_frames, [one.absolute() for one in paths], ids, frame.shape, frame.dtype)
    data = Frames((len(paths), *frame.shape), frame.dtype, read)
    stack = replace(first, data=data, axes=None, coarser=(), opacity=not first.axes)
    if ids and (listed := _listed_parents(folder)) is not None:
        stack = stack.recording(listed)
    carrying(data, stack.parents)
    frame_axes = first.axes or default_axes(frame.shape)
    if frame_axes is None or "T" in frame_axes:
        return stack
    if ids or are_frames([path.stem for path in paths]):
        return replace(stack, axes="T" + frame_axes)
    return replace(stack, axes_question=_question(folder, paths, frame_axes))


def _listed_parents(folder: Path) -> Parents | None:
    """Return the parents in the folder's list of tracks, if it has the layout of the Cell Tracking Challenge."""
    for path in (folder / "res_track.txt", folder / "man_track.txt"):
        if path.is_file():
            with naming(path):
                rows = [line.split() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
                return {int(track): [int(parent)] for track, _, _, parent in rows if int(parent)}
    return None


def _question(folder: Path, paths: Sequence[Path], frame_axes: str) -> str:
    """Return the error that asks what a folder holds, if its names are not those of frames."""
    names = ", ".join(path.name for path in paths[:3]) + (", ..." if len(paths) > 3 else "")
    as_volume = "" if "Z" in frame_axes else f", to Z{frame_axes} for the planes of a volume"
    return (
        f"{folder} holds {names}, which are not numbered as frames. Are they separate images or one movie? "
        f'For separate images, give the command a pattern such as "{folder / f"*{paths[0].suffix}"}". '
        f"Or set axes to T{frame_axes} for a movie{as_volume}, or to I{frame_axes} for a stack of unrelated images."
    )


def _read_frames(
    paths: Sequence[Path], ids: bool, shape: tuple[int, ...], dtype: np.dtype, start: int
) -> Iterator[np.ndarray]:
    for one in paths[start:]:
        frame = read_mask(one) if ids else read_image(one).data
        if (frame.shape, frame.dtype) != (shape, dtype):
            raise ValueError(
                f"{one} is {frame.dtype} of shape {frame.shape}, but {paths[0].name} is {dtype} of shape {shape}. "
                "The frames of a movie must be alike. For separate images, give the command a pattern."
            )
        yield frame


def read_mask(path: Path, *, soft: bool = False) -> np.ndarray:
    """Return a frame's ids, or ``soft`` probabilities. In a colour picture each colour is an id, and black is 0."""
    frame = read_image(path, ids=True)
    data = frame.data
    if frame.axes is not None or data.ndim != 3 or data.shape[2] > 4:
        return data
    if data.shape[2] == 4:
        colours, opacity = data[..., :3], data[..., 3:]
        # Black on a transparent ground is a mask too.
        data = colours * (opacity > 0) if colours.any() or opacity.all() else opacity.repeat(3, 2)
    return data[..., 0] if soft else (data @ _CHANNEL_PLACES).astype(np.uint32)


def write_masks(
    folder: Path, masks: Iterable[np.ndarray], sources: Sequence[Path], provenance: dict[str, Any] | None = None
) -> None:
    """Write each mask under the name of its source, and with its palette."""
    with _filling(folder, [source.stem for source in sources]) as place:
        for mask, source in zip(masks, sources, strict=True):
            _write_mask(place / source.name, mask, source, provenance)


def write_frames(folder: Path, labels: ImageFile, names: Sequence[str]) -> None:
    """Write each frame of ``labels``, whose first axis is T, as a 16-bit PNG; or as a TIFF, if it is a volume."""
    suffix = ".png" if labels.data.ndim == 3 else ".tif"
    with _filling(folder, names) as place:
        # Only the first frame records the parents, which may be many.
        records = chain([labels], repeat(labels.recording(None)))
        for frame, name, recorded in zip(labels.data, names, records, strict=False):
            one = replace(recorded, data=frame, axes=(labels.axes or "")[1:])
            write_labels(place / (name + suffix), with_checksum(one))


def check_no_other_frames(folder: Path, names: Iterable[str]) -> None:
    """Raise if ``folder`` holds frames with other ``names``, which would mix with those about to be written."""
    own = set(names)
    if stale := [path for path in frames_in(folder) if path.stem not in own]:
        raise ValueError(f"{folder} holds other frames, such as {stale[0].name}. Pass another folder.")


@contextmanager
def _filling(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """Yield a place for the frames of these ``names``. ``folder`` changes once all are written."""
    check_no_other_frames(folder, names)
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        unfinished = Path(tempfile.mkdtemp(".partial", ".", folder.parent))
        try:
            yield unfinished
            folder.mkdir(exist_ok=True)
            for path in unfinished.iterdir():
                path.replace(folder / path.name)
        finally:
            shutil.rmtree(unfinished)


def _write_mask(path: Path, mask: np.ndarray, source: Path, provenance: dict[str, Any] | None) -> None:
    """Write one mask in the form of its ``source``: a calibrated TIFF, or a PNG with the same palette or colours."""
    if path.suffix.lower() in TIFF.suffixes:
        calibrated = replace(read_image(source, ids=True), data=mask, axes="ZYX"[-mask.ndim :], provenance=provenance)
        name = path if path.suffix.lower() in TIFF.label_suffixes else path.with_suffix(".tif")
        write_labels(name, with_checksum(calibrated))
        return
    with Image.open(source) as original:
        if mask.dtype == np.uint32:
            picture = Image.fromarray((mask[..., None] // _CHANNEL_PLACES).astype(np.uint8))
        else:
            picture = Image.fromarray(mask)
        if original.mode == "P" and picture.mode == "L":
            # A frame's palette may stop at its own last id.
            palette = original.getpalette() or []
            picture.putpalette(palette + [index // 3 for index in range(len(palette), 768)])
    stored = with_checksum(ImageFile(np.asarray(picture), provenance=provenance))
    # JPEG would change the ids.
    write_picture(path.with_suffix(".png"), picture, provenance=stored.provenance, effort=6)
