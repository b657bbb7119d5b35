"""``gnnseg evaluate``."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from napari_gnnseg.benchmarking import davis, fbms
from napari_gnnseg.benchmarking.bsds import examples, read_segmentations, read_truths
from napari_gnnseg.cli.evaluate_movies import score_davis, score_fbms
from napari_gnnseg.core.options import PHOTO_MODEL, check_detail
from napari_gnnseg.core.progress import Report, reporting
from napari_gnnseg.io.registry import LABEL_SUFFIXES, read_image
from napari_gnnseg.metrics import boundaries, regions

_COLUMNS = ("covering", "Rand", "VI", "recall", "precision", "F")
Results = Iterator[tuple[Path, list[np.ndarray]]]
"""Per image: its ground truth's file, and its labels at each setting."""


def run(
    data: Path,
    *,
    split: str | None,
    protocol: str | None,
    detail: Sequence[float] | None,
    results: Path | None,
    **options: Any,
) -> None:
    if results is not None and (options["model"] or options["method"] or detail):
        raise ValueError("--results scores saved labels, so --model, --method and --detail do not apply.")
    details, sequences = detail or [0.5], fbms.sequences(data, split)
    if protocol is not None and not davis.is_davis(data):
        raise ValueError(f"--protocol is for DAVIS, and {data} has no Annotations folder.")
    if not sequences and not davis.is_davis(data):
        _score_photographs(data, split or "test", details, results, options)
    elif len(details) > 1:
        raise ValueError(f"{data} holds movies. Pass one --detail at a time.")
    elif sequences:
        score_fbms(sequences, results, detail=check_detail(details[0]), **options)
    else:
        score_davis(data, split, protocol, results, detail=check_detail(details[0]), **options)


def _score_photographs(
    data: Path, split: str, detail: Sequence[float], results: Path | None, options: dict[str, Any]
) -> None:
    rows: list[list[tuple[regions.RegionScores, boundaries.BoundaryCounts]]] = []
    with reporting(True) as report:
        found = (
            _computed(data, split, detail, options, report) if results is None else _saved(data, split, results, report)
        )
        for path, settings in found:
            truths, outlines = read_truths(path), read_truths(path, "Boundaries")
            if rows and len(settings) != len(rows[0]):
                raise ValueError(f"{path.stem} has {len(settings)} results, but the images before have {len(rows[0])}.")
            if wrong := [labels.shape for labels in settings if labels.shape != truths.shape[1:]]:
                raise ValueError(
                    f"the result for {path.stem} has shape {wrong[0]}, not the image's {truths.shape[1:]}."
                )
            rows.append(
                [(regions.region_scores(one, truths), boundaries.boundary_counts(one, outlines)) for one in settings]
            )

    names = detail if results is None else range(1, len(rows[0]) + 1)
    print(f"{len(rows)} images")
    print(*(f"{title:>10}" for title in ("detail" if results is None else "setting", *_COLUMNS)))
    for name, images in zip(names, zip(*rows, strict=True), strict=True):
        area, outline = regions.pool_scores(one for one, _ in images), boundaries.pool_counts(one for _, one in images)
        print(
            f"{name:10g}",
            *(f"{value:10.4f}" for value in (*area[:3], outline.recall, outline.precision, outline.f)),
        )


def _computed(data: Path, split: str, details: Sequence[float], options: dict[str, Any], report: Report) -> Results:
    details = [check_detail(detail) for detail in details]
    found = examples(data, split)
    from napari_gnnseg.api import build_graph
    from napari_gnnseg.core.devices import resolve_device
    from napari_gnnseg.models.model import ready_model

    model = ready_model(options.pop("model") or PHOTO_MODEL, resolve_device(options["device"]))
    logging.getLogger("napari_gnnseg.api").setLevel(logging.WARNING)
    for done, example in enumerate(found):
        report("evaluate", done, len(found))
        graph = build_graph(example.image(), model=model, progress=False, **options)
        yield example.truth_path, [graph.cut(detail=detail) for detail in details]


def _saved(data: Path, split: str, results: Path, report: Report) -> Results:
    folder = data / "groundTruth"
    truths = sorted((folder / split).glob("*.mat")) or sorted(folder.glob("*.mat"))
    if not truths:
        raise ValueError(f"{data} has no groundTruth/{split}/*.mat or groundTruth/*.mat.")
    saved = {path.stem: path for path in results.iterdir() if path.suffix.lower() in (".mat", *LABEL_SUFFIXES)}
    if lacking := [truth.stem for truth in truths if truth.stem not in saved]:
        raise ValueError(f"{results} has no result for {len(lacking)} of {len(truths)} images, such as {lacking[0]}.")
    for done, truth in enumerate(truths):
        report("evaluate", done, len(truths))
        path = saved[truth.stem]
        settings = read_segmentations(path) if path.suffix.lower() == ".mat" else [read_image(path, ids=True).data]
        # Any ids will do, negative and huge ones too.
        yield truth, [np.unique(labels, return_inverse=True)[1].reshape(labels.shape) for labels in settings]
