"""``gnnseg segment``."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from napari_gnnseg.commands import batch
from napari_gnnseg.commands.segment_file import MAPS, Input, segment_file
from napari_gnnseg.files import container, open_image
from napari_gnnseg.movies import is_movie
from napari_gnnseg.options import MAX_PIXELS, check_detail
from napari_gnnseg.tables import Ledger

log = logging.getLogger(__name__)
_CONNECT_SECONDS = 10


def run(source: list[Path], out: Path, *, scheduler: str | None, format: str | None, **options: Any) -> None:
    check_detail(options["detail"])
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    with _connected(scheduler):
        if batch.is_batch(source) or format is not None:
            _segment_many(source, out, f".{format or 'tif'}", stream=scheduler is not None, **options)
        else:
            segment_file(source[0], out, stream=scheduler is not None, **options)


@contextmanager
def _connected(scheduler: str | None) -> Iterator[None]:
    if scheduler is None:
        yield
        return
    from distributed import Client

    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS)
    except OSError as error:
        raise OSError(f"no Dask scheduler answers at {scheduler}") from error
    with client:
        if not client.nthreads():
            log.info("Waiting for a worker to join %s", scheduler)
        yield


def _segment_many(
    patterns: list[Path], folder: Path, suffix: str, *, overlay: Path | None, table: Path | None, **options: Any
) -> None:
    if any(options[name] for name in MAPS):
        raise ValueError("A map or superpixels belong to one image. Pass one input with them.")
    joint = table is not None and table.suffix.lower() == ".csv"
    batch.check_folders([folder, overlay, None if joint else table])
    sources, overwrite = batch.expand(patterns), options["overwrite"]
    ledger = Ledger(table, overwrite=overwrite) if table is not None and joint else None
    batch.load_once(options)

    def work(one: Path, out: Path) -> bool:
        picture = overlay and overlay / f"{out.stem}{'.mp4' if is_movie(one) else '.png'}"
        if picture and picture.resolve() in inputs:
            raise ValueError(f"cannot write {picture}: it is one of the inputs")
        own = None if joint else table and table / f"{out.stem}.csv"
        # The slash keeps a spreadsheet from reading a folder's name as a number or a date.
        name = container(one).name + "/" * is_movie(one) * one.is_dir()
        if overwrite or not out.exists():
            image, labels = segment_file(one, out, overlay=picture, table=own, **options)
        else:
            picture, own = (path if path and not path.exists() else None for path in (picture, own))
            if not picture and not own and (ledger is None or name in ledger):
                return False
            image, labels = Input(one, options["axes"], options["spacing"]), open_image(out, ids=True).data
            with image.extras(labels, picture, own):
                pass
        if ledger is not None:
            ledger.add(name, image.measure(labels))
        return True

    inputs = {one.resolve() for one in sources}
    try:
        failure = batch.for_each(sources, [folder / (batch.name_of(one) + suffix) for one in sources], work)
    finally:
        if ledger is not None:
            ledger.save()
    if failure:
        raise ValueError(failure)
