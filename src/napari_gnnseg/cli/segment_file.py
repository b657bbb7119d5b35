"""Segmenting one file, and writing its labels, overlay and table."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import napari_gnnseg as gs
from napari_gnnseg.cli.overlay import check_overlay_path, write_overlay
from napari_gnnseg.core.memory import TooLarge, check_memory
from napari_gnnseg.core.tracked import carrying, parents_of
from napari_gnnseg.io.arrays import file_of
from napari_gnnseg.io.atomic import atomic
from napari_gnnseg.io.checksums import with_checksum
from napari_gnnseg.io.formats import LABEL_SUFFIXES, STACK_SUFFIXES
from napari_gnnseg.io.lazy import restored
from napari_gnnseg.io.movies import (
    check_no_other_frames,
    frame_paths,
    is_frame_folder,
    write_frames,
)
from napari_gnnseg.io.outputs.checks import Output, check_labels, check_output, make_way, output_suffix
from napari_gnnseg.io.outputs.provenance import Record, make_record, read_record, with_default_model
from napari_gnnseg.io.outputs.tables import check_table, write_table
from napari_gnnseg.io.registry import write_labels
from napari_gnnseg.io.source import Source, check_file_axes
from napari_gnnseg.models.catalog import finds_motion

log = logging.getLogger(__name__)
MAPS = ("boundaries", "affinities", "superpixels")
_RECORDED = ("axes", "spacing", "series", "channels", "method", "detail", "diameter", "offsets")


class Input:
    """An input file, opened with the axes, spacing, series and channels that the options give."""

    def __init__(
        self,
        path: Path,
        axes: str | None,
        spacing: Sequence[float] | None,
        series: int | None,
        channels: Sequence[str] | None,
    ) -> None:
        file = file_of(path, series=series)
        assert file is not None
        if not file.axes_question:  # `Source` asks that, and the question names the folder already.
            check_file_axes(path, file, axes or file.axes)
        self.path, self.file, self.source = path, file, Source(file, axes, spacing, channels=channels)
        self.spacing = spacing or file.steps(self.source.axes)

    def measure(self, labels: Any) -> Any:
        """Return the table of the objects in ``labels``, with their intensities in all the image's channels."""
        return gs.measure(self.shaped(labels), image=self.file, axes=self.source.axes, spacing=self.spacing)

    def shaped(self, labels: Any) -> Any:
        """Return ``labels`` with any axes of length 1 that their file has dropped."""
        return restored(labels, self.source.layout.shape)

    @contextmanager
    def writing_extras(self, labels: Any, record: Record, overlay: Path | None, table: Path | None) -> Iterator[None]:
        """Write an overlay and a table, which appear only if the block, which writes the labels, succeeds."""
        with ExitStack() as all_or_none:
            if overlay is not None:
                partial = all_or_none.enter_context(atomic(overlay))
                write_overlay(partial, self.path, self.source, self.shaped(labels), record, self.file.orientation)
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
    check_overlay_path(overlay, out, inputs, overwrite)
    image = Input(path, options["axes"], spacing, series, options["channels"])
    names = _frame_names(image, out, to_folder)
    if stream and suffix not in STACK_SUFFIXES:
        raise ValueError(f"cannot write {out} from a cluster: its name must end in .zarr, .tif or .h5")
    kept, remedy = (
        "nothing" if finds_motion(options["model"]) else "all",
        "Name the output .zarr, .tif or .h5 to stream",
    )
    try:
        check_memory(image.source.layout, kept, remedy, to_read=image.source.bytes_to_read)
    except TooLarge:
        if not (stream := suffix in STACK_SUFFIXES):
            raise
    if stream or suffix == ".zarr":
        labels = gs.segment(image.file, spacing=spacing, out=Output(out, record), overwrite=overwrite, **options)
        record = read_record(out) or record
        with image.writing_extras(labels, record, overlay, table):
            return image, labels, record
    labels, count, model_name = _in_memory(image, spacing=spacing, **options)
    record = with_default_model(record, model_name)
    with image.writing_extras(labels, record, overlay, table):
        result = replace(image.source.metadata, data=labels, provenance=record).recording(parents_of(labels))
        make_way(out, "segment", overwrite)
        write_labels(out, with_checksum(result)) if names is None else write_frames(out, result, names)
    log.info(f"{out}: {count} objects")
    return image, labels, record


def _in_memory(image: Input, *, detail: float, **options: Any) -> tuple[Any, int, str]:
    """Return the labels, the largest id and the model's name. Labels of moving objects are drawn on demand."""
    graph: Any = gs.build_graph(image.file, **options)
    if finds_motion(options["model"]) and image.source.layout.axes == "TYX":
        labels, count = graph.lazy_cut(detail)
        return carrying(labels, {}), count, graph.model
    labels = graph.cut(detail=detail)
    return labels, labels.max(), graph.model


def _frame_names(image: Input, out: Path, to_folder: bool) -> list[str] | None:
    """Check that ``out`` suits the image. Return the names of the frames to write there, if it is a folder."""
    if not to_folder:
        if out.suffix.lower() == ".png" and len(image.source.layout.shape) > 2:
            raise ValueError(f"cannot write {out}: a PNG holds one plane; use .tif")
        return None
    if image.source.axes[0] not in "TI":
        raise ValueError(f"cannot write {out}: its name must end in one of {', '.join(LABEL_SUFFIXES)}")
    if is_frame_folder(image.path):
        names = [path.stem for path in frame_paths(image.path)]
    else:
        names = [f"{t:05}" for t in range(len(image.file.data))]
    check_no_other_frames(out, names)
    return names
