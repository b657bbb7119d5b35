"""Which image a graph was built from."""

import hashlib
from dataclasses import dataclass
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from napari_gnnseg.io.layers import is_layer
from napari_gnnseg.io.source import Source


@dataclass(frozen=True)
class Origin:
    """Where an image came from, and how it was read.

    Attributes
    ----------
    path, name : str or None
        Its file and the name of its layer, if it had them.
    axes : str
        Its axes, with any C.
    spacing : tuple of float
        A pixel's size along each axis of one image or volume.
    digest : str
        A SHA-256 digest of the pixels that were used.
    series, channels
        As for `build_graph`.
    """

    path: str | None
    name: str | None
    axes: str
    spacing: tuple[float, ...]
    digest: str
    series: int | None = None
    channels: list[str | int] | None = None

    @staticmethod
    def of(image: Any, source: Source) -> "Origin":
        """Describe the caller's ``image``, which is read as ``source``."""
        first = image[0] if isinstance(image, list | tuple) and len(image) and is_layer(image[0]) else image
        name, path = None, first if isinstance(first, str | PathLike) else None
        if is_layer(first):
            name, path = getattr(first, "name", None), getattr(getattr(first, "source", None), "path", None)
        path = None if path is None else str(Path(path).expanduser().absolute())
        series = None if source.series is None else int(source.series)
        channels = source.picked and [one if isinstance(one, str) else int(one) for one in source.picked]
        return Origin(path, name, source.axes, tuple(map(float, source.spacing)), _digest(source), series, channels)

    @staticmethod
    def from_tree(tree: dict[str, Any]) -> "Origin":
        """Check what a file says of its image."""
        path, name = (None if tree[key] is None else str(tree[key]) for key in ("path", "name"))
        series, channels = None if tree["series"] is None else int(tree["series"]), tree["channels"]
        spacing = tuple(map(float, tree["spacing"]))
        return Origin(path, name, str(tree["axes"]), spacing, str(tree["digest"]), series, channels and list(channels))

    def is_of(self, image: Any) -> bool:
        """Return whether ``image`` has the same pixels, be it a file, an array or layers."""
        series, problems = self.series if isinstance(image, str | PathLike) else None, []
        # A viewer may hold the channels of a file as separate layers, and only those that were used.
        ways = product(dict.fromkeys([self.axes, self.axes.replace("C", ""), None]), [self.channels, None])
        for axes, channels in ways:
            try:
                source = Source(image, axes, None, series=series, channels=channels)
            except ValueError as problem:
                problems.append(problem)
                continue
            if _digest(source) == self.digest:
                return True
        if problems and all(str(problem).startswith("cannot read") for problem in problems):
            raise problems[0]
        return False


def _digest(source: Source) -> str:
    digest = hashlib.sha256(repr((source.layout.count, source.layout.space_shape, source.channels)).encode())
    for index in range(source.layout.count):
        values = source.values(index)
        for plane in values.reshape(-1, *values.shape[-3:]):
            digest.update(np.ascontiguousarray(plane, plane.dtype.newbyteorder("<")).data)
    return digest.hexdigest()
