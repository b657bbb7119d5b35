"""``gnnseg evaluate``: scoring labels against the user's own, or a model on BSDS500, DAVIS or FBMS."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

import napari_gnnseg as gs
from napari_gnnseg.benchmarking import davis, fbms
from napari_gnnseg.benchmarking.bsds import examples, read_segmentations, read_truths
from napari_gnnseg.cli.score_files import score_files
from napari_gnnseg.core.options import PHOTO_MODEL, VIDEO_MODEL, check_detail
from napari_gnnseg.core.progress import reporting
from napari_gnnseg.io.formats import LABEL_SUFFIXES
from napari_gnnseg.io.movies import frame_paths, open_movie
from napari_gnnseg.io.registry import read_image
from napari_gnnseg.metrics import boundaries, regions

_COLUMNS = ("covering", "Rand", "VI", "recall", "precision", "F")
_Item = TypeVar("_Item")
Results = Iterator[tuple[Path, list[np.ndarray]]]
"""Per image: its ground truth's file, and its labels at each setting."""


def run(
    data: Path,
    truth: Path | None,
    *,
    split: str | None,
    protocol: str | None,
    detail: Sequence[float] | None,
    results: Path | None,
    **options: Any,
) -> None:
    """Score the labels in ``data`` against a ``truth``. Without one, tell from its folders which data set it is."""
    own = {name: options.pop(name) for name in ("axes", "table", "errors", "overwrite")}
    if truth is not None:
        if any([split, protocol, detail, results, options["model"], options["method"]]):
            raise ValueError("With TRUTH, only --axes, --table, --errors and --overwrite apply.")
        score_files(data, truth, **own)
        return
    if given := [name for name, value in own.items() if value]:
        raise ValueError(f"--{given[0]} is for scoring against your own labels. Pass them as TRUTH, after DATA.")
    if results is not None and (options["model"] or options["method"] or detail):
        raise ValueError("--results scores saved labels, so --model, --method and --detail do not apply.")
    logging.getLogger("napari_gnnseg.api").setLevel(logging.WARNING)
    details, sequences = detail or [0.5], fbms.sequences(data, split)
    if protocol is not None and not davis.is_davis(data):
        raise ValueError(f"--protocol is for DAVIS, and {data} has no Annotations folder.")
    if not sequences and not davis.is_davis(data):
        _score_photographs(data, split or "test", details, results, options)
    elif len(details) > 1:
        raise ValueError(f"{data} holds movies. Pass one --detail at a time.")
    elif sequences:
        _score_fbms(sequences, results, detail=check_detail(details[0]), **options)
    else:
        _score_davis(data, split, protocol, results, detail=check_detail(details[0]), **options)


def _with_progress(items: Sequence[_Item]) -> Iterator[_Item]:
    """Yield the items, and show how many are done."""
    with reporting(True) as report:
        for done, item in enumerate(items):
            report("evaluate", done, len(items))
            yield item


def _score_photographs(
    data: Path, split: str, details: Sequence[float], results: Path | None, options: dict[str, Any]
) -> None:
    """Print a row of BSDS500's region and boundary scores for each detail, or for each saved setting."""
    rows: list[list[tuple[regions.RegionScores, boundaries.BoundaryCounts]]] = []
    for path, settings in _computed(data, split, details, options) if results is None else _saved(data, split, results):
        truths, outlines = read_truths(path), read_truths(path, "Boundaries")
        if rows and len(settings) != len(rows[0]):
            raise ValueError(f"{path.stem} has {len(settings)} results, but the images before have {len(rows[0])}.")
        if wrong := [labels.shape for labels in settings if labels.shape != truths.shape[1:]]:
            raise ValueError(f"the result for {path.stem} has shape {wrong[0]}, not the image's {truths.shape[1:]}.")
        row = [(regions.region_scores(one, truths), boundaries.boundary_counts(one, outlines)) for one in settings]
        rows.append(row)

    names = details if results is None else range(1, len(rows[0]) + 1)
    print(f"{len(rows)} images")
    print(*(f"{title:>10}" for title in ("detail" if results is None else "setting", *_COLUMNS)))
    for name, images in zip(names, zip(*rows, strict=True), strict=True):
        area = regions.pool_scores(scores for scores, _ in images)
        outline = boundaries.pool_counts(counts for _, counts in images)
        values = (*area[:3], outline.recall, outline.precision, outline.f)
        print(f"{name:10g}", *(f"{value:10.4f}" for value in values))


