"""Movies that are read one frame at a time: folders of frames, and video files."""

import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from napari_gnnseg.atomic import writing
from napari_gnnseg.axes import default_axes
from napari_gnnseg.files import TIFF_SUFFIXES, is_zarr, read_image, write_labels
from napari_gnnseg.formats.image_file import ImageFile
from napari_gnnseg.lazy import Frames

VIDEO_SUFFIXES = (".mp4", ".mov", ".avi", ".mkv")
FRAME_SUFFIXES = (*TIFF_SUFFIXES, ".png", ".jpg", ".jpeg", ".bmp", ".webp")
_USUAL_RATE = 25.0
_CHANNEL_PLACES = np.array([1 << 16, 1 << 8, 1], np.uint32)


def frame_paths(folder: Path) -> list[Path]:
    """The folder's pictures, with the numbers in their names in numeric order. Hidden files do not count."""
    paths = [x for x in folder.iterdir() if x.suffix.lower() in FRAME_SUFFIXES and not x.name.startswith(".")]
    if not paths:
        raise ValueError(f"{folder} holds no TIFF, PNG, JPEG, BMP or WebP frame.")
    if len({path.stem for path in paths}) < len(paths):
        raise ValueError(f"{folder} holds frames of one name in several formats. Keep one of each.")
    return sorted(paths, key=lambda x: [int(p) if i % 2 else p for i, p in enumerate(re.split(r"(\d+)", x.stem))])


def is_movie(path: Path) -> bool:
    return (path.is_dir() and not is_zarr(path)) or path.suffix.lower() in VIDEO_SUFFIXES


def open_movie(path: Path, *, ids: bool = False) -> ImageFile:
    """A video or a folder of frames, which is read only as its frames are asked for."""
    if not path.is_dir():
        with _capture(path) as capture:
            # The count in the header may be a guess.
            promised, rate = capture.get(cv2.CAP_PROP_FRAME_COUNT), capture.get(cv2.CAP_PROP_FPS)
            times = [capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 for _ in iter(capture.grab, False)]
        if 0 < max(count := len(times), max(times, default=0) * rate) < 0.8 * promised - 2:
            raise ValueError(f"cannot read {path}: it is truncated after {count} of {promised:.0f} frames")
        if not count:
            raise ValueError(f"cannot read {path}: it has no frame that can be decoded")
        shape = count, *next(read_video(path)).shape
        return ImageFile(Frames(shape, np.uint8, partial(read_video, path.resolve()), seek=False), "TYXC")
    paths = frame_paths(path)
    first = read_image(paths[0], ids=ids)
    frame = read_mask(paths[0]) if ids else first.data
    axes = first.axes or default_axes(frame.shape)
    read = partial(_read_frames, [one.absolute() for one in paths], ids, frame.shape, frame.dtype)
    data = Frames((len(paths), *frame.shape), frame.dtype, read)
    return replace(first, data=data, axes=None if axes is None or "T" in axes else "T" + axes, opacity=not first.axes)


def _read_frames(
    paths: Sequence[Path], ids: bool, shape: tuple[int, ...], dtype: np.dtype, start: int
) -> Iterator[np.ndarray]:
    for one in paths[start:]:
        frame = read_mask(one) if ids else read_image(one).data
        if (frame.shape, frame.dtype) != (shape, dtype):
            raise ValueError(
                f"{one} is {frame.dtype} of shape {frame.shape}, but {paths[0].name} is {dtype} of shape {shape}. "
                "The frames of a movie must be alike."
            )
        yield frame


def read_video(path: Path, start: int = 0) -> Iterator[np.ndarray]:
    """Each frame from ``start`` on, as RGB."""
    with _capture(path) as capture:
        # Seeking is by time, so it can miss the frame where their rate varies.
        for _ in range(start):
            capture.grab()
        while (frame := capture.read()[1]) is not None:
            yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)


def frame_rate(path: Path) -> float:
    """That of a video, or a usual one."""
    if path.is_dir() or not is_movie(path):
        return _USUAL_RATE
    with _capture(path) as capture:
        return rate if 0 < (rate := capture.get(cv2.CAP_PROP_FPS)) < 1000 else _USUAL_RATE


def write_video(path: Path, pictures: Iterable[np.ndarray], rate: float) -> None:
    """Write RGB ``pictures`` as MPEG-4."""
    writer, count = cv2.VideoWriter(), 0
    try:
        for count, picture in enumerate(pictures, 1):
            # The codec would drop an odd last row or column.
            even = np.pad(picture[..., ::-1], [(0, side % 2) for side in (*picture.shape[:2], 0)], mode="edge")
            if count == 1:
                writer.open(str(path.resolve()), cv2.VideoWriter.fourcc(*"mp4v"), rate, even.shape[1::-1])
            writer.write(np.ascontiguousarray(even))
    finally:
        writer.release()
    # OpenCV reports no failure to write.
    if cv2.VideoCapture(str(path.resolve())).get(cv2.CAP_PROP_FRAME_COUNT) != count:
        raise OSError("the disk is full, or the frames' size does not suit a video")


@contextmanager
def _capture(path: Path) -> Iterator[cv2.VideoCapture]:
    capture = cv2.VideoCapture(str(path.resolve()))
    try:
        if not capture.isOpened():
            raise ValueError(f"cannot read {path}: it is missing, damaged or not a video")
        yield capture
    finally:
        capture.release()


def read_mask(path: Path, *, soft: bool = False) -> np.ndarray:
    """A frame's ids, or ``soft`` probabilities. In a colour picture each colour is an id, and black is background."""
    frame = read_image(path, ids=True)
    data = frame.data
    if frame.axes is not None or data.ndim != 3 or data.shape[2] > 4:
        return data
    if data.shape[2] == 4:
        colours, opacity = data[..., :3], data[..., 3:]
        # Black on a transparent ground is a mask too.
        data = colours * (opacity > 0) if colours.any() or opacity.all() else opacity.repeat(3, 2)
    return data[..., 0] if soft else (data @ _CHANNEL_PLACES).astype(np.uint32)


def write_masks(folder: Path, masks: Iterable[np.ndarray], sources: Sequence[Path]) -> None:
    """Write each mask under the name of its source, and with its palette."""
    with _filling(folder, [source.stem for source in sources]) as place:
        for mask, source in zip(masks, sources, strict=True):
            _write_mask(place / source.name, mask, source)


def write_frames(folder: Path, labels: ImageFile, names: Sequence[str]) -> None:
    """Write each frame of ``labels``, whose first axis is T, as a 16-bit PNG; or as a TIFF, if it is a volume."""
    suffix = ".png" if labels.data.ndim == 3 else ".tif"
    with _filling(folder, names) as place:
        for frame, name in zip(labels.data, names, strict=True):
            write_labels(place / (name + suffix), replace(labels, data=frame, axes=(labels.axes or "")[1:]))


def check_no_other_frames(folder: Path, names: Iterable[str]) -> None:
    own = set(names)
    if stale := [x for x in folder.glob("[!.]*") if x.suffix.lower() in FRAME_SUFFIXES and x.stem not in own]:
        raise ValueError(f"{folder} holds other frames, such as {stale[0].name}. Pass another folder.")


@contextmanager
def _filling(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """A place for the frames of these ``names``. ``folder`` changes once all are written."""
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


def _write_mask(path: Path, mask: np.ndarray, source: Path) -> None:
    if path.suffix.lower() in TIFF_SUFFIXES:
        write_labels(path, replace(read_image(source, ids=True), data=mask, axes="ZYX"[-mask.ndim :]))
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
    # JPEG would change the ids.
    picture.save(path.with_suffix(".png"))
