"""Video files, through PyAV, which is imported only when one is read or written."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from napari_gnnseg.io.channels import COLOURS
from napari_gnnseg.io.formats import VIDEO, format_of
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.lazy import Frames, naming

if TYPE_CHECKING:
    from av import VideoFormat, VideoFrame, VideoStream
    from av.container import InputContainer

_USUAL_RATE = 25.0
_BT601 = 6
"""FFmpeg's number for the colour matrix with which it turns RGB into YUV."""


def open_video(path: Path, *_: object) -> ImageFile:
    """Return a video as lazy TYXC frames, with one channel if it is stored as grey."""
    with _opened(path) as (container, stream):
        size, expected_size = path.stat().st_size, _expected_size(path, container, stream)
        if size < expected_size:
            raise ValueError(f"it is truncated after {size:,} of at least {expected_size:,} bytes")
        # The header's count includes frames that a trim has hidden, and some formats have none.
        count = sum(1 for _frame in _decoded(container, stream))
        if count == 0:
            raise ValueError("it has no frame that can be decoded")
    first = next(read_video(path))
    frames = Frames((count, *first.shape), first.dtype, partial(read_video, path.resolve()), seek=False)
    return ImageFile(frames, "TYXC", channel_names=COLOURS[:3])


def read_video(path: Path, start: int = 0) -> Iterator[np.ndarray]:
    """Yield each stored frame from ``start`` on as YXC, with all its bits, and turned as a player shows it."""
    from av.video.reformatter import VideoReformatter

    with _opened(path) as (container, stream):
        frames = _decoded(container, stream)
        if (first := next(frames, None)) is None:
            return
        reformatter, pixel_format = VideoReformatter(), _array_format(first.format)
        matrix = _display_matrix(first)
        # Seeking is by time, so it can miss the frame where their rate varies.
        for frame in islice(chain([first], frames), start, None):
            pixels = reformatter.reformat(frame, first.width, first.height, pixel_format).to_ndarray()
            yield _as_displayed(np.atleast_3d(pixels), matrix)


def frame_rate(path: Path) -> float:
    """Return a video's mean number of frames per second, or a usual rate for any other input."""
    if format_of(path) is not VIDEO:
        return _USUAL_RATE
    with _opened(path) as (_, stream):
        rate = float(stream.average_rate or stream.guessed_rate or 0)
    return rate if 0 < rate < 1000 else _USUAL_RATE


def write_video(path: Path, pictures: Iterable[np.ndarray], rate: float) -> None:
    """Write 8-bit RGB ``pictures`` as browsers play them: H.264 in yuv420p, with the index at the file's start."""
    import av

    with av.open(str(path.resolve()), "w", container_options={"movflags": "+faststart"}) as container:
        stream = container.add_stream("h264", Fraction(rate).limit_denominator(1001), {"crf": "18"})
        stream.pix_fmt = "yuv420p"
        stream.codec_context.colorspace = _BT601
        for number, picture in enumerate(pictures):
            # yuv420p stores one colour for 2x2 pixels, so an odd last row or column is repeated.
            height, width = picture.shape[:2]
            even = np.pad(picture, [(0, height % 2), (0, width % 2), (0, 0)], mode="edge")
            if number == 0:
                stream.height, stream.width = even.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(even), "rgb24")))
        container.mux(stream.encode())


@contextmanager
def _opened(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    """Open the file and its main video stream. Any error in the block gets the file's name."""
    import av

    with naming(path):
        try:
            with av.open(str(path.resolve()), metadata_errors="ignore") as container:
                stream = container.streams.best("video")
                if not isinstance(stream, av.VideoStream):
                    raise ValueError("it holds no video")
                yield container, stream
        except (av.InvalidDataError, av.EOFError) as error:
            raise ValueError("it is truncated, damaged or not a video") from error


def _decoded(container: InputContainer, stream: VideoStream) -> Iterator[VideoFrame]:
    for packet in container.demux(stream):
        if packet.is_corrupt:
            raise ValueError("it is truncated or damaged within a frame")
        yield from packet.decode()


def _array_format(stored: VideoFormat) -> str:
    """Return the name of the grey or RGB pixel format that keeps all the bits of the ``stored`` one."""
    if stored.name.startswith("gray"):
        return stored.name
    return "rgb48le" if max(component.bits for component in stored.components) > 8 else "rgb24"


def _display_matrix(frame: VideoFrame) -> np.ndarray:
    """Return the 2x2 matrix by which a player multiplies a pixel's (x, y), as for a phone that was held upright."""
    stored = frame.side_data.get("DISPLAYMATRIX")
    return np.eye(2) if stored is None else np.frombuffer(bytes(stored), np.int32).reshape(3, 3)[:2, :2]


def _as_displayed(pixels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Turn and mirror a frame by the quarter turn that is nearest to the display ``matrix``."""
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        pixels, matrix = pixels.swapaxes(0, 1), matrix[::-1]
    x_step, y_step = np.where(matrix.diagonal() < 0, -1, 1)
    return np.ascontiguousarray(pixels[::y_step, ::x_step])


def _expected_size(path: Path, container: InputContainer, stream: VideoStream) -> int:
    """Return the least number of bytes that the whole file has, by its own header or index.

    FFmpeg reads a truncated file as a shorter one. Durations cannot tell the two apart, because trimming, a longer
    sound track and a variable frame rate all make them differ from the frames'.
    """
    with path.open("rb") as file:
        if container.format.name == "avi":
            return _riff_size(file)
        if container.format.name.startswith("matroska"):
            return _matroska_size(file)
    return max((entry.pos + entry.size for entry in stream.index_entries), default=0)


def _riff_size(file: BinaryIO) -> int:
    """Return where the last RIFF chunk of an AVI file should end. A file of over 1 GB has several."""
    end = 0
    while file.read(4) == b"RIFF":
        length = int.from_bytes(file.read(4), "little")
        if length == 0xFFFFFFFF:  # The writer could not go back to fill it in.
            break
        end = file.seek(length, 1)
    return end


def _matroska_size(file: BinaryIO) -> int:
    """Return where the second element of a Matroska file, which holds all the media, should end."""
    end = 0
    for _ in ("header", "segment"):
        file.seek(end + 4)  # Past the element's id.
        # The leading zeros of a length say how many more bytes it has, and the 1 after them is no part of it.
        first_byte = file.read(1)
        more_bytes = 8 - first_byte[0].bit_length()
        all_ones = (1 << 7 * (more_bytes + 1)) - 1
        length = int.from_bytes(first_byte + file.read(more_bytes), "big") & all_ones
        if length == all_ones:  # A live recording, whose length was not known.
            return 0
        end = file.tell() + length
    return end
