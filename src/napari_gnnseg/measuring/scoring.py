"""`score`, which compares labels with true ones."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_gnnseg.core.progress import Report, reporting
from napari_gnnseg.io.arrays import file_of
from napari_gnnseg.measuring.inputs import open_alike, open_labels
from napari_gnnseg.measuring.painting import computed_if_small, painted
from napari_gnnseg.measuring.relations import overlaps_of
from napari_gnnseg.measuring.table import part_ticker
from napari_gnnseg.metrics.scores import ERRORS, Errors, compare, pooled
from napari_gnnseg.tracking.label_stack import LabelStack

log = logging.getLogger("napari_gnnseg.api")


def score(
    labels: Any, truth: Any, *, axes: str | None = None, errors: bool = False, progress: bool | Report = True
) -> dict[str, Any]:
    """Score objects against the true ones. The ids of the two need not agree.

    Parameters
    ----------
    labels, truth : array, napari layer or path
        Ids, with 0 for the background. They are read part by part, so they may be larger than memory.
    axes : str, optional
        As for `measure`. Each frame of a movie or a stack is scored by itself. Then the scores are averaged over the
        frames that have any object, and the counts are added up.
    errors : bool
        Whether to return an image of the errors too.
    progress : bool or callable
        As for `segment`.

    Returns
    -------
    dict
        ``ap50``, ``ap75`` and ``ap90`` are TP / (TP + FP + FN) at these percentages of intersection over union (IoU),
        and ``ap`` is the mean from 50 to 95. ``f1`` and the panoptic quality ``pq`` are at an IoU of a half. ``vi`` is
        the variation of information in bits, which is the sum of ``vi_split`` and ``vi_merge``. ``vi_objects`` leaves
        out the true background. The counts of objects are ``found``, ``true``, ``matched``, ``missed``, ``false``,
        ``merged`` and ``split``. The image ``errors`` has 1, 2, 3 and 4 on the last four, and is lazy if it is large.

    Examples
    --------
    >>> import napari_gnnseg as gs
    >>> scores = gs.score([[5, 5, 0, 0, 0, 8]], [[1, 1, 0, 2, 0, 0]], errors=True)
    >>> scores["f1"], scores["missed"], scores["false"], scores["errors"].tolist()
    (0.5, 1, 1, [[0, 0, 0, 1, 0, 2]])
    """
    truth = file_of(truth, ids=True) or truth
    found = open_labels(labels, axes, None, like=truth)
    true = open_alike(truth, found, "truth")
    with reporting(progress) as report:
        tick = part_ticker(found, "score", report)
        frames = [compare(overlaps_of(found, true, index, tick)) for index in range(found.layout.count)]
    if any(one["true"] == 1 and one["split"] and one["found"] > 2 for one, _ in frames):
        log.warning("The truth has one id for several found objects. If it is a mask, give each object its own id.")
    scores: dict[str, Any] = pooled([one for one, _ in frames])
    if errors:
        scores["errors"] = computed_if_small(_error_image(found, true, [wrong for _, wrong in frames]))
    return scores


def _error_image(found: LabelStack, true: LabelStack, frames: Sequence[Errors]) -> Any:
    """Paint each wrong object with the value of its kind. Where two overlap, the higher value shows."""

    def image_of(labels: LabelStack, kinds: tuple[str, str]) -> Any:
        palettes = []
        for wrong in frames:
            ids = [getattr(wrong, kind) for kind in kinds]
            values = np.repeat(np.array([ERRORS[kind] for kind in kinds], np.uint8), [*map(len, ids)])
            order = np.argsort(np.concatenate(ids))
            palettes.append((np.concatenate(ids)[order], values[order]))
        return painted(labels, palettes)

    return np.maximum(image_of(true, ("missed", "split")), image_of(found, ("false", "merged")))
