"""``gnnseg segment``: one input or a batch. `segment_file` does the work on each."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from napari_gnnseg.cli import batch
from napari_gnnseg.cli.segment_file import MAPS, Input, record_of, segment_file
from napari_gnnseg.core.options import MAX_PIXELS, check_detail, shipped_models
from napari_gnnseg.io.movies import is_movie
from napari_gnnseg.io.outputs.checks import finished_record, has_overlay, is_taken
from napari_gnnseg.io.outputs.ledger import Entry, Ledger, count_tables
from napari_gnnseg.io.outputs.provenance import (
    Record,
    describe_model,
    origin_id,
    read_record,
    run_id,
    with_default_model,
)
from napari_gnnseg.io.outputs.tables import check_table, is_empty_table, table_origin, write_table
from napari_gnnseg.io.registry import open_image

log = logging.getLogger(__name__)
_CONNECT_SECONDS = 10


def run(source: list[Path], out: Path, *, scheduler: str | None, format: str | None, **options: Any) -> None:
    """Segment one input or a batch of them. The arguments are the command's options."""
    check_detail(options["detail"])
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    options["stream"] = scheduler is not None
    with _connected(scheduler):
        if batch.is_batch(source) or format is not None:
            _segment_many(source, out, f".{format or 'tif'}", **options)
            return
        record = record_of(source[0], describe_model(options["model"]), options)
        with batch.reserving_all(out, options["overlay"], options["table"]):
            segment_file(source[0], out, record, **options)


@contextmanager
def _connected(scheduler: str | None) -> Iterator[None]:
    """Send the work within the block to the Dask cluster at ``scheduler``, if there is one."""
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
    """Segment each input into ``folder``. A ``table`` that ends in .csv gets the rows of all inputs."""
    if any(options[name] for name in MAPS):
        raise ValueError("A map or superpixels belong to one image. Pass one input with them.")
    joint = table is not None and table.suffix.lower() == ".csv"
    batch.check_folders([folder, overlay, None if joint else table])
    sources = batch.expand(patterns, [folder, overlay, table])
    names = batch.relative_names(sources)
    ledger = Ledger(table, overwrite=options["overwrite"]) if table is not None and joint else None
    outs = [folder / (names[one].stem + suffix) for one in sources]
    worker = _Worker(options, ledger, sources, outs)
    own_tables: dict[str, Path] = {}

    def work(source: Path, out: Path) -> bool:
        name = names[source]
        picture = overlay and overlay / f"{name.stem}{'.mp4' if is_movie(source) else '.png'}"
        own_table = None if joint else table and table / f"{name.stem}.csv"
        with batch.reserving_all(out, picture, own_table):
            was_left = worker.run(_Task(name.shown, source, out, picture, own_table))
        if own_table is not None:
            own_tables[name.shown] = own_table
        return was_left

    try:
        batch.for_each(sources, outs, work)
    finally:
        if ledger is not None:
            ledger.save()
        elif table is not None and own_tables:
            count_tables(table, own_tables)


def _earlier_choice(outs: list[Path]) -> str | None:
    """Return the model that was chosen for the first of these labels that were made with no ``--model``."""
    for record in filter(None, map(read_record, outs)):
        model = record.get("model") or {}
        if model.get("default") and model["name"] in shipped_models():
            return model["name"]
    return None


class _Task(NamedTuple):
    """One input of a batch, and the outputs that are its own."""

    name: str
    source: Path
    out: Path
    overlay: Path | None
    table: Path | None

    def entry(self, record: Record) -> Entry:
        return Entry(self.name, self.source, self.out, origin_id(record))


class _Worker:
    """Does whatever is left to do for each input of a batch."""

    def __init__(self, options: dict[str, Any], ledger: Ledger | None, sources: list[Path], outs: list[Path]) -> None:
        self._options, self._ledger = options, ledger
        self._sources, self._outs = sources, outs
        self._model = describe_model(options["model"])
        self._loaded_options = batch.model_loader(options)

    @cached_property
    def _default_model(self) -> str:
        """The one model of a batch that names none. A batch that is resumed keeps the model that it began with."""
        name = None if self._options["overwrite"] else _earlier_choice(self._outs)
        reason = "as for the finished files"
        if name is None:
            from napari_gnnseg.plan import choose_batch_model

            name = choose_batch_model(self._sources, lambda path: self._open(path).source, self._options["device"])
            reason = "from what its images show"
        log.info("Chose the model %s for the whole batch, %s. Pass --model to override it.", name, reason)
        return name

    def _open(self, path: Path) -> Input:
        return Input(path, *(self._options[name] for name in ("axes", "spacing", "series", "channels")))

    def run(self, task: _Task) -> bool:
        """Write those of the task's outputs that are missing, and return whether there were any."""
        wanted = record_of(task.source, self._model, self._options)
        if self._model is None:
            wanted = with_default_model(wanted, self._default_model)
        if not self._options["overwrite"] and (found := finished_record(task.out, wanted)):
            return self._complete(task, found)
        if task.table is not None:
            check_table(task.table, self._options["overwrite"])
        unrecorded = is_taken(task.out) and read_record(task.out) is None
        options = self._loaded_options()
        if self._model is None:
            options = options | {"model": self._default_model}
        image, labels, record = segment_file(task.source, task.out, wanted, overlay=task.overlay, table=None, **options)
        if task.table is not None or self._ledger is not None:
            self._write_rows(task, record, image.measure(labels), replaces_unrecorded=unrecorded)
        return True

    def _complete(self, task: _Task, record: Record) -> bool:
        """Make the overlay and the rows that finished or edited labels lack. Return whether they lacked any."""
        entry = task.entry(record)
        lacks_overlay = task.overlay is not None and not has_overlay(task.overlay, task.out, record)
        if self._ledger is not None:
            lacks_rows = entry not in self._ledger
        else:
            lacks_rows = task.table is not None and table_origin(task.table) != entry.origin
        if not lacks_overlay and not lacks_rows:
            return False
        image = self._open(task.source)
        labels = open_image(task.out, ids=True).data
        if lacks_overlay:
            with image.writing_extras(labels, record, task.overlay, None):
                pass
        if not lacks_rows:
            return True
        objects = image.measure(labels)
        if task.table is not None and task.table.exists():
            # A table with no rows cannot name its origin, but it is right for any labels with no objects.
            if is_empty_table(task.table) and objects.empty:
                return lacks_overlay
            is_before_edits = table_origin(task.table).startswith(run_id(record))
            if not (is_before_edits or (is_empty_table(task.table) and "edited" in record)):
                raise ValueError(f"{task.table} was not made from {task.out}. Pass another folder, or --overwrite.")
            check_table(task.table, overwrite=True)
        self._write_rows(task, record, objects, replaces_unrecorded=False)
        return True

    def _write_rows(self, task: _Task, record: Record, objects: Any, *, replaces_unrecorded: bool) -> None:
        if self._ledger is not None:
            self._ledger.add(task.entry(record), objects, replaces_unrecorded=replaces_unrecorded)
        elif task.table is not None:
            write_table(task.table, objects.assign(origin=origin_id(record)))
