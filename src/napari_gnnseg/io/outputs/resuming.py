"""The folder in which a long run keeps its progress."""

import json
from pathlib import Path

from napari_gnnseg.io.atomic import atomic


def claimant(work: Path) -> str | None:
    """The settings of the run that ``work`` belongs to, as JSON."""
    return path.read_text() if (path := work / "run.json").exists() else None


def claim(work: Path, run: dict[str, object] | None) -> None:
    """Refuse to resume from what another run left."""
    if (old := claimant(work)) is None:
        with atomic(work / "run.json") as partial:
            partial.write_text(json.dumps(run))
    elif old != json.dumps(run):
        raise ValueError(f"{work} holds an unfinished run with other settings or images. Repeat those, or delete it.")
