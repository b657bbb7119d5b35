"""``gnnseg evaluate`` on DAVIS and FBMS."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import napari_gnnseg as gs
from napari_gnnseg.benchmarking import davis, fbms
from napari_gnnseg.core.options import VIDEO_MODEL
from napari_gnnseg.core.progress import reporting
from napari_gnnseg.io.movies import frame_paths, open_movie


def score_davis(data: Path, split: str | None, protocol: str | None, results: Path | None, **options: Any) -> None:
    if results is None:
        split = split or "val"
        if protocol is None:
            several = any(map(davis.has_several_objects, davis.sequences(data, split, unsupervised=True)))
            protocol = "unsupervised" if several else "foreground"
    protocol = protocol or "ids"
    found, scores = davis.sequences(data, split, unsupervised=protocol == "unsupervised"), {}
    if results is not None and not (found := [folder for folder in found if (results / folder.name).is_dir()]):
        raise ValueError(f"{results} has no folder named as a sequence in {data / 'Annotations' / '480p'}.")
    with reporting(True) as report:
        for done, folder in enumerate(found):
            report("evaluate", done, len(found))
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


def score_fbms(sequences: Sequence[Path], results: Path | None, **options: Any) -> None:
    scores = {}
    with reporting(True) as report:
        for done, folder in enumerate(sequences):
            report("evaluate", done, len(sequences))
            labels = _segmented(folder, **options) if results is None else _saved(folder, results / folder.name)
            scores[folder.name] = fbms.score_sequence(folder, labels)
    print(f"{len(scores)} sequences\n{'sequence':20} {'J':>10}")
    for name, score in (*scores.items(), ("mean", np.mean(list(scores.values())))):
        print(f"{name:20} {score:10.4f}")


def _saved(frames: Path, results: Path) -> Iterator[np.ndarray]:
    return (davis.read_label_image(results / f"{path.stem}.png") for path in frame_paths(frames))


def _segmented(frames: Path, *, model: str | None, detail: float, **options: Any) -> Iterator[np.ndarray]:
    logging.getLogger("napari_gnnseg.api").setLevel(logging.WARNING)
    movie = open_movie(frames)
    graph = gs.build_graph(movie.data, axes=movie.axes, model=model or VIDEO_MODEL, progress=False, **options)
    return graph.frames(detail=detail)
