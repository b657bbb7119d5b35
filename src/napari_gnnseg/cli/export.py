"""``gnnseg export``: writing tracks for other programs."""

import logging
from pathlib import Path
from typing import Any

import napari_gnnseg as gs
from napari_gnnseg.io.atomic import reserving

log = logging.getLogger(__name__)


def run(source: Path, out: Path, **options: Any) -> None:
    """Export one file of tracked labels or points. The arguments are the command's options."""
    with reserving(out):
        gs.export(source, out, **options)
    log.info("The export is in %s", out)
