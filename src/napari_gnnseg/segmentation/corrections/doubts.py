"""Rank the places that a user should look at, by the chance that something is wrong there."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from graph_ops import merge_edges, pair_keys
from napari_gnnseg.core.labels import Runs, overlaps
from napari_gnnseg.segmentation.corrections.canvas import Canvas
from napari_gnnseg.segmentation.corrections.evidence import Evidence
from napari_gnnseg.segmentation.corrections.history import Step
from napari_gnnseg.segmentation.corrections.runs import FRAME, NEW, draw, inverse
from napari_gnnseg.segmentation.corrections.workbench import Workbench
from napari_gnnseg.segmentation.inspection import contact_points, middles
from napari_gnnseg.segmentation.problem import solve_multicut
from napari_gnnseg.tracking.linking import link
from napari_gnnseg.tracking.steps import steps_of

# Boundaries that would come if the cut prior's logit were this much higher count among the doubtful.
_NEARLY = 1.6
# A boundary of so many pixels is one logit more certain than a long one, because it matters little.
_SHORT = 5
# Measured on held-out images. A boundary that is nearly drawn is real only this often, beside its score.
_REAL_CLUMPS = 0.35
# So often, foreground that is in no object marks an error, however little the model believes in it.
_LEAST_MISSED = 0.3


class Doubt(NamedTuple):
    """A place to check."""

    point: tuple[int, ...]
    """In the labels' coordinates."""
    kind: str
    """``"boundary"`` between two objects that may be one, ``"clump"`` where one may be two, ``"object"`` that may be
    false or badly outlined, ``"missed"`` where there may be one, or ``"link"`` to the frame before."""
    gain: float
    """The number of errors that a look there is expected to mend, from 0 to 1."""


class _Found(NamedTuple):
    """A doubt in a frame, with the objects that it is about."""

    gain: float
    kind: str
    place: np.ndarray
    objects: tuple[int, ...]


def find_doubts(bench: Workbench, steps: Sequence[Step]) -> list[Doubt]:
    """Return the doubts about the labels as they are now, best first. What the ``steps`` have settled is left out."""
    canvas, found = bench.canvas, []
    settled, removed = _settled(canvas, steps), _removed(steps)
    for t, labels in enumerate(canvas.frames):
        evidence, erased = bench.evidence_of(t), np.zeros(labels.shape, np.uint32)
        own = removed[removed[:, FRAME] == t]
        own[:, FRAME] = 0
        draw([erased], own)
        seen = set(settled[t])
        for one in sorted(_in_frame(evidence, labels, erased), key=lambda one: -one.gain):
            is_kept_out = one.kind == "missed" and any(step.correction.kind == "keep" for step in steps)
            if not is_kept_out and not (one.objects and seen.issuperset(one.objects)):
                found.append((one, t))
                # One look does for an object, unless it is a region of a scene and may have many neighbours.
                seen.update(one.objects if evidence.problem.sizes is not None else ())
    if canvas.layout.length > 1 and not bench.cuts_tracks:
        for first in range(0, len(canvas.frames), canvas.layout.length):
            found += _links(bench, canvas.clip(first), steps)
    found.sort(key=lambda pair: -pair[0].gain)
    return [Doubt(tuple(canvas.layout.points(t, one.place).tolist()), one.kind, float(one.gain)) for one, t in found]


def touched(canvas: Canvas, steps: Sequence[Step]) -> list[set[int]]:
    """Return for each frame the objects that the ``steps`` were drawn on or have changed."""
    found: list[set[int]] = [set() for _ in canvas.frames]
    for step in steps:
        objects = np.unique(step.runs[:, [FRAME, NEW]][step.runs[:, NEW] > 0], axis=0).tolist()
        for t, label in [*objects, *(one for mark in step.marks for one in canvas.objects_under(mark))]:
            found[t].add(label)
    return found


def _settled(canvas: Canvas, steps: Sequence[Step]) -> list[set[int]]:
    return touched(canvas, [step for step in steps if len(_frames_of(step)) <= 1])


def _frames_of(step: Step) -> set[int]:
    return {t for mark in step.marks for t in mark[:, 0].tolist()}


def _removed(steps: Sequence[Step]) -> np.ndarray:
    """Return runs that draw what the user has erased."""
    return inverse(np.vstack([np.zeros((0, 7), np.uint32), *(step.runs[step.runs[:, NEW] == 0] for step in steps)]))


