"""Movies that are read one frame at a time: folders of frames, and video files."""

import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from napari_gnnseg.atomic import WriteError
from napari_gnnseg.files import TIFF_SUFFIXES, read_image, write_labels

VIDEO_SUFFIXES = (".mp4", ".mov", ".avi", ".mkv")
_FRAME_SUFFIXES = (*TIFF_SUFFIXES, ".png", ".jpg", ".jpeg", ".bmp", ".webp")
_CHANNEL_PLACES = np.array([1 << 16, 1 << 8, 1], np.uint32)


def frame_paths(folder: Path) -> list[Path]:
    """The folder's pictures, with the numbers in their names in numeric order. Hidden files do not count."""
    paths = [x for x in folder.iterdir() if x.suffix.lower() in _FRAME_SUFFIXES and not x.name.startswith(".")]
    if not paths:
        raise ValueError(f"{folder} holds no TIFF, PNG, JPEG, BMP or WebP frame.")
    if len({path.stem for path in paths}) < len(paths):
        raise ValueError(f"{folder} holds frames of one name in several formats. Keep one of each.")
    return sorted(paths, key=lambda x: [int(p) if i % 2 else p for i, p in enumerate(re.split(r"(\d+)", x.stem))])


def read_video(path: Path) -> Iterator[np.ndarray]:
    """Each frame as RGB."""
    capture = cv2.VideoCapture(str(path.resolve()))
    try:
        if not capture.isOpened():
            raise ValueError(f"cannot read {path}: it is missing, damaged or not a video")
        while (frame := capture.read()[1]) is not None:
            yield frame[..., ::-1]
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
    """Write each mask under the name of its source, and with its palette. ``folder`` changes once all are written."""
    names = {source.stem for source in sources}
    if stale := [x for x in folder.glob("[!.]*") if x.suffix.lower() in _FRAME_SUFFIXES and x.stem not in names]:
        raise ValueError(f"{folder} holds other frames, such as {stale[0].name}. Pass another folder.")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(".partial", ".", folder.parent))
        try:
            for mask, source in zip(masks, sources, strict=True):
                _write_mask(partial / source.name, mask, source)
            folder.mkdir(exist_ok=True)
            for path in partial.iterdir():
                path.replace(folder / path.name)
        finally:
            shutil.rmtree(partial)
    except OSError as error:
        raise WriteError(f"cannot write {folder}: {error.strerror or error}") from error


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