def _computed(data: Path, split: str, details: Sequence[float], options: dict[str, Any]) -> Results:
    """Segment each photograph of the split at each of the ``details``."""
    details = [check_detail(detail) for detail in details]
    found = examples(data, split)
    from napari_gnnseg.core.devices import CpuFallback, resolve_device
    from napari_gnnseg.models.model import ready_model

    name = options.pop("model") or PHOTO_MODEL
    model = CpuFallback(options["device"]).run(lambda device: ready_model(name, resolve_device(device)))
    for example in _with_progress(found):
        graph = gs.build_graph(example.image(), model=model, progress=False, **options)
        yield example.truth_path, [graph.cut(detail=detail) for detail in details]


def _saved(data: Path, split: str, results: Path) -> Results:
    """Read the saved labels of each photograph of the split."""
    folder = data / "groundTruth"
    truths = sorted((folder / split).glob("*.mat")) or sorted(folder.glob("*.mat"))
    if not truths:
        raise ValueError(f"{data} has no groundTruth/{split}/*.mat or groundTruth/*.mat.")
    saved = {path.stem: path for path in results.iterdir() if path.suffix.lower() in (".mat", *LABEL_SUFFIXES)}
    if lacking := [truth.stem for truth in truths if truth.stem not in saved]:
        raise ValueError(f"{results} has no result for {len(lacking)} of {len(truths)} images, such as {lacking[0]}.")
    for truth in _with_progress(truths):
        path = saved[truth.stem]
        settings = read_segmentations(path) if path.suffix.lower() == ".mat" else [read_image(path, ids=True).data]
        # Any ids will do, negative and huge ones too.
        yield truth, [np.unique(labels, return_inverse=True)[1].reshape(labels.shape) for labels in settings]


def _score_davis(data: Path, split: str | None, protocol: str | None, results: Path | None, **options: Any) -> None:
    """Print the region score J and the boundary score F of each sequence, and their decay over time."""
    if results is None:
        split = split or "val"
        if protocol is None:
            several = any(map(davis.has_several_objects, davis.sequences(data, split, unsupervised=True)))
            protocol = "unsupervised" if several else "foreground"
    protocol = protocol or "ids"
    found, scores = davis.sequences(data, split, unsupervised=protocol == "unsupervised"), {}
    if results is not None and not (found := [folder for folder in found if (results / folder.name).is_dir()]):
        raise ValueError(f"{results} has no folder named as a sequence in {data / 'Annotations' / '480p'}.")
    for folder in _with_progress(found):
        wanted = davis.scored_frames(folder, protocol)
        frames = data / "JPEGImages" / "480p" / folder.name
        if results is None:
            names = {path.stem for path in wanted}
            pairs = zip(frame_paths(frames), _segmented(frames, **options), strict=True)
            labels = [one for path, one in pairs if path.stem in names]
        else:
            labels = [davis.read_label_image(results / folder.name / path.name) for path in wanted]
        scores[folder.name] = davis.score_sequence(folder, labels, protocol)
    everything = [one for objects in scores.values() for one in objects]
    print(f"{len(found)} sequences, {len(everything)} objects")
    print(f"{'sequence':20}", *(f"{title:>10}" for title in ("J", "F", "J decay", "F decay")))
    for name, objects in (*scores.items(), ("mean", everything)):
        print(f"{name:20}", *(f"{value:10.4f}" for value in np.mean(objects, axis=0)))
    if protocol != "ids":
        print(f"J&F by the {protocol} protocol: {np.mean(everything, axis=0)[:2].mean():.4f}")


def _score_fbms(sequences: Sequence[Path], results: Path | None, **options: Any) -> None:
    """Print the region score J of each sequence."""
    scores = {}
    for folder in _with_progress(sequences):
        if results is None:
            labels = _segmented(folder, **options)
        else:
            labels = (davis.read_label_image(results / folder.name / f"{x.stem}.png") for x in frame_paths(folder))
        scores[folder.name] = fbms.score_sequence(folder, labels)
    print(f"{len(scores)} sequences\n{'sequence':20} {'J':>10}")
    for name, score in (*scores.items(), ("mean", np.mean(list(scores.values())))):
        print(f"{name:20} {score:10.4f}")


def _segmented(frames: Path, *, model: str | None, detail: float, **options: Any) -> Iterator[np.ndarray]:
    """Return the labels of a folder of frames, one frame at a time."""
    movie = open_movie(frames)
    graph = gs.build_graph(movie.data, axes=movie.axes, model=model or VIDEO_MODEL, progress=False, **options)
    return graph.frames(detail=detail)
