"""napari's reader and writer of saved work."""

from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import QTimer

from napari_gnnseg.plugin.saved_work import SUFFIX, Work, read_work
from napari_gnnseg.widgets.compat import open_viewers
from napari_gnnseg.widgets.controls import open_panel
from napari_gnnseg.widgets.segment.result import result_with


def get_reader(path: str | list[str]) -> Any:
    """Return `read_layers` for one file of saved work, and None for anything else."""
    return read_layers if isinstance(path, str) and Path(path).suffix.lower() == SUFFIX else None


def read_layers(path: str) -> list[tuple[Any, dict[str, Any], str]]:
    """Return the corrected labels. Once napari has added them, the Segment widget opens and takes them up."""
    work = read_work(Path(path))
    if open_viewers():
        QTimer.singleShot(0, partial(_take_up, work))
    metadata = {"parents": work.session.parents} if "T" in work.session.graph.axes else {}
    return [(work.labels, work.layer_options() | {"metadata": metadata}, "labels")]


def _take_up(work: Work) -> None:
    # A reader is not told which window it reads for.
    for viewer in open_viewers():
        for layer in [layer for layer in viewer.layers if layer.data is work.labels]:
            open_panel(viewer, "Segment").resume(work, layer)


def write_layer(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    """Save a result's graph and corrections. napari's dialog has asked before a file is replaced."""
    if (result := result_with(data)) is None:
        raise ValueError(
            f"{attributes['name']} has no graph to save as {SUFFIX}. Choose Layers > Segment > Proofread labels first, "
            'or save it as "calibrated labels".'
        )
    result.save(target := with_suffix(path))
    return [str(target)]


def with_suffix(name: str) -> Path:
    """Return the path that a user has typed, with the suffix of saved work.

    A dialog asks only about the name as typed, so a file that has the completed name is not replaced.
    """
    if Path(name).suffix.lower() == SUFFIX:
        return Path(name)
    if (path := Path(name + SUFFIX)).exists():
        raise FileExistsError(f"{path} exists. Choose that very file to replace it, or a new name.")
    return path
