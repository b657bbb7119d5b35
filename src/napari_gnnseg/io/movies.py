"""Movies that are read one frame at a time. This module chooses between folders of frames and video files."""

from pathlib import Path

from napari_gnnseg.io.formats.video import VIDEO_SUFFIXES, open_video, read_video, write_video
from napari_gnnseg.io.frame_folder import (
    FRAME_SUFFIXES,
    check_no_other_frames,
    frame_paths,
    open_frames,
    read_mask,
    write_frames,
    write_masks,
)
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.registry import is_zarr

__all__ = [
    "FRAME_SUFFIXES",
    "VIDEO_SUFFIXES",
    "check_no_other_frames",
    "frame_paths",
    "is_movie",
    "open_movie",
    "read_mask",
    "read_video",
    "write_frames",
    "write_masks",
    "write_video",
]


def is_movie(path: Path) -> bool:
    """Return whether the path names a video, or a folder that is not a zarr store."""
    return (path.is_dir() and not is_zarr(path)) or path.suffix.lower() in VIDEO_SUFFIXES


def open_movie(path: Path, *, ids: bool = False) -> ImageFile:
    """Open a video or a folder of frames, which is read only as its frames are asked for."""
    return open_frames(path, ids=ids) if path.is_dir() else open_video(path)
