"""``gnnseg measure``: a table of the objects in one file of labels, or in many."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

import napari_gnnseg as gs
from napari_gnnseg.cli import batch
from napari_gnnseg.cli.partners import Partners, calibrated, partner_options
from napari_gnnseg.core.columns import check_properties
from napari_gnnseg.core.progress import reporting
from napari_gnnseg.io.atomic import reserving
from napari_gnnseg.io.movies import open_movie
from napari_gnnseg.io.outputs import tables
from napari_gnnseg.io.outputs.checks import check_output

log = logging.getLogger(__name__)


def run(source: list[Path], out: Path, *, overwrite: bool, **options: Any) -> None:
    """Measure one file of labels or a batch of them. The arguments are the command's options."""
    check_output(out, (".csv",), source)
    check_properties(options["properties"], has_image=options["image"] is not None, is_flat=True)
    with reserving(out):
        if batch.is_batch(source):
            _measure_many(batch.expand(source, []), out, overwrite, options)
            return
        tables.check_table(out, overwrite)
        table, unit = _measure(source[0], **options)
        tables.write_table(out, table)
    log.info("%s: %s objects, with lengths in %s", out, table["label"].nunique(), unit)


def _measure(
    path: Path, *, image: Path | None, series: int | None, spacing: Sequence[float] | None, **options: Any
) -> tuple[pd.DataFrame, str]:
    """Return the table of one file, and the unit of its lengths. Labels with no calibration take their image's."""
    labels = open_movie(path, ids=True, series=series if image is None else None)
    file = None if image is None else open_movie(image, series=series)
    labels = calibrated(labels, file)
    unit = labels.unit or "pixels" if spacing is None else "the unit of --spacing"
    return gs.measure(labels, image=file, spacing=spacing, **options), unit


def _measure_many(sources: list[Path], out: Path, overwrite: bool, options: dict[str, Any]) -> None:
    """Write one table for all inputs and one of their counts. If any input fails, nothing is written."""
    _check_joint_table(out, overwrite)
    names = batch.relative_names(sources)
    folders = {name: options[name] and Partners(options[name]) for name in ("image", "within")}
    partners = [partner_options(folders, names[source].stem) for source in sources]
    parts, counts = [], []
    with reporting(True) as report:
        for done, (source, its_partners) in enumerate(zip(sources, partners, strict=True)):
            report("measure", done, len(sources))
            try:
                table, unit = _measure(source, **options | its_partners, progress=False)
            except ValueError as error:
                raise ValueError(f"{source}: {error}") from error
            name = tables.as_text(names[source].shown)
            table.insert(0, "file", name)
            parts.append(table.astype(object))  # Ids stay whole numbers, whatever the other files have.
            counts.append({"file": name, "objects": table["label"].nunique(), "unit": tables.as_text(unit)})
    if len(units := sorted({one["unit"] for one in counts})) > 1:
        log.warning("The lengths are in %s. %s gives each file's unit.", " and ".join(units), tables.counts_path(out))
    tables.write_table(out, pd.concat(parts))
    tables.write_counts(out, pd.DataFrame(counts))
    log.info("%s: %s objects in %s files", out, sum(one["objects"] for one in counts), len(sources))


def _check_joint_table(path: Path, overwrite: bool) -> None:
    """Refuse to replace anything but an earlier table of this command. That of ``segment`` may hold many runs."""
    header = tables.header_of(path) if tables.is_joint_table(path) else None
    if header is None or "origin" in header or tables.added_columns(header):
        tables.check_table(path, overwrite)
    elif not overwrite:
        raise ValueError(f"{path} exists. Pass --overwrite to replace it.")
