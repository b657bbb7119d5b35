"""A ``.gnnseg`` file as napari writes it: a saved graph, with notes on how to show it again.

The notes are one more member of the graph's zip file. `load_graph` ignores them, and they are read without torch.
"""

import json
import math
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from napari_gnnseg.api import load_graph
from napari_gnnseg.core.boxes import Box
from napari_gnnseg.io.atomic import atomic

SUFFIX = ".gnnseg"
_MEMBER = "napari.json"
_MOST_BYTES = 1 << 20


@dataclass(frozen=True)
class Notes:
    """What napari knows of a result beside its graph."""

    name: str
    """The name of its layer."""
    corrections: int = 0
    images: list[str] = field(default_factory=list)
    """The names of the image's layers."""
    path: str | None = None
    reader: str | None = None
    sample: str | None = None
    """The key of the image among this plugin's samples."""
    level: int = 0
    view: Box | None = None
    """The part of the image that the result covers, if it is not all."""
    proofread: str | None = None
    """The name of the layer whose labels the result began with."""
    model: str | None = None
    method: str | None = None
    diameter: float | None = None
    """In pixels."""
    scale: list[float] | None = None
    translate: list[float] | None = None
    units: list[str] | None = None

    def to_json(self) -> str:
        view = self.view and [[int(span.start), int(span.stop)] for span in self.view]
        return json.dumps(asdict(self) | {"view": view})

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        """Read notes, or raise a KeyError, a TypeError or a ValueError if they are malformed."""
        tree = json.loads(text)
        readers: dict[str, Any] = dict.fromkeys(("path", "reader", "sample", "proofread", "model", "method"), str)
        readers |= {"diameter": _finite, "view": lambda spans: tuple(slice(int(a), int(b)) for a, b in spans)}
        readers |= dict.fromkeys(("scale", "translate"), lambda numbers: list(map(_finite, numbers)))
        readers |= {"units": lambda names: list(names) if all(map(str.isalpha, names)) else None}
        images = list(map(str, tree["images"]))
        optional = {key: read(tree[key]) for key, read in readers.items() if tree.get(key) is not None}
        return cls(str(tree["name"]), int(tree["corrections"]), images, level=int(tree["level"]), **optional)


def _finite(number: Any) -> float:
    if not math.isfinite(number):
        raise ValueError("a number is not finite")
    return float(number)


@dataclass(frozen=True)
class Work:
    """An opened file: its editing session, a copy of the session's labels for a layer, and its notes."""

    path: Path
    session: Any
    labels: np.ndarray
    notes: Notes

    def layer_options(self) -> dict[str, Any]:
        """Return the name and the position of a layer that shows the labels without their image."""
        graph, notes = self.session.graph, self.notes
        options: dict[str, Any] = {"name": notes.name, "axis_labels": tuple(graph.axes.lower())}
        if len(notes.scale or ()) == len(notes.translate or ()) == len(graph.axes) and all(notes.scale or ()):
            units = notes.units if len(notes.units or ()) == len(graph.axes) else None
            return options | {"scale": notes.scale, "translate": notes.translate, "units": units}
        spacing = graph.origin.spacing if graph.origin else ()
        steps = dict(zip("XYZ", reversed(spacing), strict=False))
        return options | {"scale": [steps.get(letter, 1) for letter in graph.axes]}


def write_work(path: Path, session: Any, notes: Notes) -> None:
    """Save a session with its ``notes``, whole or not at all."""
    with atomic(path) as partial:
        session.save(partial)
        with zipfile.ZipFile(partial, "a") as file:
            file.writestr(_MEMBER, notes.to_json())


def read_notes(path: Path) -> Notes | None:
    """Return a file's notes, or None if it has none that can be read, as when it was saved from Python."""
    try:
        with zipfile.ZipFile(path) as file, file.open(_MEMBER) as stream:
            return Notes.from_json(stream.read(_MOST_BYTES))
    except (OSError, KeyError, TypeError, ValueError, OverflowError, RuntimeError, zipfile.BadZipFile):
        return None


def read_work(path: Path) -> Work:
    """Open a saved graph, and resume its session. A damaged file raises a ValueError that names it."""
    session = load_graph(path).edit()
    origin = session.graph.origin
    images = [origin.name] if origin and origin.name else []
    notes = read_notes(path) or Notes(path.stem, images=images, path=origin and origin.path)
    return Work(path.absolute(), session, session.labels.copy(), notes)