def _in_frame(evidence: Evidence, labels: np.ndarray, erased: np.ndarray) -> Iterator[_Found]:
    """Yield the doubts about the boundaries and objects of one frame."""
    problem, objects = evidence.problem, Runs(labels)
    ids = np.union1d(objects.ids, 0).astype(np.int64)
    rows = (
        np.searchsorted(ids, objects.ids).astype(np.int32)[objects.rows].repeat(objects.lengths).reshape(labels.shape)
    )
    nodes, count = problem.nodes(), problem.base.graph.num_nodes()
    if evidence.missing is not None:
        nodes[evidence.missing] = -1
    # Each node belongs to the object that covers most of it, which is numbered by its row in `ids`.
    node_runs = Runs(nodes + 1)
    shared = overlaps(Runs(rows), node_runs)
    (row, node), pixels = shared.pairs, shared.values[:, 0]
    node_sizes = np.bincount(node_runs.ids[node_runs.rows], node_runs.lengths, count + 1)
    owners, is_most = np.zeros(count, int), 2 * pixels > node_sizes[node]
    owners[node[is_most] - 1] = row[is_most]
    boundaries = list(_boundaries(evidence, rows, nodes, owners, ids))
    if problem.sizes is None:
        yield from boundaries
        return
    segments = problem.partition(evidence.prior, None)
    chances = problem.chances(segments)
    segment_sizes = np.bincount(segments, node_sizes[1:])
    sizes = np.bincount(np.searchsorted(ids, objects.ids)[objects.rows], objects.lengths, len(ids))
    pairs, sums = merge_edges(row, segments[node - 1] + len(ids), pixels[:, None])
    row, segment, pixels = pairs[0], pairs[1] - len(ids), sums[:, 0]
    iou = pixels / (sizes[row] + segment_sizes[segment] - pixels)
    # An object is right if the model has a like segment, and believes in it.
    right = np.zeros(len(ids))
    np.maximum.at(right, row, chances[segment] * expit(10 * (iou - 0.5)))
    best = {label: one for one in sorted(boundaries, key=lambda one: one.gain) for label in one.objects}
    for label, chance, place in zip(ids[1:].tolist(), right[1:], middles(objects), strict=True):
        boundary = best.get(label, _Found(0, "", place, ()))
        gain = 1 - chance * (1 - boundary.gain * (_REAL_CLUMPS if boundary.kind == "clump" else 1))
        yield boundary._replace(gain=gain) if 3 * boundary.gain > gain else _Found(gain, "object", place, (label,))
    free = np.append(segments + 1, 0).astype(np.int32)[nodes]
    free[(labels > 0) | (erased > 0)] = 0
    left, usual_size = Runs(free), np.median(sizes[1:]) if len(ids) > 1 else 1
    for one, size, place in zip(left.ids[left.ids > 0] - 1, left.total(left.lengths), middles(left), strict=True):
        if 2 * size > segment_sizes[one]:
            gain = _LEAST_MISSED + (1 - _LEAST_MISSED) * np.sqrt(chances[one]) * min(size / usual_size, 1)
            yield _Found(max(gain, chances[one]), "missed", place, ())


def _boundaries(
    evidence: Evidence, rows: np.ndarray, nodes: np.ndarray, owners: np.ndarray, ids: np.ndarray
) -> Iterator[_Found]:
    """Yield a doubt for each boundary that is drawn between two objects, and each that is nearly drawn within one."""
    problem, edges = evidence.problem, evidence.problem.base.at(evidence.prior)
    finer = solve_multicut(problem.base, problem.lifted, float(expit(logit(evidence.prior) + _NEARLY)), None)
    keys, parts = np.unique(owners << 32 | finer, return_inverse=True)
    parts[owners == 0] = -1
    costs = np.column_stack([edges.costs, np.broadcast_to(edges.weights, edges.costs.shape)])
    for kind, groups, image in (("boundary", owners - 1, rows - 1), ("clump", parts, np.append(parts, -1)[nodes])):
        u, v = groups[edges.pairs]
        pairs, sums = merge_edges(u, v, costs)
        touching, lengths, points = contact_points(image)
        _, scored, drawn = np.intersect1d(pair_keys(*pairs), pair_keys(*touching), return_indices=True)
        attraction = sums[scored, 0] / (sums[scored, 1] + 1e-9)
        gains = expit((attraction if kind == "boundary" else -attraction) - _SHORT / lengths[drawn])
        ends = ids[touching[:, drawn] + 1 if kind == "boundary" else keys[touching[:, drawn]] >> 32]
        for gain, place, (first, second) in zip(gains.tolist(), points[drawn], ends.T.tolist(), strict=True):
            if kind == "boundary" or first == second:
                yield _Found(gain, kind, place, (first, second))


def _links(bench: Workbench, clip: range, steps: Sequence[Step]) -> Iterator[tuple[_Found, int]]:
    """Yield a doubt for each object whose link to an earlier one the linker would not have made, or nearly not."""
    canvas, frames = bench.canvas, bench.canvas.frames[clip.start : clip.stop]
    links = link(steps_of(frames), canvas.layout.space_shape, bench.spacing).links
    settled = set()
    for step in steps:
        if len(span := _frames_of(step)) > 1:
            labels = {label for mark in step.marks for _, label in canvas.objects_under(mark)}
            settled |= {(t, label) for label in labels for t in range(min(span) + 1, max(span) + 1)}
    gains: dict[tuple[int, int], float] = {}
    rows = zip((links.frames + clip.start).tolist(), links.labels.tolist(), links.probability.tolist(), strict=True)
    for (_, t), (earlier, later), probability in rows:
        is_made = earlier == later or earlier in canvas.parents.get(later, ())
        gains[t, later] = max(gains.get((t, later), 0), 1 - probability if is_made else probability)
    places = {}
    for (t, label), gain in gains.items():
        if gain > 0 and (t, label) not in settled:
            if t not in places:
                runs = Runs(canvas.frames[t])
                places[t] = dict(zip(runs.ids[runs.ids > 0].tolist(), middles(runs), strict=True))
            yield _Found(gain, "link", places[t][label], (label,)), t
