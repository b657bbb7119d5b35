"""Where a taught model lives until the user saves it."""

import shutil
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from qtpy.QtWidgets import QFileDialog, QWidget

from napari_gnnseg.io.atomic import atomic
from napari_gnnseg.widgets.model_choice import own_models
from napari_gnnseg.widgets.segment.result import move_model

_saved_as: dict[str, str] = {}


@cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    """Return the folder that holds taught models until the program ends, so that calls can name them."""
    return tempfile.TemporaryDirectory(prefix="gnnseg-")


def keep_for_now(model: Any) -> Path:
    """Save a taught model in a temporary folder, and return that."""
    model.save(folder := Path(tempfile.mkdtemp(dir=_temporary_folder().name)))
    return folder


def is_temporary(model: str | None) -> bool:
    """Return whether this model's folder is gone when napari closes."""
    return model in own_models.values() and Path(str(model)).parent == Path(_temporary_folder().name)


def present_folder(folder: str) -> str:
    """Return where the model that was first kept in ``folder`` was last saved, or else ``folder``."""
    return _saved_as.get(folder, folder)


def save_model(parent: QWidget, folder: str, title: str = "A name for the model's folder") -> str | None:
    """Ask for a name, copy a taught model there, and make the widgets and recorded calls use the copy.

    Return the new folder, or None if the user cancels.
    """
    if not (name := QFileDialog.getSaveFileName(parent, title, "my-model")[0]):
        return None
    if Path(name).exists():
        raise FileExistsError(f"{name} exists. Choose a new name.")
    with atomic(Path(name)) as partial:
        shutil.copytree(folder, partial)
    present, _saved_as[folder] = present_folder(folder), name
    own_models.update({key: name for key, one in own_models.items() if one == present})
    move_model(present, name)
    return name
