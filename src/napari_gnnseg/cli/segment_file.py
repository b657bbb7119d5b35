"""Segmenting one file, and writing its labels, overlay and table."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import napari_gnnseg as gs
from napari_gnnseg.cli import overlay as overlays
from napari_gnnseg.core.axes import check_axes
from napari_gnnseg.core.memory import TooLarge, check_memory
from napari_gnnseg.io.arrays import file_of
from napari_gnnseg.io.atomic import atomic
from napari_gnnseg.io.checksums import with_checksum
from napari_gnnseg.io.frame_folder import UnorderedImages
from napari_gnnseg.io.lazy import restored
from napari_gnnseg.io.movies import check_no_other_frames, frame_paths, is_movie, write_frames
from napari_gnnseg.io.outputs.checks import Output, check_labels, check_output, check_overlay, make_way, output_suffix
from napari_gnnseg.io.outputs.provenance import Record, make_record, read_record, with_default_model
from napari_gnnseg.io.outputs.stamps import stamp_overlay
from napari_gnnseg.io.outputs.tables import check_table, write_table
from napari_gnnseg.io.registry import LABEL_SUFFIXES, STACK_SUFFIXES, write_labels
from napari_gnnseg.io.source import Source
from napari_gnnseg.models.catalog import finds_motion

log = logging.getLogger(__name__)
MAPS = ("boundaries", "affinities", "superpixels")
_RECORDED = ("axes", "spacing", "series", "method", "detail", "diameter")


class Input:
    """An input file, as the options say to read it."""

    def __init__(self, path: Path, axes: str | None, spacing: Sequence[float] | None, series: int | None) -> None:
        file = file_of(path, series=series)
        assert file is not None
        if axes is None and isinstance(file, UnorderedImages):
            raise ValueError(file.question)
        try:
            self.axes = check_axes(file.data.shape, axes or file.axes)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error
        self.path, self.file, self.source = path, file, Source(file, axes, spacing)
        self.spacing = spacing or file.steps(self.axes)

    def measure(self, labels: Any) -> Any:
        return gs.measure(self.shaped(labels), image=self.file.data, axes=self.axes, spacing=self.spacing)

    def shaped(self, labels: Any) -> Any:
        return restored(labels, self.source.layout.shape)

    @contextmanager
    def extras(self, labels: Any, record: Record, overlay: Path | None, table: Path | None) -> Iterator[None]:
        """Write an overlay and a table, which appear only if the block, which writes the labels, succeeds."""
        with ExitStack() as all_or_none:
            if overlay is not None:
                partial = all_or_none.enter_context(atomic(overlay))
                overlays.write_overlay(partial, self.path, self.source, self.shaped(labels), self.file.orientation)
                stamp_overlay(partial, record)
            if table is not None:
                write_table(all_or_none.enter_context(atomic(table)), self.measure(labels))
            yield


def record_of(path: Path, model: Record | None, options: dict[str, Any]) -> Record:
    """Return the record of segmenting ``path`` with the command's ``options``."""
    inputs = {"image": path} | {name: options[name] for name in MAPS}
    return make_record("segment", inputs, model, {name: options[name] for name in _RECORDED})


def segment_file(
    path: Path,
    out: Path,
    record: Record,
    *,
    overlay: Path | None,
    table: Path | None,
    overwrite: bool,
    stream: bool,
    spacing: Sequence[float] | None,
    series: int | None,
    **options: Any,
) -> tuple[Input, Any, Record]:
    """Write the outputs, which the caller has reserved. Return the image, its labels and their complete record."""
    inputs, suffix = [path, *(options[name] for name in MAPS)], output_suffix(out)
    to_folder = suffix != ".zarr" and (not suffix or out.is_dir())
    check_output(out, None if to_folder else LABEL_SUFFIXES, inputs)
    check_labels(out, "segment", overwrite)
    if table is not None:
        check_output(table, (".csv",), inputs)
        check_table(table, overwrite)
    if overlay is not None:
        check_output(overlay, overlays.SUFFIXES, [out, *inputs])
        check_overlay(overlay, out, overwrite)
    image = Input(path, options["axes"], spacing, series)
    names = _frame_names(image, out, to_folder)
    if stream and suffix not in STACK_SUFFIXES:
        raise ValueError(f"cannot write {out} from a cluster: its name must end in .zarr, .tif or .h5")
    moving = finds_motion(options["model"])
    try:
        check_memory(
            image.source.layout,
            "nothing" if moving else "all",
            "Name the output .zarr, .tif or .h5 to stream",
            to_read=image.source.bytes_to_read,
        )
    except TooLarge:
        if not (stream := suffix in STACK_SUFFIXES):
            raise
    if stream or suffix == ".zarr":
        labels = gs.segment(image.file, spacing=spacing, out=Output(out, record), overwrite=overwrite, **options)
        record = read_record(out) or record
        with image.extras(labels, record, overlay, table):
            return image, labels, record
    labels, count, model_name = _in_memory(image, spacing=spacing, **options)
    record = with_default_model(record, model_name)
    with image.extras(labels, record, overlay, table):
        result = replace(image.source.metadata, data=labels, provenance=record)
        make_way(out, "segment", overwrite)
        write_labels(out, with_checksum(result)) if names is None else write_frames(out, result, names)
    log.info(f"{out}: {count} objects")
    return image, labels, record


def _in_memory(image: Input, *, detail: float, **options: Any) -> tuple[Any, int, str]:
    """Return the labels, the largest id and the model's name. Labels of moving objects are drawn on demand."""
    graph: Any = gs.build_graph(image.file, **options)
    if finds_motion(options["model"]) and image.source.layout.axes == "TYX":
        return *graph.lazy_cut(detail), graph.model
    labels = graph.cut(detail=detail)
    return labels, labels.max(), graph.model


def _frame_names(image: Input, out: Path, to_folder: bool) -> list[str] | None:
    """Those of the files to write, if ``out`` is a folder."""
    source, folder = image.path, image.path.is_dir() and is_movie(image.path)
    if not to_folder:
        if out.suffix.lower() == ".png" and len(image.source.layout.shape) > 2:
            raise ValueError(f"cannot write {out}: a PNG holds one plane; use .tif")
        return None
    if image.axes[0] not in "TI":
        raise ValueError(f"cannot write {out}: its name must end in one of {', '.join(LABEL_SUFFIXES)}")
    names = [x.stem for x in frame_paths(source)] if folder else [f"{t:05}" for t in range(len(image.file.data))]
    check_no_other_frames(out, names)
    return names
