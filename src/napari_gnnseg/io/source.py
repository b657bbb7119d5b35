"""`Source`, which checks a caller's image once and then reads it one image or volume at a time."""

import copy
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from napari_gnnseg.core.arrays import numbers
from napari_gnnseg.core.axes import SPATIAL, check_axes
from napari_gnnseg.core.boxes import Box
from napari_gnnseg.core.intensity.normalisation import movie_normalisation, to_rgb8
from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.options import check_positive
from napari_gnnseg.core.orientation import TRANSPOSED
from napari_gnnseg.io.arrays import array_like, file_of
from napari_gnnseg.io.channels import COLOURS, ChannelChoice, OneChannel, channel_indices, check_channels
from napari_gnnseg.io.image_file import ImageFile, channels_named
from napari_gnnseg.io.layers import is_layer, layer_axes, layer_file, placement

log = logging.getLogger("napari_gnnseg.api")
_SAMPLED = 8
_MOST_OBLONG = 50
"""The largest ratio of a pixel's sides. The networks see square pixels, so the work grows with it."""
MaskedImage = tuple[np.ndarray, np.ndarray | None]
"""Pixels with C last, and the mask of the NaN, infinite or transparent ones if there are any."""


class Source:
    """An image whose arguments have been checked. Its pixels are not read until they are needed.

    Parameters
    ----------
    image : array, napari layer, list of layers or path
        Several layers are the channels of one image.
    axes : str or None
        One letter per axis. The default is that of the file or the layer.
    spacing : sequence of float or None
        A pixel's size along each spatial axis. The default is that of the file or the layer.
    series : int, optional
        Which image to take from a TIFF that holds several.
    channels : str, int or list of them, optional
        The channels to read, by name or index. The default is all.

    Attributes
    ----------
    axes : str
        The checked axes, with C if the image has one.
    layout : Layout
        The shape and axes of the image's labels.
    channels : int
        The number of channels that are read.
    channel_names : list of str or None
        Their names, if they have any.
    picked : list of str and int, or None
        The channels that the caller asked for.
    spacing : tuple of float
        A pixel's size along each axis of one frame.
    metadata : ImageFile
        The axes and calibration that a file of the image's labels should have.
    bytes_to_read : int
        The memory per pixel that reading the whole image would take, which is 0 if it is in memory already.
    """

    def __init__(
        self,
        image: Any,
        axes: str | None,
        spacing: Sequence[float] | None,
        *,
        series: int | None = None,
        channels: ChannelChoice | None = None,
    ) -> None:
        several = isinstance(image, Sequence) and len(image) > 0 and all(map(is_layer, image))
        given = list(image) if several else [file_of(image, series=series) or image]
        first, self.series = given[0], series
        file = file_of(first) or ImageFile(None)
        if axes is None and file.axes_question:
            raise ValueError(file.axes_question)
        self._arrays = [array_like(one) for one in given]
        if several and len(places := set(map(placement, given))) > 1:
            raise ValueError(
                f"image has layers whose shape, scale and translate are {sorted(places)}. "
                "As channels, they must have one shape and lie in one place."
            )
        # Four channels that the caller names might be four stains, so only a picture's fourth is opacity.
        is_picture = axes is None and (not file.axes or file.opacity)
        self._has_alpha = getattr(first, "rgb", False) if is_layer(first) else is_picture
        shape = tuple(self._arrays[0].shape)
        self.axes = check_axes(shape, named_axes(first) if axes is None else axes)
        sizes = tuple(size for size, letter in zip(shape, self.axes, strict=True) if letter != "C")
        self.layout = Layout(sizes, self.axes.replace("C", ""))
        self.channels = len(given) * (shape[self.axes.index("C")] if "C" in self.axes else 1)
        is_rgb = self._has_alpha or file.opacity
        self.channel_names = _channel_names(given, self.axes, self.channels, is_rgb=is_rgb)
        in_memory, itemsize = type(self._arrays[0]) is np.ndarray, getattr(self._arrays[0].dtype, "itemsize", 4)
        self.picked = None if channels is None else check_channels(channels)
        if self.picked is not None:
            self._keep_channels(channel_indices(self.picked, self.channel_names, self.channels))
        self.bytes_to_read = 0 if in_memory else self.channels * itemsize
        metadata = metadata_of(first, self.axes)
        self.spacing = space_spacing(metadata.steps(self.axes) if spacing is None else spacing, self.layout)
        _check_oblong(self.spacing)
        self.metadata = replace(labels_like(metadata, self.axes, spacing), compact=True)

    def _keep_channels(self, indices: list[int]) -> None:
        """Read only these channels from now on. None of them counts as opacity."""
        if "C" in self.axes:
            axis = self.axes.index("C")
            self._arrays = [OneChannel(array, axis, n) for array in self._arrays for n in range(array.shape[axis])]
        self._arrays = [self._arrays[index] for index in indices]
        self.channel_names = self.channel_names and [self.channel_names[index] for index in indices]
        self.channels, self._has_alpha = len(indices), False

    def upright(self) -> Self:
        """Return the same image, with flat frames turned as their EXIF orientation says."""
        if self.layout.axes not in ("YX", "TYX", "IYX") or self.metadata.orientation == self.layout.orientation:
            return self
        turned = copy.copy(self)
        turned.layout = replace(self.layout, orientation=self.metadata.orientation)
        if self.metadata.orientation in TRANSPOSED:
            turned.spacing = self.spacing[::-1]
        return turned

    def frames(self) -> Iterator[MaskedImage]:
        """Return each image or volume. The whole array is read at once, which is fast however it is chunked."""
        whole = (slice(None),) * len(self.axes)
        arrays = [numbers(array[whole] if isinstance(array, OneChannel) else array) for array in self._arrays]
        arrays = [np.moveaxis(a, self.axes.index("C"), -1) if "C" in self.axes else a[..., None] for a in arrays]
        frames = self.layout.frames_of(arrays[0] if len(arrays) == 1 else np.concatenate(arrays, -1))
        return (self._masked(frame, None) for frame in frames)

    def read(self, index: int, box: Box | None = None, *, fourth: bool | None = None) -> MaskedImage:
        """Return one image or volume, or a ``box`` of it, with the mask of its missing pixels.

        A constant fourth channel is dropped. ``fourth`` says whether it varies, which a box alone cannot tell.
        """
        return self._masked(self.values(index, box), fourth)

    def values(self, index: int, box: Box | None = None) -> np.ndarray:
        """Return one image or volume, or a ``box`` of it, with all its channels last and no mask."""
        parts = [self.layout.read(array, index, box, self.axes) for array in self._arrays]
        parts = parts if "C" in self.axes else [part[..., None] for part in parts]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, -1)

    def rgb8_frames(self, indices: range, box: Box | None = None) -> Iterator[MaskedImage]:
        """Yield the frames at ``indices`` in 8-bit RGB, read one at a time.

        All get the same channels and contrast limits, because separate limits would make a movie flicker.
        """
        fourth = self.channels == 4 and _varies(self.values(0, box)[..., 3])
        sampled = np.unique(np.linspace(indices[0], indices[-1], _SAMPLED).astype(int)).tolist()
        limits = movie_normalisation(self.read(index, box, fourth=fourth) for index in sampled)
        for index in indices:
            values, missing = self.read(index, box, fourth=fourth)
            yield to_rgb8(values, missing, limits=limits), missing

    def _masked(self, frame: np.ndarray, fourth: bool | None) -> MaskedImage:
        """Drop a fourth channel that is constant or is opacity, and mask the transparent and non-finite pixels."""
        missing = np.zeros(frame.shape[:-1], bool)
        if frame.shape[-1] == 4:
            if not (_varies(frame[..., 3]) if fourth is None else fourth):
                frame = frame[..., :3]
            elif self._has_alpha:
                frame, missing = frame[..., :3], frame[..., 3] == 0
        if frame.dtype.kind == "f":
            for channel in np.moveaxis(frame, -1, 0):
                missing |= ~np.isfinite(channel)
        return frame, missing if missing.any() else None


