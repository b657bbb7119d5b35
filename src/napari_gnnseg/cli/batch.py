"""Running a command on many files."""

import glob
import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from napari_gnnseg.core.options import shipped_models
from napari_gnnseg.io.atomic import reserving
from napari_gnnseg.io.formats import HDF5, LABEL_SUFFIXES, container, is_zarr
from napari_gnnseg.io.outputs.provenance import overlay_record, read_record

log = logging.getLogger(__name__)
_CONTAINER_SUFFIX = re.compile(r"(\.ome)?\.(zarr|h5|hdf5|hdf)$", re.IGNORECASE)


def is_batch(sources: Sequence[Path]) -> bool:
    """Return whether the inputs are several, or a pattern."""
    return len(sources) > 1 or _is_pattern(sources[0])


def _is_pattern(path: Path) -> bool:
    return not container(path).exists() and glob.escape(str(path)) != str(path)


def expand(sources: Sequence[Path], outputs: Iterable[Path | None]) -> list[Path]:
    """Match the patterns that a shell has left as they are, as it does ``*.h5/raw``.

    The folders of the ``outputs`` and our results in them are left out, for a second run may match those too.
    """
    folders = {folder.resolve() for folder in outputs if folder is not None}
    found: list[Path] = []
    for source in sources:
        matches = [source]
        if _is_pattern(source):
            outer = next((one for one in source.parents if one.suffix.lower() in HDF5.suffixes), source)
            matches = [match / source.relative_to(outer) for match in _matches(outer) if match.resolve() not in folders]
        if not matches:
            raise ValueError(f"no file matches {source}")
        found += matches
    # One file may be named in two ways, such as a.tif and ./sub/../a.tif.
    found = list({os.path.abspath(one): one for one in found}.values())  # noqa: PTH100
    return [one for one in found if not _is_result(one, folders)] or found


def _is_result(path: Path, folders: set[Path]) -> bool:
    """Return whether the path is one of our own outputs in one of these ``folders``."""
    if folders.isdisjoint(path.resolve().parents):
        return False
    return (path.is_file() and overlay_record(path) is not None) or read_record(path) is not None


def _matches(pattern: Path) -> list[Path]:
    """Match a pattern part by part. Brackets are a part of a name, as in ``exp [2024]``, wherever that matches."""
    found = [Path(pattern.anchor)]
    for part in pattern.relative_to(pattern.anchor).parts:
        if part == "**":
            found = list(dict.fromkeys(one for folder in found for one in _with_subfolders(folder)))
            continue
        literal = part.replace("[", "[[]")
        found = _children(found, literal) or _children(found, part)
    return found


def _with_subfolders(folder: Path) -> Iterator[Path]:
    """Yield a folder and all those below it, apart from hidden ones, links and the insides of zarr stores."""
    yield folder
    for child in _children([folder], "*"):
        if child.is_dir() and not child.is_symlink() and not is_zarr(child):
            yield from _with_subfolders(child)


def _children(folders: Iterable[Path], pattern: str) -> list[Path]:
    # Path.glob would match hidden files, such as the "._" twins that macOS leaves.
    return [folder / name for folder in folders for name in sorted(glob.glob(pattern, root_dir=folder))]  # noqa: PTH207


def check_folders(paths: Iterable[Path | None]) -> None:
    """Raise unless each of a batch's outputs can be a folder."""
    for path in filter(None, paths):
        if path.suffix.lower() in (*LABEL_SUFFIXES, ".csv", ".jpg", ".jpeg", ".mp4") or path.is_file():
            raise ValueError(f"With several inputs, {path} must be a folder.")


def name_of(source: Path) -> str:
    """Return the name of an input without its suffix. A dataset in an HDF5 file gets the file's name."""
    file = container(source).absolute()
    return (file.name if file.is_dir() and file.suffix.lower() != ".zarr" else file.stem).removesuffix(".ome")


