"""Running a command on many files."""

import glob
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from napari_gnnseg.files import HDF5_SUFFIXES, LABEL_SUFFIXES, container
from napari_gnnseg.options import shipped_models

log = logging.getLogger(__name__)


def is_batch(sources: Sequence[Path]) -> bool:
    return len(sources) > 1 or _is_pattern(sources[0])


def _is_pattern(path: Path) -> bool:
    return not container(path).exists() and glob.escape(str(path)) != str(path)


def expand(sources: Sequence[Path]) -> list[Path]:
    """Patterns are matched here too, for a shell may leave them as they are, as it does ``*.h5/raw``."""
    found: list[Path] = []
    for source in sources:
        matches = [source]
        if _is_pattern(source):
            outer = next((one for one in source.parents if one.suffix.lower() in HDF5_SUFFIXES), source)
            # Path.glob would match hidden files, such as the "._" twins that macOS leaves.
            matches = [Path(name) / source.relative_to(outer) for name in sorted(glob.glob(str(outer)))]  # noqa: PTH207
        if not matches:
            raise ValueError(f"no file matches {source}")
        found += matches
    return list(dict.fromkeys(found))


def check_folders(paths: Iterable[Path | None]) -> None:
    for path in filter(None, paths):
        if path.suffix.lower() in (*LABEL_SUFFIXES, ".csv", ".jpg", ".jpeg", ".mp4") or path.is_file():
            raise ValueError(f"With several inputs, {path} must be a folder.")


def name_of(source: Path) -> str:
    """Without its suffix; of a dataset, that of its file."""
    file = container(source).absolute()
    return (file.name if file.is_dir() and file.suffix.lower() != ".zarr" else file.stem).removesuffix(".ome")


def load_once(options: dict[str, Any]) -> None:
    """Replace the name of a model by the model. The default ones load once anyway."""
    from napari_gnnseg.devices import resolve_device
    from napari_gnnseg.models.model import ready_model

    device = resolve_device(options["device"])
    if options["model"] not in (None, *shipped_models()):
        options["model"] = ready_model(options["model"], device)


def for_each(sources: Sequence[Path], outs: Sequence[Path], work: Callable[[Path, Path], bool]) -> str | None:
    """Call ``work(source, out)``, which says if there was anything left to do, and go on after a failure.

    Returns the summary if any has failed, and logs it otherwise.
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
        return f"{summary}: {', '.join(failed[:10])}{', ...' * (len(failed) > 10)}"
    log.info(summary)
    return None
