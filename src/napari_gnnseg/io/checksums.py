"""A checksum of the pixels in a record of origin, which shows whether labels were edited after they were written."""

import hashlib
from dataclasses import replace

import numpy as np

from napari_gnnseg.core.boxes import boxes
from napari_gnnseg.io.image_file import ImageFile


def checksum(labels: ImageFile) -> str:
    """Return a checksum of the values, their places and any parents. Lazy labels are read box by box.

    It is the sum of all values, each times an odd random number for its place, modulo 2**64. Unlike a hash of the
    bytes, it does not depend on what formats differ in: chunks, the width of the ids, and axes of length 1.
    """
    shape = tuple(labels.data.shape)
    weights, total = _weights(shape), 0
    # The last axis of a colour picture is short, so a box has to span more than the last two.
    axes = labels.axes or "ZYX".rjust(len(shape), "I")[-len(shape) :]
    for box in boxes(shape, axes):
        part = np.asarray(labels.data[box])
        if part.dtype.kind == "f":
            part = part.astype(np.float32).view(np.uint32)
        part = part.astype(np.uint64)
        for along_axis, span in zip(weights[::-1], box[::-1], strict=True):
            part = part.reshape(-1, span.stop - span.start) @ along_axis[span]
        total = (total + int(part[0])) % 2**64
    sides = [int(side) for side in shape if side > 1]
    lineage = sorted((labels.parents or {}).items()) or ""
    return hashlib.sha256(f"{sides} {total}{lineage}".encode()).hexdigest()[:16]


def with_checksum(labels: ImageFile) -> ImageFile:
    """Return the ``labels`` that a run has made, with their checksum added to their record."""
    if labels.provenance is None:
        return labels
    return replace(labels, provenance=labels.provenance | {"checksum": checksum(labels)})


def _weights(shape: tuple[int, ...]) -> list[np.ndarray]:
    """Return an odd number for each index of each axis. A place weighs the product of those of its indices."""
    generator = np.random.PCG64(0)
    return [generator.random_raw(side) | np.uint64(1) if side > 1 else np.ones(side, np.uint64) for side in shape]
