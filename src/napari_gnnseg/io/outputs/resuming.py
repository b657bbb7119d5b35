"""The folder in which a long run keeps its progress."""

import json
from pathlib import Path

from napari_gnnseg.io.atomic import atomic


def claimant(work: Path) -> str | None:
    """Return the settings of the run that the folder ``work`` belongs to as JSON, or None if it has none."""
    return path.read_text() if (path := work / "run.json").exists() else None


def claim(work: Path, run: dict[str, object] | None) -> None:
    """Mark the folder ``work`` as this ``run``'s, or raise if it holds the progress of a run with other settings."""
    if (old := claimant(work)) is None:
        with atomic(work / "run.json") as partial:
            partial.write_text(json.dumps(run))
    elif old != json.dumps(run):
        raise ValueError(f"{work} holds an unfinished run with other settings or images. Repeat those, or delete it.")
