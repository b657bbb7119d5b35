"""A movie's objects as QuickTime Animation, which is lossless and has transparency."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from napari_gnnseg.io.exports.cut_outs import cut_outs
from napari_gnnseg.io.exports.exported import MARK, Exported
from napari_gnnseg.io.formats.video import frame_rate


def write(path: Path, exported: Exported) -> None:
    """Write the cut-out, at the frame rate of the movie's file. It has no sound."""
    rate = frame_rate(exported.image_path if exported.image_path.exists() else Path())
    with av.open(str(path.resolve()), "w") as container:
        container.metadata["comment"] = MARK
        stream: Any = container.add_stream("qtrle", Fraction(rate).limit_denominator(1001))
        stream.pix_fmt = "argb"
        for number, picture in enumerate(cut_outs(exported)):
            if number == 0:
                stream.height, stream.width = picture.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgba")))
        container.mux(stream.encode())


def is_own(path: Path) -> bool:
    """Return whether ``path`` is a cut-out that we wrote."""
    try:
        with av.open(str(path.resolve()), metadata_errors="ignore") as container:
            return container.metadata.get("comment") == MARK
    except av.FFmpegError:
        return False
