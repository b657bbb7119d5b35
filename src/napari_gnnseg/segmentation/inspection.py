"""Turning one frame's scored graph into images, lines and points that a user can inspect."""

import numpy as np
from scipy import sparse

from graph_ops import contacts, merge_edges, pair_keys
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


def doubtful_contacts(problem: MulticutProblem, prior: float, finer: float) -> tuple[np.ndarray, np.ndarray]:
    """For each boundary at the ``finer`` prior, return how certain its state at ``prior`` is, and a point on it."""
    ids, edges, nodes = problem.segments(finer, None), problem.base.at(prior), problem.nodes()
    weights = np.broadcast_to(problem.base.weights, edges.costs.shape)
    u, v = ids[edges.pairs] - 1
    pairs, sums = merge_edges(u, v, np.column_stack([edges.costs, weights]))
    labels = np.append(ids - 1, -1)[nodes]
    touching, totals = contacts(labels, lambda _, at: np.column_stack([np.ones(len(at[0])), *at]))
    _, scored_rows, rows = np.intersect1d(pair_keys(*pairs), pair_keys(*touching), return_indices=True)
    if not len(rows):
        return np.zeros(0), np.zeros((0, labels.ndim), int)
    lengths, (costs, weights) = totals[rows, 0], sums[scored_rows].T
    # A boundary bends, so its middle may be off it. Take its pixel that is nearest to the middle.
    keys, middles = pair_keys(*touching[:, rows]), totals[rows, 1:] / lengths[:, None]
    points, least = np.zeros(middles.shape, int), np.full(len(rows), np.inf)
    for axis in range(labels.ndim):
        before, after = (labels[(slice(None),) * axis + (part,)] for part in (slice(-1), slice(1, None)))
        at = np.nonzero((before != after) & (np.minimum(before, after) >= 0))
        own = pair_keys(before[at], after[at])
        row = np.searchsorted(keys, own).clip(max=len(keys) - 1)
        apart = np.where(keys[row] == own, np.linalg.norm(np.transpose(at) - middles[row], axis=1), np.nan)
        np.fmin.at(least, row, apart)
        points[row[apart == least[row]]] = np.transpose(at)[apart == least[row]]
    # A very short boundary matters little, so it counts as certain.
    return np.abs(costs) / (weights + 1e-9) + 5 / lengths, points
