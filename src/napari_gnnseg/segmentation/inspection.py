"""Turning one frame's scored graph into images, lines and points that a user can inspect."""

import numpy as np
from scipy import sparse

from graph_ops import merge_edges, pair_keys
from napari_gnnseg.core.labels import Runs, moments, objects_of
from napari_gnnseg.segmentation.problem import MulticutProblem


def affinity_map(problem: MulticutProblem) -> np.ndarray:
    """Return each pixel's least affinity with the next along an axis: 1 within a node, 0 beside the background."""
    nodes, edges = problem.nodes() + 1, problem.base
    shape = (problem.base.graph.num_nodes() + 1,) * 2
    u, v = edges.pairs + 1
    pairs, sums = merge_edges(u, v, np.column_stack([1 - edges.probability.numpy(), np.ones(len(u))]))
    table, least = sparse.csr_array((sums[:, 0] / sums[:, 1], tuple(pairs)), shape), np.ones(nodes.shape, np.float32)
    for axis in range(nodes.ndim):
        moved, out = np.moveaxis(nodes, axis, 0), np.moveaxis(least, axis, 0)[:-1]
        if (differ := moved[:-1] != moved[1:]).any():
            u, v = np.sort([moved[:-1][differ], moved[1:][differ]], axis=0)
            out[differ] = np.minimum(out[differ], table[u, v])
    return least


def edge_lines(problem: MulticutProblem) -> tuple[np.ndarray, np.ndarray]:
    """Return the centres (E, 2, ndim) of the two nodes of each base edge, and its affinity."""
    nodes, edges = problem.nodes() + 1, problem.base
    found = objects_of(moments(Runs(nodes)), [1] * nodes.ndim)
    centres = np.full((edges.graph.num_nodes(), nodes.ndim), np.nan)
    centres[found.ids - 1] = found.centres
    lines = centres[edges.pairs.T]
    known = np.isfinite(lines).all((1, 2))
    return lines[known], 1 - edges.probability.numpy()[known]


def middles(labels: Runs) -> np.ndarray:
    """Return for each id but 0 a place (n, ndim) in its object: the middle of the run nearest to its centre."""
    places = np.transpose(np.unravel_index(labels.starts + labels.lengths // 2, labels.shape))
    sizes = np.bincount(labels.rows, labels.lengths)
    centres = np.transpose([np.bincount(labels.rows, at * labels.lengths) / sizes for at in places.T])
    return places[_nearest(labels.rows, places, centres)][labels.ids != 0]


def contact_points(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the pairs (2, E) of labels that touch, the length of each contact, and a place on it. -1 is no label."""
    keys, places = [], []
    for axis in range(labels.ndim):
        before, after = (labels[(slice(None),) * axis + (part,)] for part in (slice(-1), slice(1, None)))
        at = np.nonzero((before != after) & (before >= 0) & (after >= 0))
        keys.append(pair_keys(before[at], after[at]))
        places.append(np.transpose(at))
    pairs, rows, lengths = np.unique(np.concatenate(keys), return_inverse=True, return_counts=True)
    points = np.vstack(places)
    # A boundary bends, so its middle may be off it.
    centres = np.transpose([np.bincount(rows, at) / lengths for at in points.T])
    return np.stack([pairs >> 32, pairs & 0xFFFFFFFF]), lengths, points[_nearest(rows, points, centres)]


def _nearest(groups: np.ndarray, places: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return for each group the row of its place that is nearest to its centre."""
    order = np.lexsort((np.square(places - centres[groups]).sum(1), groups))
    return order[np.flatnonzero(np.diff(groups[order], prepend=-1))]
