"""Where streamed labels go. Until they are complete, they lie in the folder ``NAME.unfinished`` beside their path."""

import json
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import DTypeLike

from napari_gnnseg.core.boxes import boxes
from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.tracked import carrying
from napari_gnnseg.io.atomic import move, reserving, writing
from napari_gnnseg.io.checksums import with_checksum
from napari_gnnseg.io.formats import STACK_SUFFIXES
from napari_gnnseg.io.formats.labels_group import check_fits_image, write_into_image
from napari_gnnseg.io.formats.ome_zarr import describe_labels, fill_pyramid, open_levels, stored_order
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.lazy import restored
from napari_gnnseg.io.outputs.checks import Output, check_labels, check_output, is_in_labels_group, make_way
from napari_gnnseg.io.outputs.provenance import Record, describe_model, make_record
from napari_gnnseg.io.outputs.resuming import claim, claimant
from napari_gnnseg.io.registry import open_image, write_labels


class Destination:
    """A path or an array that labels are streamed to. It is checked at once, before any work is done.

    Parameters
    ----------
    out : path or array
        A stack's file, or an array in the shape of ``layout``.
    layout : Layout
        The shape and axes of the labels.
    dtype : dtype
        That of the labels.
    overwrite : bool
        Whether our own earlier labels at ``out`` may be replaced.
    inputs : sequence
        The run's inputs. ``out`` must not be any of the paths among them.
    command : {"segment", "refine"}
        What makes the labels.
    """

    def __init__(
        self,
        out: Any,
        layout: Layout,
        dtype: DTypeLike,
        overwrite: bool,
        inputs: Sequence[object],
        command: str = "segment",
    ) -> None:
        self._out, self._layout, self._dtype, self._overwrite = out, layout, np.dtype(dtype), overwrite
        self.inputs, self._command = inputs, command
        self.path = Path(out).expanduser().absolute() if isinstance(out, str | PathLike) else None
        if self.path is not None:
            check_output(self.path, STACK_SUFFIXES, inputs)
            check_labels(self.path, command, overwrite, flag="overwrite=True")
            if is_in_labels_group(self.path):
                check_fits_image(self.path, layout.shape, layout.axes, self._dtype)
        elif tuple(getattr(out, "shape", ())) != layout.shape:
            raise ValueError(
                f"out has shape {getattr(out, 'shape', None)}. Pass a path, or an array of shape {layout.shape}."
            )
        elif not np.can_cast(dtype, out.dtype):
            raise TypeError(f"out has dtype {out.dtype}, which cannot hold every {self._dtype}.")
        elif hasattr(out, "__dask_graph__"):
            raise TypeError("out is a dask array, which stores nothing. Pass a path, or a zarr, HDF5 or numpy array.")

    def record(self, inputs: Mapping[str, Any], model: Any, options: Mapping[str, Any]) -> Record | None:
        """Return the record that the labels will carry. A command brings its own, and an array has no place for one."""
        if isinstance(self._out, Output):
            return self._out.record
        return None if self.path is None else make_record(self._command, inputs, describe_model(model), options)

    @contextmanager
    def unfinished(self, run: dict[str, object] | None) -> Iterator[Path]:
        """Yield the folder to work in. If the block fails, it stays for a ``run`` with the same settings to resume."""
        if self.path is None:
            with tempfile.TemporaryDirectory(prefix="gnnseg", ignore_cleanup_errors=True) as name:
                yield Path(name)
            return
        folder = self.path.with_name(f"{self.path.name}.unfinished")
        reserved = nullcontext() if isinstance(self._out, Output) else reserving(self.path)
        with writing(self.path), reserved:
            if (old := claimant(folder)) is None and any(folder.glob("[!.]*")):
                raise ValueError(f"{folder} is in the way of the unfinished labels. Rename it, or pass another out.")
            if old == json.dumps(None) or (self._overwrite and old not in (None, json.dumps(run))):
                _discard(folder)
            claim(folder, run)
            try:
                yield folder
            except BaseException:
                if run is None or not any((folder / name).exists() for name in ("done", "blocks")):
                    _discard(folder)
                raise
            _discard(folder)

    @contextmanager
    def filling(self, metadata: ImageFile) -> Iterator[zarr.Array]:
        """Yield the array to fill, for work that cannot resume. Afterwards ``self.result`` holds the labels."""
        with self.unfinished(None) as folder:
            yield (levels := self.levels(folder))[0]
            fill_pyramid(levels, self._layout.axes)
            self.result = self.finish(folder, metadata)

    def levels(self, folder: Path) -> list[zarr.Array]:
        """Return the arrays to fill, finest first. Only OME-Zarr has more than one."""
        levels = open_levels(folder / "labels", self._layout.shape, self._dtype, self._layout.axes)
        return levels if self.path is not None and self.path.suffix.lower() == ".zarr" else levels[:1]

    def finish(self, folder: Path, metadata: ImageFile) -> Any:
        """Put the filled `levels` in their place, and return the array that reads them there."""
        levels = self.levels(folder)
        if self.path is None:
            for box in boxes(self._layout.shape, self._layout.axes):
                self._out[box] = levels[0][box]
            return carrying(self._out, metadata.parents)
        axes, in_image = metadata.axes or self._layout.axes, is_in_labels_group(self.path)
        metadata = with_checksum(replace(metadata, data=levels[0], axes=axes))
        make_way(self.path, self._command, self._overwrite)
        if in_image or self.path.suffix.lower() != ".zarr" or axes != stored_order(axes):
            write = write_into_image if in_image else write_labels
            write(self.path, metadata)
            return restored(open_image(self.path, ids=True).data, self._layout.shape)
        describe_labels(folder / "labels", metadata, axes, len(levels))
        _discard(folder / "done")
        move(folder / "labels", self.path)
        return carrying(zarr.open_array(self.path / "0", mode="r"), metadata.parents)


def _discard(folder: Path) -> None:
    """Delete a folder. It is renamed first, so that a run killed here leaves no marks of work that is gone."""
    if folder.exists():
        shutil.rmtree(folder.replace(folder.with_name(f".{secrets.token_hex(4)}.discarded")), ignore_errors=True)
