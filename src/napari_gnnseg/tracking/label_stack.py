"""`LabelStack`, which checks a caller's labels once and then reads them part by part."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from napari_gnnseg.core.arrays import check_ids
from napari_gnnseg.core.axes import axes_of_image, check_mask_axes, with_channels
from napari_gnnseg.core.boxes import Box
from napari_gnnseg.core.labels import Runs
from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.tracked import Parents, parents_of, still_true
from napari_gnnseg.io.arrays import array_like, file_of
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.layers import is_layer
from napari_gnnseg.io.lazy import first_along
from napari_gnnseg.io.source import labels_like, metadata_of, named_axes, space_spacing, warn_of_unknown_depth
from napari_gnnseg.tracking.steps import LinkStep, steps_of

_NARROW = 16
"""Frames that are higher than this are never just 3 or 4 pixels wide."""


@dataclass(frozen=True)
class LabelStack:
    """Labels from any array, layer or file, and maybe their image. No pixel is read until it is needed."""

    ids: Any
    axes: str
    """Those of the labels, and a C if the caller has placed the image's channels."""
    layout: Layout
    spacing: tuple[float, ...]
    """A pixel's size along each axis of one frame."""
    metadata: ImageFile
    """The axes and calibration that a file of these labels should have."""
    recorded: Parents | None
    """The parents that came with the labels."""
    image: Any = None
    image_axes: str = ""

    @classmethod
    def of(cls, labels: Any, axes: str | None, spacing: Sequence[float] | None, *, movie: bool = True) -> Self:
        """Check the arguments. With ``movie``, a stack whose axes have no names is one, and otherwise an error."""
        given = file_of(labels, ids=True) or labels
        ids, axes = array_like(given, "labels"), named_axes(given) if axes is None else axes
        if axes is None and not movie and len(ids.shape) > 2:
            raise ValueError(
                f"labels has shape {ids.shape}, so its first axis could be depth or time. Pass axes: ZYX or TYX."
            )
        if axes is None and len(ids.shape) > 2 and ids.shape[-1] in (3, 4) and ids.shape[-2] > _NARROW:
            raise ValueError(
                f"labels has shape {ids.shape}, like a picture in colour, so it is no movie of ids. "
                "Pass labels with one channel, or name their axes."
            )
        stored_axes = None
        # Beside an image with channels, a layer of labels has an axis of length 1 in their place.
        if is_layer(given) and isinstance(axes, str) and "C" in axes.upper() and len(axes) == len(ids.shape):
            stored_axes = axes.upper()
            if ids.shape[stored_axes.index("C")] == 1:
                ids = first_along(ids, stored_axes.index("C"), Path("labels"))
        axes = check_mask_axes(tuple(ids.shape), axes, "labels")
        layout = Layout(tuple(ids.shape), axes.replace("C", ""))
        metadata = metadata_of(given, stored_axes or layout.axes)
        if spacing is None:
            warn_of_unknown_depth(metadata, layout)
        steps = space_spacing(metadata.steps(layout.axes) if spacing is None else spacing, layout)
        metadata = replace(labels_like(replace(metadata, axes=None), layout.axes, spacing), compact=True)
        return cls(ids, axes, layout, steps, metadata, parents_of(given))

    def movie(self) -> Self:
        """Return the labels, after checking that they are those of one movie."""
        if "T" not in self.axes:
            remedy = ' If its planes are frames, pass axes="TYX".' if len(self.layout.shape) == 3 else ""
            raise ValueError(
                f"labels has shape {self.layout.shape} and axes {self.layout.axes}, so it is no movie. "
                f"Pass the labels of one movie, with a T.{remedy}"
            )
        if self.layout.count > self.layout.length:
            raise ValueError(f"axes is {self.axes!r}. Pass the labels of one movie, with a T and no I.")
        return self

    def with_image(self, image: Any, series: int | None = None) -> Self:
        """Return the labels together with their ``image``, if there is one, after checking that it fits them."""
        if image is None:
            return self
        given = file_of(image, series=series) or image
        values, axes = array_like(given), with_channels(self.axes, named_axes(given))
        return replace(self, image=values, image_axes=axes_of_image(tuple(values.shape), self.layout.shape, axes))

    @property
    def boxes(self) -> list[Box]:
        return self.layout.boxes()

    def read(self, index: int, box: Box | None = None) -> np.ndarray:
        """Return the ids of one frame, or of a ``box`` of it."""
        return check_ids(self.layout.read(self.ids, index, box), "labels")

    def runs(self, index: int, box: Box) -> Runs:
        return Runs(self.read(index, box))

    def intensities(self, index: int, box: Box) -> np.ndarray:
        """Return a ``box`` of one frame of the image, with any channels last."""
        return self.layout.read(self.image, index, box, self.image_axes)

    def steps(self, frames: range) -> Iterator[LinkStep]:
        """Yield what the linker needs to know of each of these ``frames``."""

        def steps_in(box: Box) -> Iterator[LinkStep]:
            images = None if self.image is None else (self.intensities(index, box) for index in frames)
            return steps_of((self.read(index, box) for index in frames), box, images)

        return map(LinkStep.of, zip(*map(steps_in, self.boxes), strict=True))

    def parents(self, ids_by_frame: Sequence[np.ndarray], first: int = 0) -> Parents:
        """Return the parents in the clip that starts at the index ``first``, given the ids in each of its frames.

        They are the recorded ones that are still true. If there is no record, the linker finds them.
        """
        ids, frames = np.concatenate(ids_by_frame), np.repeat(range(len(ids_by_frame)), [*map(len, ids_by_frame)])
        if self.recorded is not None:
            return still_true(self.recorded, ids, frames)
        # A division takes a track that ends and one that begins. Without them, the network need not be loaded.
        if np.isin(ids, ids_by_frame[0]).all() or np.isin(ids, ids_by_frame[-1]).all():
            return {}
        from napari_gnnseg.tracking.linking import find_parents

        # The image is left out, so that a table has the same parents with it and without.
        steps = replace(self, image=None).steps(range(first, first + self.layout.length))
        return find_parents(steps, self.layout.space_shape, self.spacing)
