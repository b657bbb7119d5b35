"""``gnnseg export``: writing outlines, tracks or cut-outs for other programs."""

import logging
from pathlib import Path
from typing import Any

import napari_gnnseg as gs
from napari_gnnseg.cli import batch
from napari_gnnseg.cli.partners import Partners, partner_options
from napari_gnnseg.core.columns import check_properties
from napari_gnnseg.io.atomic import reserving
from napari_gnnseg.io.exports import export_format_of

log = logging.getLogger(__name__)


def run(source: list[Path], out: Path, *, format: str | None, **options: Any) -> None:
    """Export one file of labels or points, or a batch of them. The arguments are the command's options."""
    if batch.is_batch(source) or format is not None:
        _export_many(source, out, format, **options)
        return
    with reserving(out):
        gs.export(source[0], out, **options)
    log.info("The export is in %s", out)


def _export_many(patterns: list[Path], folder: Path, format: str | None, **options: Any) -> None:
    if format is None or (folder.suffix and not folder.is_dir() and export_format_of(folder)):
        raise ValueError("With several inputs, pass a folder as the output, and a --format such as geojson.")
    batch.check_folders([folder])
    check_properties(options["properties"], has_image=options["image"] is not None, is_flat=True)
    sources = batch.expand(patterns, [])
    names = batch.relative_names(sources)
    folders = {name: options[name] and Partners(options[name]) for name in ("image", "within")}

    def work(source: Path, out: Path) -> bool:
        with reserving(out):
            gs.export(source, out, **options | partner_options(folders, names[source].stem))
        return True

    batch.for_each(sources, [folder / f"{names[one].stem}.{format}" for one in sources], work)
