"""Running a command on many files."""

import glob
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

log = logging.getLogger(__name__)


def is_pattern(path: Path) -> bool:
    return not path.exists() and glob.escape(str(path)) != str(path)


def expand(sources: Sequence[Path]) -> list[Path]:
    """Patterns are matched here too, for a shell may leave them as they are."""
    found: list[Path] = []
    for source in sources:
        # Path.glob would match hidden files, such as the "._" twins that macOS leaves.
        if not (matches := sorted(map(Path, glob.glob(str(source)))) if is_pattern(source) else [source]):  # noqa: PTH207
            raise ValueError(f"no file matches {source}")
        found += matches
    return list(dict.fromkeys(found))


def for_each(sources: Sequence[Path], folder: Path, work: Callable[[Path, Path], None], *, overwrite: bool) -> None:
    """Call ``work(source, out)`` for each source whose output is not in ``folder`` yet, and go on after a failure."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file. With several inputs, pass a folder.")
    outs = [folder / f"{source.stem}.tif" for source in sources]
    if twice := [name for name, count in Counter(str(out).casefold() for out in outs).items() if count > 1]:
        raise ValueError(f"several inputs would be written to {twice[0]}. Give them different names.")
    if clash := {path.resolve() for path in outs} & {path.resolve() for path in sources}:
        raise ValueError(f"{min(clash)} would be both an input and an output. Pass another folder.")
    tally: Counter[str] = Counter()
    for number, (source, out) in enumerate(zip(sources, outs, strict=True), 1):
        if out.exists() and not overwrite:
            tally["skipped"] += 1
            continue
        log.info("%s of %s: %s", number, len(sources), source)
        try:
            work(source, out)
            tally["done"] += 1
        except (ValueError, TypeError, OSError, MemoryError) as error:
            log.error("%s failed: %s", source, error)
            tally["failed"] += 1
    summary = f"{tally['done']} done, {tally['skipped']} skipped as finished before, {tally['failed']} failed"
    if tally["failed"]:
        raise ValueError(summary)
    log.info(summary)
