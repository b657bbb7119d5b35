"""``gnnseg export``: writing outlines, tracks or cut-outs for other programs."""

import logging
from pathlib import Path
from typing import Any

import napari_gnnseg as gs
from napari_gnnseg.cli import batch
from napari_gnnseg.cli.partners import Partners, calibrated, partner_options
from napari_gnnseg.core.columns import check_properties
from napari_gnnseg.io.atomic import reserving
from napari_gnnseg.io.exports import export_format_of
from napari_gnnseg.io.movies import open_movie
from napari_gnnseg.io.outputs.checks import check_output

log = logging.getLogger(__name__)


def run(source: list[Path], out: Path, *, format: str | None, **options: Any) -> None:
    """Export one file of labels or points, or a batch of them. The arguments are the command's options."""
    if batch.is_batch(source) or format is not None:
        _export_many(source, out, format, **options)
        return
    _export(source[0], out, **options)
    log.info("The export is in %s", out)


def _export(source: Path, out: Path, *, image: Path | None, series: int | None, **options: Any) -> None:
    """Export one file. Labels with no calibration take their image's, as in ``gnnseg measure``."""
    labels: Any = source
    if image is not None and source.suffix.lower() != ".csv":
        check_output(out, None, [source])
        labels = calibrated(open_movie(source, ids=True), open_movie(image, series=series))
    with reserving(out):
        gs.export(labels, out, image=image, series=series, **options)


def _export_many(patterns: list[Path], folder: Path, format: str | None, **options: Any) -> None:
    if format is None or (folder.suffix and not folder.is_dir() and export_format_of(folder)):
        raise ValueError("With several inputs, pass a folder as the output, and a --format such as geojson.")
    batch.check_folders([folder])
    check_properties(options["properties"], has_image=options["image"] is not None, is_flat=True)
    sources = batch.expand(patterns, [])
    names = batch.relative_names(sources)
    folders = {name: options[name] and Partners(options[name]) for name in ("image", "within")}

    def work(source: Path, out: Path) -> bool:
        _export(source, out, **options | partner_options(folders, names[source].stem))
        return True

    batch.for_each(sources, [folder / f"{names[one].stem}.{format}" for one in sources], work)
