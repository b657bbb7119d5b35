"""What every task of a run needs to know, and the files through which tasks share their results."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from napari_gnnseg.io.atomic import atomic
from napari_gnnseg.models.model import Model
from napari_gnnseg.plan import Plan
from napari_gnnseg.segmentation.graph import prior_at


@dataclass(frozen=True)
class Job:
    """The settings and the outputs of one run."""

    plan: Plan
    detail: float
    device: str
    folder: Path
    """The unfinished run's folder, which every worker sees."""
    frames: Any
    """A zarr array in the labels' shape, in which each frame's ids start from 1."""
    levels: list[Any]
    """The result's pyramid. With only one frame, its first level is ``frames``."""

    @property
    def model(self) -> Model:
        """The plan's model, which every run in blocks has."""
        assert self.plan.network is not None
        return self.plan.network

    @property
    def prior(self) -> float:
        """The cut prior for the run's ``detail``."""
        return prior_at(self.detail, self.plan.prior)


def checksum_of(values: np.ndarray) -> int:
    """Return the CRC-32 of an array."""
    return zlib.crc32(np.ascontiguousarray(values).data)


def save(path: Path, **arrays: Any) -> None:
    """Write a task's result whole or not at all, so that the file's presence shows that the task is done."""
    with atomic(path) as partial:
        np.savez(partial, **arrays)


def save_table(path: Path, table: np.ndarray) -> None:
    """Write an array whole or not at all."""
    with atomic(path) as partial:
        np.save(partial, table)


def open_table(path: Path) -> np.ndarray:
    """Open an array from `save_table`. Only the entries that are used are read."""
    return np.load(path, mmap_mode="r")
