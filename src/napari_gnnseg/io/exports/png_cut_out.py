"""A picture's objects as a PNG with transparency."""

from pathlib import Path

from PIL import Image, PngImagePlugin

from napari_gnnseg.io.exports.cut_outs import cut_outs
from napari_gnnseg.io.exports.exported import MARK, Exported


def write(path: Path, exported: Exported) -> None:
    """Write the cut-out, in the size of the picture."""
    if exported.layout.count > 1:
        raise ValueError(f"A PNG holds one picture, but labels has {exported.layout.count}. Name the cut-out .mov.")
    (picture,), texts = cut_outs(exported), PngImagePlugin.PngInfo()
    texts.add_text("Software", MARK)
    Image.fromarray(picture).save(path, pnginfo=texts)


def is_own(path: Path) -> bool:
    """Return whether ``path`` is a cut-out that we wrote."""
    try:
        with Image.open(path) as picture:
            return picture.info.get("Software") == MARK
    except (OSError, Image.DecompressionBombError):
        return False
