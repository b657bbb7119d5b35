"""Scoring labels against a data set in the layout of DAVIS."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from napari_gnnseg.io.registry import read_image
from napari_gnnseg.metrics.masks import contour_f, decay, jaccard

# In the annotations of several objects, this id marks pixels that belong to none of them.
_VOID = 255
MAX_TRACKS = 20


class ObjectScores(NamedTuple):
    """One object's mean region similarity J and contour accuracy F, and how much each falls over the sequence."""

    j: float
    f: float
    j_decay: float
    f_decay: float


def is_davis(data: Path) -> bool:
    """Return whether ``data`` has a folder of annotations as DAVIS does."""
    return any(data.glob("Annotations*/"))


def sequences(data: Path, split: str | None, *, unsupervised: bool) -> list[Path]:
    """List the folders of annotations: those that ImageSets lists for ``split``, or all."""
    kinds = ["Annotations_unsupervised", "Annotations"][:: 1 if unsupervised else -1]
    top = next((data / kind for kind in kinds if (data / kind).is_dir()), data / "Annotations") / "480p"
    folders = sorted(folder for folder in top.glob("[!.]*") if folder.is_dir())
    if split is not None and (lists := sorted(data.glob(f"ImageSets/*/{split}.txt"))):
        # Names of sequences, or in DAVIS 2016 the paths of their frames.
        listing = next((path for path in lists if path.parent.name == "2017"), lists[0])
        names = set(listing.read_text().replace("/", " ").split())
        folders = [folder for folder in folders if folder.name in names]
    if not folders:
        raise ValueError(f"{top} holds no annotated sequence.")
    return folders


def has_several_objects(annotations: Path) -> bool:
    """Return whether a sequence has more than one object, judging by every eighth frame."""
    return len(_objects(read_label_image(path) for path in scored_frames(annotations, "unsupervised")[::8])) > 1


def scored_frames(annotations: Path, protocol: str) -> list[Path]:
    """Return the annotations of the frames that the official scorer counts.

    The unsupervised task of DAVIS 2017 counts every frame. Its semi-supervised task ("ids") and DAVIS 2016
    ("foreground") leave out the first and the last.
    """
    paths = sorted(annotations.glob("[!.]*.png"))
    return paths if protocol == "unsupervised" else paths[1:-1]


def score_sequence(annotations: Path, results: Sequence[np.ndarray], protocol: str) -> list[ObjectScores]:
    """Score each annotated object of a sequence. ``results`` are the labels of the `scored_frames`."""
    paths = scored_frames(annotations, protocol)
    truths = [read_label_image(path) for path in paths]
    for path, truth, labels in zip(paths, truths, results, strict=True):
        if labels.shape != truth.shape:
            raise ValueError(f"the result for {path} has shape {labels.shape}, but the annotation has {truth.shape}.")
    if not _objects(truths):
        raise ValueError(f"{annotations} has no object in the frames that are scored.")
    return score_labels(results, truths, protocol)


def score_labels(results: Sequence[np.ndarray], truths: Sequence[np.ndarray], protocol: str) -> list[ObjectScores]:
    """Score a movie's labels against its ground truth.

    Parameters
    ----------
    results, truths : sequence of (Y, X) arrays
        The predicted and the true labels of each frame.
    protocol : {"ids", "foreground", "unsupervised"}
        With "ids", objects must have the truth's ids, unless there is only one. With "foreground", all objects
        count as one. With "unsupervised", the `MAX_TRACKS` largest tracks are matched one to one with the true
        objects, for the best J&F.

    Returns
    -------
    list of ObjectScores
        One per true object, in the order of their ids, or a single one for the foreground.
    """
    objects = _objects(truths)
    if protocol == "foreground" or (protocol == "ids" and len(objects) == 1):
        return [_score((labels > 0 for labels in results), (np.isin(truth, objects) for truth in truths))]
    if protocol == "ids":
        return [_score((labels == one for labels in results), (truth == one for truth in truths)) for one in objects]
    sizes: Counter[int] = Counter()
    for labels in results:
        sizes.update(dict(zip(*np.unique(labels[labels > 0], return_counts=True), strict=True)))
    tracks = [label for label, _ in sizes.most_common(MAX_TRACKS)]
    # An object that is left over is scored against an empty track.
    tracks += [-1] * (len(objects) - len(tracks))
    known = [(truth != _VOID) | (_VOID in objects) for truth in truths]

    def score_pair(track: int, one: int) -> ObjectScores:
        masks = ((labels == track) & valid for labels, valid in zip(results, known, strict=True))
        return _score(masks, (truth == one for truth in truths))

    table = [[score_pair(track, one) for track in tracks] for one in objects]
    matches = linear_sum_assignment([[scores.j + scores.f for scores in row] for row in table], maximize=True)
    return [table[row][column] for row, column in zip(*matches, strict=True)]


def read_label_image(path: Path) -> np.ndarray:
    """Read a grey or palette image as a (Y, X) array of ids."""
    ids = read_image(path, ids=True).data
    if ids.ndim != 2:
        raise ValueError(f"{path} is a colour picture. Save masks as grey or palette PNG.")
    return ids


def _objects(truths: Iterable[np.ndarray]) -> list[int]:
    """List the ids in ``truths``. The id 255 is an object only if there is no other, as in a binary mask."""
    ids = {int(one) for truth in truths for one in np.unique(truth[truth > 0])}
    return sorted(ids - {_VOID} or ids)


def _score(masks: Iterable[np.ndarray], truths: Iterable[np.ndarray]) -> ObjectScores:
    j, f = np.transpose([(jaccard(*pair), contour_f(*pair)) for pair in zip(masks, truths, strict=True)])
    return ObjectScores(j.mean(), f.mean(), decay(j), decay(f))