def _channel_names(given: Sequence[Any], axes: str, count: int, *, is_rgb: bool) -> list[str] | None:
    """Return the names of the ``count`` channels of a file, an xarray or some layers, if they have any."""
    first = given[0]
    names: Sequence[str] | None = None
    if is_layer(first) and "C" not in axes:
        names = channels_named(getattr(layer, "name", None) for layer in given)
    elif isinstance(first, ImageFile):
        # The caller's axes may put the channels elsewhere than the file does.
        names = first.channel_names if (first.axes or "").find("C") == axes.find("C") else None
    elif "C" in axes and hasattr(first, "coords") and (dimension := first.dims[axes.index("C")]) in first.coords:
        names = channels_named(first.coords[dimension].values)
    if names is None and is_rgb and "C" in axes and len(given) == 1 and count in (3, 4):
        names = COLOURS[:count]
    return list(names) if names is not None and len(names) == count else None


def _check_oblong(spacing: Sequence[float]) -> None:
    height, width = spacing[-2:]
    if (ratio := max(height, width) / min(height, width)) > _MOST_OBLONG:
        raise ValueError(
            f"spacing is {height:g} along Y and {width:g} along X, so a pixel is {ratio:g} times as long as it is "
            f"wide, and the limit is {_MOST_OBLONG}. Pass a spacing whose sizes are all in one unit."
        )


