"""The table of file formats. Each has a module in this package.

To add a format, write its module, add it to `FORMATS`, and list its suffixes in ``napari.yaml``. The commands, the
functions that take paths, and napari's reader and writer all go by this table.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from napari_gnnseg.io.image_file import ImageFile


@dataclass(frozen=True)
class Format:
    """How to read and write one kind of file."""

    suffixes: tuple[str, ...]
    """The suffixes of the files that are read."""
    read: Callable[[Path, bool, int | None], ImageFile]
    """``read(path, ids, series)`` opens an image. The arguments are those of `open_image`."""
    label_suffixes: tuple[str, ...] = ()
    """The suffixes under which labels are written. The first is the usual one."""
    write: Callable[[Path, ImageFile], None] | None = None
    """``write(path, labels)`` must store the labels' ``provenance``, which is how we know our own files."""
    holds_stacks: bool = True
    """Whether labels can have more than one plane."""
    can_be_frame: bool = False
    """Whether such a file counts as a frame in a folder of frames."""
    check_replaceable: Callable[[Path], None] = lambda path: None
    """Raises if writing labels to the path would destroy other images that are stored there."""
    is_labels: Callable[[Path, ImageFile], bool] = lambda path, image: False
    """Whether napari should show a file of integers as labels, although it has no provenance."""
    list_images: Callable[[Path], list[tuple[str, Path, int | None]]] = lambda path: []
    """Returns the name, path and series of each image, if a file can hold several."""
    orientation: Callable[[Path], int] = lambda path: 1
    """Returns the EXIF orientation without reading the pixels."""
    has_series: bool = False
    """Whether ``series`` picks one of a file's images."""
    signatures: tuple[bytes, ...] = (b"",)
    """The bytes with which such a file can begin."""

    def recognises(self, path: Path) -> bool:
        """Return whether the file begins as those of this format do."""
        with path.open("rb") as file:
            return file.read(16).startswith(self.signatures)


def _late(name: str, *first: Any) -> Callable[..., Any]:
    """Return the function ``module:function`` of this package, whose libraries are imported on its first call."""
    return lambda *arguments: resolve_name(f"{__name__}.{name}")(*first, *arguments)


def _microscope(suffix: str, module: str, *signatures: bytes) -> Format:
    """Return a format that is only read, and whose ``module`` has a function ``acquisitions_in``."""
    return Format(
        suffixes=(suffix,),
        read=_late("acquisitions:read_series", f"{module}:acquisitions_in"),
        list_images=_late("acquisitions:list_series", f"{module}:acquisitions_in"),
        has_series=True,
        signatures=signatures,
    )


TIFF = Format(
    # BigTIFF's and vendors' names for a TIFF are read, but not written.
    suffixes=(
        *(".tif", ".tiff", ".btf", ".tf2", ".tf8", ".ptif", ".ptiff"),
        *(".lsm", ".stk", ".svs", ".scn", ".ndpi", ".bif", ".qptiff"),
    ),
    read=_late("tiff:read_tiff"),
    label_suffixes=(".tif", ".tiff"),
    write=_late("tiff_writer:write_tiff"),
    can_be_frame=True,
    is_labels=_late("tiff:is_labels"),
    list_images=_late("tiff:list_images"),
    orientation=_late("tiff:tiff_orientation"),
    has_series=True,
    signatures=(b"II", b"MM"),
)
ZARR = Format(
    suffixes=(".zarr",),
    read=_late("ome_zarr:read_zarr"),
    label_suffixes=(".zarr",),
    write=_late("ome_zarr:write_zarr"),
    check_replaceable=_late("ome_zarr:check_replaceable"),
    is_labels=_late("ome_zarr:holds_labels"),
)
HDF5 = Format(
    suffixes=(".h5", ".hdf5", ".hdf"),
    read=_late("hdf5:read_hdf5"),
    label_suffixes=(".h5", ".hdf5", ".hdf"),
    write=_late("hdf5:write_hdf5"),
    check_replaceable=_late("hdf5:check_replaceable"),
    is_labels=_late("hdf5:is_labels"),
    list_images=_late("hdf5:list_images"),
)
PICTURE = Format(
    suffixes=(".png", ".jpg", ".jpeg", ".bmp", ".webp"),
    read=_late("pillow:read_picture"),
    label_suffixes=(".png",),
    write=_late("pillow:write_png_labels"),
    holds_stacks=False,
    can_be_frame=True,
    orientation=_late("pillow:picture_orientation"),
)
VIDEO = Format(suffixes=(".mp4", ".mov", ".avi", ".mkv"), read=_late("video:open_video"))
CZI = _microscope(".czi", "zeiss", b"ZISRAWFILE")
# The earliest ND2 files are JPEG 2000 containers.
ND2 = _microscope(".nd2", "nikon", b"\xda\xce\xbe\x0a", b"\0\0\0\x0cjP")
LIF = _microscope(".lif", "leica", b"\x70\0\0\0")
FORMATS = (TIFF, ZARR, HDF5, PICTURE, VIDEO, CZI, ND2, LIF)

BY_SUFFIX = {suffix: one for one in FORMATS for suffix in one.suffixes}
FRAME_SUFFIXES = tuple(suffix for suffix, one in BY_SUFFIX.items() if one.can_be_frame)
LABEL_SUFFIXES = tuple(suffix for one in FORMATS for suffix in one.label_suffixes)
STACK_SUFFIXES = tuple(suffix for suffix in LABEL_SUFFIXES if BY_SUFFIX[suffix].holds_stacks)


def format_of(path: Path) -> Format:
    """Return the format in which ``path`` is read. Pillow gets any unknown file, for it tells formats by content."""
    file = container(path)
    if is_zarr(file):
        return ZARR
    return PICTURE if file.is_dir() else BY_SUFFIX.get(file.suffix.lower(), PICTURE)


def is_zarr(path: Path) -> bool:
    """Return whether the path is a zarr store by its name, or a group or an array by its content."""
    has_metadata = any((path / name).is_file() for name in (".zgroup", ".zarray", "zarr.json"))
    return has_metadata or path.suffix.lower() == ".zarr"


def container(path: Path) -> Path:
    """Return the HDF5 file of a path such as ``cells.h5/raw``, or else the path itself."""
    return next((one for one in path.parents if one.suffix.lower() in HDF5.suffixes and one.is_file()), path)
