"""``gnnseg segment``."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from napari_gnnseg.commands import batch
from napari_gnnseg.commands.segment_file import MAPS, Input, record_of, segment_file
from napari_gnnseg.files import open_image
from napari_gnnseg.ledger import Entry, Ledger
from napari_gnnseg.movies import is_movie
from napari_gnnseg.options import MAX_PIXELS, check_detail
from napari_gnnseg.outputs import finished_record, has_overlay, is_taken
from napari_gnnseg.provenance import describe_model, origin_id, read_record
from napari_gnnseg.tables import check_table, has_origin, is_empty_table, write_table

log = logging.getLogger(__name__)
_CONNECT_SECONDS = 10


def run(
    source: list[Path],
    out: Path,
    *,
    scheduler: str | None,
    format: str | None,
    series: int | None = None,
    **options: Any,
) -> None:
    check_detail(options["detail"])
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    options |= {"series": series, "stream": scheduler is not None}
    with _connected(scheduler):
        if batch.is_batch(source) or format is not None:
            _segment_many(source, out, f".{format or 'tif'}", **options)
            return
        record = record_of(source[0], describe_model(options["model"]), options)
        with batch.reserving_all(out, options["overlay"], options["table"]):
            segment_file(source[0], out, record, **options)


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
    sources, overwrite = batch.expand(patterns, [folder, overlay, table]), options["overwrite"]
    names = batch.relative_names(sources)
    ledger = Ledger(table, overwrite=overwrite) if table is not None and joint else None
    model, loaded_options = describe_model(options["model"]), batch.model_loader(options)

    def work(source: Path, out: Path) -> bool:
        name, wanted = names[source], record_of(source, model, options)
        picture = overlay and overlay / f"{name.stem}{'.mp4' if is_movie(source) else '.png'}"
        own_table = None if joint else table and table / f"{name.stem}.csv"
        with batch.reserving_all(out, picture, own_table):
            record = None if overwrite else finished_record(out, wanted)
            replaces_unrecorded = overwrite and is_taken(out) and read_record(out) is None
            if record is None:
                if own_table is not None:
                    check_table(own_table, overwrite)
                image, labels, record = segment_file(
                    source, out, wanted, overlay=picture, table=None, **loaded_options()
                )
            else:
                entry = Entry(name.shown, source, out, origin_id(record))
                if picture is not None and has_overlay(picture, out, record):
                    picture = None
                if own_table is not None and has_origin(own_table, entry.origin):
                    own_table = None
                if picture is None and own_table is None and (ledger is None or entry in ledger):
                    return False
                image = Input(source, options["axes"], options["spacing"], options["series"])
                labels = open_image(out, ids=True).data
                with image.extras(labels, record, picture, None):
                    pass
                if own_table is not None and own_table.exists():
                    _check_same_objects(own_table, image, labels)
                    return picture is not None
            if own_table is not None:
                write_table(own_table, image.measure(labels).assign(origin=origin_id(record)))
        if ledger is not None:
            entry = Entry(name.shown, source, out, origin_id(record))
            ledger.add(entry, image.measure(labels), replaces_unrecorded=replaces_unrecorded)
        return True

    try:
        failure = batch.for_each(sources, [folder / (names[one].stem + suffix) for one in sources], work)
    finally:
        if ledger is not None:
            ledger.save()
    if failure:
        raise ValueError(failure)


def _check_same_objects(table: Path, image: Input, labels: Any) -> None:
    """Accept a table that names no origin only if it and the labels are both empty."""
    if not is_empty_table(table) or len(image.measure(labels)):
        raise ValueError(f"{table} was not made from the labels of {image.path}. Pass another folder, or --overwrite.")
