"""Checking that labels, their image and other labellings fit together, without reading their pixels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from napari_gnnseg.core.axes import SPATIAL, axes_of_image, with_channels
from napari_gnnseg.core.boxes import Box
from napari_gnnseg.core.columns import channel_suffixes, check_properties
from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.tracked import parents_of
from napari_gnnseg.io.arrays import array_like, file_of
from napari_gnnseg.io.channels import COLOURS, ChannelChoice, channel_indices
from napari_gnnseg.io.layers import is_layer
from napari_gnnseg.io.lazy import restored
from napari_gnnseg.io.source import Source, named_axes
from napari_gnnseg.tracking.label_stack import LabelStack


@dataclass(frozen=True)
class Channels:
    """The channels that are measured."""

    source: Source
    suffixes: list[str]
    """What each channel's columns end in: its name, or else its index, or nothing for a plain grey image."""
    numbered: bool
    """Whether these are all the channels along one axis, whose means also stand under their indices."""

    def read(self, index: int, box: Box) -> list[np.ndarray]:
        """Return a ``box`` of one frame in each channel."""
        return list(np.moveaxis(self.source.values(index, box), -1, 0))


@dataclass(frozen=True)
class Inputs:
    """All that is needed for a table."""

    labels: LabelStack
    image: Channels | None = None
    properties: tuple[str, ...] = ()
    within: LabelStack | None = None

    @classmethod
    def of(
        cls,
        labels: Any,
        *,
        image: Any = None,
        axes: str | None = None,
        spacing: Sequence[float] | None = None,
        series: int | None = None,
        channels: ChannelChoice | None = None,
        properties: str | Iterable[str] = (),
        within: Any = None,
        movie: bool = False,
    ) -> Self:
        """Check the arguments of `measure`. With ``movie``, a stack whose axes have no names is one."""
        if image is None and channels is not None:
            raise ValueError("channels picks from an image. Pass image too, or leave channels out.")
        labels = file_of(labels, ids=True, series=series if image is None else None) or labels
        image = file_of(image, series=series) or image
        several = isinstance(image, Sequence) and len(image) > 0 and all(map(is_layer, image))
        first = image[0] if several else image
        stack = open_labels(labels, axes, spacing, like=first, movie=movie)
        measured = None
        if image is not None:
            stack, image_axes = _fitted(stack, first)
            measured = _channels(image, image_axes, channels, several=several)
        names = check_properties(properties, has_image=image is not None, is_flat=stack.layout.space == "YX")
        return cls(stack, measured, names, None if within is None else open_alike(within, stack, "within"))


def open_labels(
    labels: Any, axes: str | None, spacing: Sequence[float] | None, *, like: Any = None, movie: bool = False
) -> LabelStack:
    """Open labels. If they do not name their axes, they take those of ``like``, such as their image."""
    labels = file_of(labels, ids=True) or labels
    axes = known_axes(labels) if axes is None else axes
    if axes is None and len((named_axes(like) or "").replace("C", "")) == len(array_like(labels, "labels").shape):
        axes = str(named_axes(like)).replace("C", "")
    return LabelStack.of(labels, axes, spacing, movie=movie or parents_of(labels) is not None)


def known_axes(labels: Any) -> str | None:
    """Return the axes that labels name, or else those with which one of the widgets made their layer."""
    options = getattr(labels, "metadata", {}).get("gnnseg", {}) if is_layer(labels) else {}
    return options.get("axes") or named_axes(labels)


def open_alike(other: Any, labels: LabelStack, name: str) -> LabelStack:
    """Open a second labelling of the same image, which was passed as the argument ``name``."""
    ids, shape = array_like(file_of(other, ids=True) or other, name), labels.layout.shape
    if _squeezed(ids.shape) != _squeezed(shape):
        raise ValueError(f"{name} has shape {tuple(ids.shape)}, but labels has {shape}. Pass labels of the same image.")
    return replace(labels, ids=restored(ids, shape), recorded=None)


def _squeezed(shape: Iterable[int]) -> list[int]:
    return [size for size in shape if size > 1]


def _fitted(labels: LabelStack, image: Any) -> tuple[LabelStack, str]:
    """Return the labels, with any axes of length 1 that only their image has, and the image's axes."""
    shape, own = tuple(array_like(image).shape), named_axes(image)
    try:
        return labels, axes_of_image(shape, labels.layout.shape, with_channels(labels.axes, own))
    except ValueError:
        sizes = tuple(size for size, letter in zip(shape, own or "", strict=False) if letter != "C")
        if own is None or _squeezed(sizes) != _squeezed(labels.layout.shape):
            raise ValueError(
                f"image has shape {shape}, but labels has {labels.layout.shape}. "
                "Pass an image of that shape, with any channels last or named by a C in axes."
            ) from None
    layout = Layout(sizes, own.replace("C", ""))
    if (layout.space, layout.length) != (labels.layout.space, labels.layout.length):
        raise ValueError(f"image has the axes {own}, but labels has {labels.axes}. Pass the labels' right axes.")
    metadata = replace(labels.metadata, axes=layout.axes)
    return replace(labels, ids=restored(labels.ids, sizes), axes=own, layout=layout, metadata=metadata), own


def _channels(image: Any, axes: str, picked: ChannelChoice | None, *, several: bool) -> Channels:
    """Find the channels and their names. The colours of a picture count as names only if the caller picks them."""
    any_spacing = [1.0 for letter in axes if letter in SPATIAL]
    whole = Source(image, axes, any_spacing)
    if picked is None and not several and "C" not in axes:
        return Channels(whole, [""], numbered=False)
    names = whole.channel_names
    if names is None or (picked is None and tuple(names) == COLOURS[: len(names)]):
        names = [str(index) for index in range(whole.channels)]
    suffixes = channel_suffixes(names)
    if picked is None:
        return Channels(whole, suffixes, numbered=not several)
    part = Source(image, axes, any_spacing, channels=picked)
    indices = channel_indices(part.picked or [], whole.channel_names, whole.channels)
    return Channels(part, [suffixes[index] for index in indices], numbered=False)
