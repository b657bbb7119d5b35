"""``gnnseg link``: tracking the labels or the points in files."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import napari_gnnseg as gs
from napari_gnnseg.cli import batch
from napari_gnnseg.core.memory import TooLarge, check_memory
from napari_gnnseg.core.progress import reporting
from napari_gnnseg.io.checksums import with_checksum
from napari_gnnseg.io.exports import EXPORTS, export_format_of
from napari_gnnseg.io.exports.writing import check_export
from napari_gnnseg.io.formats import STACK_SUFFIXES
from napari_gnnseg.io.formats.labels_group import check_fits_image, write_into_image
from napari_gnnseg.io.outputs import checks
from napari_gnnseg.io.outputs.provenance import make_record
from napari_gnnseg.io.outputs.tables import check_table, write_table
from napari_gnnseg.io.points import is_table
from napari_gnnseg.io.registry import write_labels
from napari_gnnseg.tracking.any_tool import in_memory, link_stack
from napari_gnnseg.tracking.label_stack import LabelStack

log = logging.getLogger(__name__)


def run(source: Path, out: Path, *, table: Path | None, **options: Any) -> None:
    """Link one movie of labels or one table of points. The arguments are the command's options."""
    if table is not None and is_table(source):
        raise ValueError("--table measures labels. For points, name the output .csv.")
    if table is not None:
        checks.check_output(table, (".csv",), [source, out])
        check_table(table, options["overwrite"])
    with batch.reserving_all(out, table):
        parents = (
            _link_points(source, out, **options) if is_table(source) else _link_labels(source, out, table, **options)
        )
    log.info("%s: %s divisions", out, len({mothers[0] for mothers in parents.values()}))


def _link_points(source: Path, out: Path, *, overwrite: bool, **options: Any) -> dict[int, list[int]]:
    check_export(out, [source], overwrite, has_labels=False)
    points, parents = gs.link(source, **options)
    gs.export(points, out, spacing=options["spacing"], parents=parents, overwrite=overwrite)
    return parents


def _link_labels(
    source: Path,
    out: Path,
    table: Path | None,
    *,
    image: Path | None,
    axes: str | None,
    spacing: Sequence[float] | None,
    overwrite: bool,
) -> dict[int, list[int]]:
    """Write the linked labels, or export their tracks. Labels that do not fit in memory go frame by frame."""
    is_stack = _check_out(out, source, image, overwrite)
    stack = LabelStack.of(source, axes, spacing).movie().with_image(image)
    in_image = checks.is_in_labels_group(out)
    if in_image:
        check_fits_image(out, stack.layout.shape, stack.layout.axes, np.dtype(np.uint32))
    with reporting(True) as report:
        linked = link_stack(stack, report)
        with suppress(TooLarge):
            check_memory(stack.layout, "labels")
            linked = replace(linked, data=in_memory(linked, report))
    if is_stack:
        record = make_record("link", {"labels": source, "image": image}, None, {"axes": axes, "spacing": spacing})
        recorded = with_checksum(replace(linked, provenance=record).recording(linked.parents))
        checks.make_way(out, "link", overwrite)
        (write_into_image if in_image else write_labels)(out, recorded)
    else:
        gs.export(linked, out, image=image, axes=stack.axes, overwrite=overwrite)
    if table is not None:
        write_table(table, gs.measure(linked, image=image, axes=stack.axes))
    return linked.parents or {}


def _check_out(out: Path, source: Path, image: Path | None, overwrite: bool) -> bool:
    """Check that ``out`` may be written. Return whether it is a file of labels, and not an export."""
    inputs = [source, image]
    if checks.output_suffix(out) not in STACK_SUFFIXES and export_format_of(out) is not None:
        check_export(out, inputs, overwrite, has_image=image is not None)
        return False
    checks.check_output(out, [*STACK_SUFFIXES, *(one.suffix for one in EXPORTS if one.suffix)], inputs)
    checks.check_labels(out, "link", overwrite)
    return True
