"""Scoring a file or a folder of labels against the user's own, for ``gnnseg evaluate``."""

import logging
from dataclasses import replace
from pathlib import Path

import napari_gnnseg as gs
from napari_gnnseg.cli import batch
from napari_gnnseg.cli.partners import Partners, images_in
from napari_gnnseg.core.progress import reporting
from napari_gnnseg.io.formats import is_zarr
from napari_gnnseg.io.movies import open_movie
from napari_gnnseg.io.outputs.checks import check_output
from napari_gnnseg.io.outputs.tables import as_text, header_of, write_table
from napari_gnnseg.io.registry import open_image, write_labels
from napari_gnnseg.measuring.inputs import open_labels
from napari_gnnseg.metrics.scores import COUNTS, NAMES, Scores, pooled

log = logging.getLogger(__name__)
_SHOWN = ("ap50", "ap", "f1", "pq", "vi", "found", "true", "missed", "false", "merged", "split")
_RECORD = {"holds": "labels", "command": "evaluate"}


def score_files(
    labels: Path, truth: Path, *, axes: str | None, table: Path | None, errors: Path | None, overwrite: bool
) -> None:
    """Print the scores of each true file, and then their means and sums."""
    pairs = _pairs(labels, truth)
    _check_outputs(pairs, table, errors, overwrite)
    rows = {}
    with reporting(True) as report:
        for done, (name, (found, true)) in enumerate(pairs.items()):
            report("evaluate", done, len(pairs))
            try:
                rows[name] = gs.score(found, true, axes=axes, progress=len(pairs) == 1)
            except ValueError as error:
                raise ValueError(f"{found}: {error}") from error
        # Only now that all files are known to fit is anything written.
        for done, (name, (found, true)) in enumerate(pairs.items() if errors else ()):
            report("errors", done, len(pairs))
            _write_errors(Path(errors or "", f"{name}.tif"), found, true, axes)
    _print([*rows.items(), *([("all", pooled([*rows.values()]))] if len(rows) > 1 else [])])
    if table is not None:
        import pandas as pd

        files = [as_text(true.name + "/" * true.is_dir()) for _, true in pairs.values()]
        write_table(table, pd.DataFrame([{"file": file} | row for file, row in zip(files, rows.values(), strict=True)]))


def _pairs(labels: Path, truth: Path) -> dict[str, tuple[Path, Path]]:
    """Return the found and the true labels by their name. Each true file needs a result, but not the reverse."""
    is_folder = [one.is_dir() and not is_zarr(one) for one in (labels, truth)]
    if not all(is_folder):
        return {batch.name_of(truth): (labels, truth)}
    if not (truths := images_in(truth)):
        raise ValueError(f"{truth} holds no labels. Pass a folder with a file of true labels for each image.")
    found, true = Partners(labels), Partners(truth)
    pairs = {name: (found.find(name), true.find(name)) for name in map(batch.name_of, truths)}
    if (others := len(images_in(labels)) - len(pairs)) > 0:
        log.info("%s files in %s have no true labels, and are left out", others, labels)
    return pairs


def _check_outputs(
    pairs: dict[str, tuple[Path, Path]], table: Path | None, errors: Path | None, overwrite: bool
) -> None:
    """Refuse to replace anything but earlier scores and images of errors."""
    batch.check_folders([errors])
    is_own = {}
    if table is not None:
        check_output(table, (".csv",), [])
        is_own[table] = table.is_file() and header_of(table) == ["file", *NAMES]
    for path in [errors / f"{name}.tif" for name in pairs] if errors else ():
        is_own[path] = path.is_file() and open_image(path, ids=True).provenance == _RECORD
    for path in filter(Path.exists, is_own):
        if not is_own[path]:
            raise ValueError(f"cannot write {path}: it exists, and is not from this command. Pass another name.")
        if not overwrite:
            raise ValueError(f"{path} exists. Pass --overwrite to replace it.")


def _write_errors(path: Path, found: Path, true: Path, axes: str | None) -> None:
    image = gs.score(found, true, axes=axes, errors=True, progress=False)["errors"]
    metadata = open_labels(found, axes, None, like=open_movie(true, ids=True)).metadata
    write_labels(path, replace(metadata, data=image, provenance=_RECORD))


def _print(rows: list[tuple[str, Scores]]) -> None:
    width = max(len(name) for name, _ in [("file", None), *rows])
    print("file".ljust(width), *(f"{title:>7}" for title in _SHOWN))
    for name, row in rows:
        print(name.ljust(width), *(f"{row[key]:7}" if key in COUNTS else f"{row[key]:7.4f}" for key in _SHOWN))
