"""Judging a recipe on whole data sets that it never saw.

Held-out images come from the microscopes and tissues of the training images, so they flatter a model. A set that is
left out altogether shows how the model does on a user's own images.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_gnnseg.api import segment
from napari_gnnseg.core.progress import Report
from napari_gnnseg.metrics.instances import ap50
from napari_gnnseg.models.model import Model
from napari_gnnseg.training.labelled import Labelled
from napari_gnnseg.training.recipes.microscopy import Split

log = logging.getLogger(__name__)


def leave_out(split: Split, names: Sequence[str]) -> tuple[list[Labelled], list[Labelled], list[Labelled]]:
    """Return the training and the validation examples without the named sets, and all the examples of those sets."""
    examples = [example for part in split for example in part]
    sources = sorted({example.source for example in examples})
    if unknown := [name for name in names if name not in sources]:
        raise ValueError(f"This recipe has no set {unknown[0]!r} to leave out. Pass any of {', '.join(sources)}.")
    training, validation = ([example for example in part if example.source not in names] for part in split)
    if not training or not validation:
        raise ValueError(f"Without {', '.join(names)}, no set is left to train on or to choose settings on.")
    return training, validation, [example for example in examples if example.source in names]


def score_left_out(model: Model, examples: Sequence[Labelled], report: Report) -> None:
    """Record in ``model.config.validation`` the AP50 on each set that the ``examples`` come from."""
    by_set: dict[str, list[float]] = {}
    for done, example in enumerate(examples):
        report("left-out sets", done, len(examples))
        labels = segment(
            example.picture, axes="ZYXC", spacing=example.spacing, model=model, device=str(model.device), progress=False
        )
        by_set.setdefault(f"AP50 on {example.source}, left out", []).append(ap50(labels, example.labels))
    scores = {name: round(float(np.mean(own)), 3) for name, own in by_set.items()}
    for name, score in scores.items():
        log.info("%s: %s", name, score)
    model.config = replace(model.config, validation=scores or None)