class Name(NamedTuple):
    """What an input is called among the others of its batch."""

    stem: str
    """The path of its outputs within their folders, without a suffix."""
    shown: str
    """Its name in a table."""


def relative_names(sources: Sequence[Path]) -> dict[Path, Name]:
    """Name each input as its file. If any two names are equal, name all by their paths from the common folder."""
    names = {one: Name(name_of(one), container(one).absolute().name + _slash(one)) for one in sources}
    if len({name.stem.casefold() for name in names.values()}) == len(names):
        return names
    # Not resolved, for the name of a link is the one that its user knows.
    paths = {one: Path(os.path.abspath(one)) for one in sources}  # noqa: PTH100
    root = Path(os.path.commonpath([path.parent for path in paths.values()]))
    # The wells of a plate are named from the top of its store, even if all are in one row.
    root = next((one for one in root.parents if one.suffix.lower() == ".zarr"), root)
    if container(root).is_file():  # The datasets of one HDF5 file keep its name.
        root = container(root).parent
    for source, path in paths.items():
        relative = path.relative_to(root)
        folders = [_CONTAINER_SUFFIX.sub("", part) for part in relative.parent.parts]
        last = name_of(path) if container(path) == path else path.name
        names[source] = Name("/".join([*folders, last]), relative.as_posix() + _slash(source))
    return names


def _slash(source: Path) -> str:
    """Return "/" for a folder, which keeps a spreadsheet from reading its name as a number or a date."""
    return "/" if source.is_dir() and source.suffix.lower() != ".zarr" else ""


def model_loader(options: dict[str, Any]) -> Callable[[], dict[str, Any]]:
    """Return a function that gives ``options`` with the model loaded.

    The model is loaded on the first call, so a batch that is already finished never imports torch.
    """

    @cache
    def loaded() -> dict[str, Any]:
        from napari_gnnseg.core.devices import CpuFallback, resolve_device
        from napari_gnnseg.models.model import ready_model

        resolve_device(options["device"])
        if options["model"] in (None, *shipped_models()):  # These load once anyway.
            return options
        model = CpuFallback(options["device"]).run(lambda device: ready_model(options["model"], resolve_device(device)))
        return options | {"model": model}

    if options["device"] != "auto":  # A device that is not there is then reported once, and not for each file.
        loaded()
    return loaded


@contextmanager
def reserving_all(*outputs: Path | None) -> Iterator[None]:
    """Keep other runs from writing any of these ``outputs`` during the block."""
    with ExitStack() as locks:
        for output in dict.fromkeys(filter(None, outputs)):
            locks.enter_context(reserving(output))
        yield


def for_each(sources: Sequence[Path], outs: Sequence[Path], work: Callable[[Path, Path], bool]) -> None:
    """Call ``work(source, out)``, which says if there was anything left to do, and go on after a failure.

    The summary at the end is raised as an error if any input has failed, and logged otherwise.
    """
    if twice := [name for name, count in Counter(str(out).casefold() for out in outs).items() if count > 1]:
        raise ValueError(f"several inputs would be written to {twice[0]}. Give them different names.")
    if clash := {path.resolve() for path in outs} & {container(path).resolve() for path in sources}:
        raise ValueError(f"{min(clash)} would be both an input and an output. Pass another folder.")
    tally: Counter[str] = Counter()
    failed = []
    for number, (source, out) in enumerate(zip(sources, outs, strict=True), 1):
        log.info("%s of %s: %s", number, len(sources), source)
        try:
            tally["done" if work(source, out) else "skipped"] += 1
        except Exception as error:  # Whatever one file does, the others are still wanted.
            log.error("%s failed: %s", source, str(error) or type(error).__name__)
            failed.append(str(source))
    summary = f"{tally['done']} done, {tally['skipped']} skipped as finished before, {len(failed)} failed"
    if failed:
        raise ValueError(f"{summary}: {', '.join(failed[:10])}{', ...' * (len(failed) > 10)}")
    log.info(summary)
