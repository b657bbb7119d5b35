"""Scoring folders of masks against a data set in the layout of DAVIS."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_gnnseg.files import read_image
from napari_gnnseg.metrics.masks import contour_f, decay, jaccard

# In the annotations of several objects, this id marks pixels that belong to none of them.
_VOID = 255


class ObjectScores(NamedTuple):
    j: float
    f: float
    j_decay: float
    f_decay: float


def is_davis(data: Path) -> bool:
    return (data / "Annotations").is_dir()


def sequences(data: Path, results: Path) -> list[tuple[Path, Path]]:
    """The folders of annotations and of results, for each annotated sequence that has results."""
    annotated = sorted(folder for folder in (data / "Annotations" / "480p").glob("*") if folder.is_dir())
    found = [(folder, results / folder.name) for folder in annotated if (results / folder.name).is_dir()]
    if not found:
        raise ValueError(f"{results} has no folder named as a sequence in {data / 'Annotations' / '480p'}.")
    return found


def score_sequence(annotations: Path, results: Path) -> list[ObjectScores]:
    """The scores of each annotated object, over all frames but the first and the last.

    Where there is one object, any id above 0 is that object. Where there are several, ids must be the same.
    """
    names = sorted(path.name for path in annotations.glob("[!.]*.png"))[1:-1]
    truths = [_read_ids(annotations / name) for name in names]
    ids = {int(one) for truth in truths for one in np.unique(truth[truth > 0])}
    objects = sorted(ids - {_VOID} or ids)
    if not objects:
        raise ValueError(f"{annotations} has no object between its first and last frame.")
    frames = []
    for name, truth in zip(names, truths, strict=True):
        labels = _read_ids(results / name)
        if labels.shape != truth.shape:
            raise ValueError(f"{results / name} has shape {labels.shape}, but its annotation has {truth.shape}.")
        pairs = [(labels == one if len(objects) > 1 else labels > 0, truth == one) for one in objects]
        frames.append([(jaccard(*pair), contour_f(*pair)) for pair in pairs])
    return [ObjectScores(j.mean(), f.mean(), decay(j), decay(f)) for j, f in np.transpose(frames, (1, 2, 0))]


def _read_ids(path: Path) -> np.ndarray:
    ids = read_image(path, ids=True).data
    if ids.ndim != 2:
        raise ValueError(f"{path} is a colour picture. Save masks as grey or palette PNG.")
    return ids
