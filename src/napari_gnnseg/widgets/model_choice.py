"""The models to choose from, and what is known of them before torch has loaded."""

import subprocess
import sys
from functools import cache
from pathlib import Path

from magicgui import widgets
from psygnal.containers import EventedDict

from napari_gnnseg.core.options import shipped_models
from napari_gnnseg.models.catalog import megabytes_to_fetch
from napari_gnnseg.widgets.controls import narrow

AUTOMATIC = "automatic"
WHAT_TO_FIND = {
    "nuclei": "nuclei",
    "cells": "cells",
    "membranes": "regions between membranes",
    "photo": "objects in a photograph",
    "video": "moving objects",
}
"""What the main models find, by their names."""
own_models: EventedDict[str, str] = EventedDict()
"""The folders of the models that were taught or opened in this process, by the names that the widgets show."""
_DEVICES = {"cpu": "the CPU", "cuda": "the GPU (CUDA)", "mps": "the GPU (MPS)"}


def model_field(label: str, tooltip: str) -> widgets.ComboBox:
    """Return a field that offers the main models by what they find, then the other shipped ones and the user's own."""

    def choices(_: object = None) -> list[tuple[str, str]]:
        main = [(subject, name) for name, subject in WHAT_TO_FIND.items()]
        others = [(f"model {name}", name) for name in shipped_models() if name not in WHAT_TO_FIND]
        return [(AUTOMATIC, AUTOMATIC), *main, *others, *own_models.items()]

    return narrow(widgets.ComboBox(label=label, choices=choices, tooltip=tooltip))


def chosen_model(field: widgets.ComboBox) -> str | None:
    """Return the field's value as the ``model`` option of the API."""
    return None if field.value == AUTOMATIC else field.value


def offer_model(folder: Path, name: str) -> None:
    """Offer the model in ``folder`` in all widgets, as ``name``, or with a number if that name is taken."""
    names = (f"{name} ({number})" if number > 1 else name for number in range(1, len(own_models) + 3))
    taken = {AUTOMATIC, *WHAT_TO_FIND.values(), *shipped_models()}
    taken |= {key for key, path in own_models.items() if path != str(folder)}
    own_models[next(one for one in names if one not in taken)] = str(folder)


def model_name(model: str) -> str:
    """Return a shipped model's name, or the name under which a folder is offered."""
    return next((name for name, folder in own_models.items() if folder == model), model)


@cache
def automatic_device() -> str:
    """Return the device that "auto" means. Another process asks torch, whose import would stall the window."""
    code = "from napari_gnnseg.core.devices import resolve_device; print(resolve_device('auto'))"
    return subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True).stdout.strip()


def model_summary(model: str, device: str | None) -> str:
    """Say where the model runs and what it must download. ``device`` is None while it is not known."""
    where = f"Runs on {_DEVICES.get(device or '', 'the GPU if there is one')}."
    try:
        size = 0 if model == AUTOMATIC else megabytes_to_fetch(model)
    except (OSError, ValueError):
        return f"{where} The model's folder cannot be read."
    return f"{where} Run first downloads {size} MB, once." if size else where
