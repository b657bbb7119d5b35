"""Linking the objects of a movie into tracks and lineages, with the bundled network.

Frames are cut one by one and only renamed here, so a link can never merge two objects of a frame.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from napari_gnnseg.core.threads import Tick
from napari_gnnseg.tracking.clumps import Clumps
from napari_gnnseg.tracking.detections import previous_rows
from napari_gnnseg.tracking.lineage import Lineage, Links
from napari_gnnseg.tracking.steps import LinkStep

if TYPE_CHECKING:
    from napari_gnnseg.models.linker import Linker
    from napari_gnnseg.tracking.windows import Candidates

# A link is worth its probability less this. It is below a half, so that one of two equal rivals is still chosen.
_LEAST_PROBABILITY = 0.3
# A second child costs this times the log odds against a division. Two links that exclude each other can both be
# fairly likely, as when two cells are taken for one, and must not pass for a division.
_DIVISION_COST = 0.1


def link(
    steps: Iterable[LinkStep],
    shape: Sequence[int],
    spacing: Sequence[float],
    *,
    tick: Tick | None = None,
    linker: "Linker | None" = None,
) -> Lineage:
    """Link the objects of each frame to those before them. ``shape`` is a frame's, and ``spacing`` a pixel's."""
    # These load torch, which measuring does not need.
    from napari_gnnseg.core.waiting import sleeping_threads
    from napari_gnnseg.tracking.windows import score_movie

    labels, clumps = list[np.ndarray](), Clumps(shape, spacing)

    def noting_labels() -> Iterator[LinkStep]:
        for step in steps:
            labels.append(step.labels)
            clumps.note(step)
            yield step

    with sleeping_threads():
        candidates = score_movie(noting_labels(), shape, spacing, tick, linker)
    return _lineage(labels, candidates, _choose(candidates, sum(map(len, labels)), tick), clumps)


def find_parents(steps: Iterable[LinkStep], shape: Sequence[int], spacing: Sequence[float]) -> dict[int, list[int]]:
    """Return each daughter's mother, for labels that already hold through time."""
    from napari_gnnseg.tracking.windows import score_movie

    steps = list(steps)
    ids = _joined([step.labels for step in steps])
    previous, last = previous_rows(ids)
    candidates = score_movie(steps, shape, spacing, tracks=(previous, last))
    chosen = _choose(candidates, len(ids), None) & (previous[candidates.v] < 0)
    u, v = candidates.u[chosen], candidates.v[chosen]
    divides = np.bincount(u)[u] == 2
    return _parents(ids[v[divides]], ids[u[divides]])


def _choose(candidates: "Candidates", count: int, tick: Tick | None) -> np.ndarray:
    """Return which links make up the best lineage of ``count`` objects."""
    import torch

    from graph_ops import EdgeList, assign_links

    u, v, probability, divides = map(torch.from_numpy, candidates)
    costs = torch.zeros(count).scatter_reduce(0, u, _DIVISION_COST * (-divides).relu(), "amax")
    return assign_links(EdgeList(u, v, count), probability - _LEAST_PROBABILITY, costs, tick=tick).numpy()


def _lineage(labels: list[np.ndarray], candidates: "Candidates", chosen: np.ndarray, clumps: Clumps) -> Lineage:
    """Number the tracks that the ``chosen`` links form."""
    counts = [len(own) for own in labels]
    t, starts = np.arange(len(counts)).repeat(counts), np.cumsum([0, *counts])
    u, v = clumps.bridged(candidates.u[chosen], candidates.v[chosen])
    divides = np.bincount(u)[u] == 2
    previous = np.full(len(t), -1)
    previous[v[~divides]] = u[~divides]
    ids = np.cumsum(previous < 0)
    frames = [slice(start, start + count) for start, count in zip(starts, counts, strict=False)]
    for rows in frames:
        ids[rows] = np.where(previous[rows] < 0, ids[rows], ids[previous[rows]])
    rejected = np.flatnonzero(~chosen)
    rejected = rejected[np.argsort(-candidates.probability[rejected], kind="stable")]
    runners_up = rejected[np.unique(candidates.v[rejected], return_index=True)[1]]
    shown = np.concatenate([np.flatnonzero(chosen), runners_up])
    pairs = np.column_stack([candidates.u[shown], candidates.v[shown]])
    links = Links(t[pairs], _joined(labels)[pairs], candidates.probability[shown], chosen[shown])
    return Lineage(labels, [ids[rows] for rows in frames], _parents(ids[v[divides]], ids[u[divides]]), links)


def _joined(labels: list[np.ndarray]) -> np.ndarray:
    """Concatenate the frames' labels. An empty frame's type must not turn large ids into floats."""
    return np.concatenate([own for own in labels if len(own)] or [np.zeros(0, int)])


def _parents(daughters: np.ndarray, mothers: np.ndarray) -> dict[int, list[int]]:
    return {daughter: [mother] for daughter, mother in sorted(zip(daughters.tolist(), mothers.tolist(), strict=True))}