def warn_of_unknown_depth(metadata: ImageFile, layout: Layout) -> None:
    """Say what is assumed of a calibrated volume that has no size along Z."""
    if "Z" in layout.space and metadata.unit is not None and "Z" not in (metadata.spacing or {}):
        log.warning("The Z step is unknown, so it is taken to equal a pixel's width. Pass spacing to set it.")


def _varies(values: np.ndarray) -> bool:
    return bool(np.fmin.reduce(values, axis=None) != np.fmax.reduce(values, axis=None))


def check_file_axes(path: Path, file: ImageFile, axes: str | None) -> str:
    """Return the checked ``axes`` of a file's image, or raise an error that names the file."""
    try:
        return check_axes(file.data.shape, axes)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def named_axes(given: Any, *, movie: bool = False) -> str | None:
    """Return the axes that a layer or an `ImageFile` names, or None if it names none or is a plain array.

    A file that is to be read as a ``movie`` is believed only if it has a T, because ImageJ calls the planes of a stack
    slices until it is told that they are frames.
    """
    if isinstance(given, ImageFile):
        return None if movie and "T" not in (given.axes or "") else given.axes
    return layer_axes(given) if is_layer(given) else None


def metadata_of(given: Any, axes: str) -> ImageFile:
    """Return the calibration of an `ImageFile`, or of a layer with these ``axes``. A plain array has none."""
    if isinstance(given, ImageFile):
        return given
    return layer_file(given, axes) if is_layer(given) else ImageFile(None)


def labels_like(image: ImageFile, axes: str, spacing: Sequence[float] | None = None) -> ImageFile:
    """Return the metadata of ``image`` that hold for its labels, if it is read with ``axes`` and ``spacing``."""
    if spacing is not None and list(spacing) != image.steps(axes):
        steps = dict(zip([letter for letter in axes if letter in SPATIAL], map(float, spacing), strict=True))
        image = replace(image, spacing=steps, unit=None, origin=None)
    # A stack that was segmented plane by plane is still the stack that the file says it is.
    if "I" in axes and image.axes and (letter := image.axes[axes.index("I")]) in "ZT" and letter not in axes:
        axes = axes.replace("I", letter)
    kept = {letter: size for letter, size in (image.spacing or {}).items() if letter in axes}
    interval = image.interval if "T" in axes else None
    image = replace(image, channel_names=None)
    return replace(
        image, data=None, axes=axes.replace("C", ""), spacing=kept, interval=interval, coarser=(), provenance=None
    )


def space_spacing(spacing: Sequence[float] | None, layout: Layout) -> tuple[float, ...]:
    """Check ``spacing``, which follows the layout's spatial axes, and return it in the order of `Layout.space`."""
    if spacing is None:
        return (1.0,) * len(layout.space)
    spatial = [letter for letter in layout.axes if letter in SPATIAL]
    if np.shape(spacing) != (len(spatial),):
        raise ValueError(f"spacing is {spacing!r}. Pass one number for each of {', '.join(spatial)}.")
    steps = {letter: check_positive("spacing", step) for letter, step in zip(spatial, spacing, strict=True)}
    return tuple(steps[letter] for letter in layout.space)
