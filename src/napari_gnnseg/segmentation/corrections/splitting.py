"""Divide one object among several strokes, by solving its part of the graph again.

A large repulsive cost guarantees the split, because greedy contraction never merges two clusters whose summed cost
repels.
"""

from itertools import combinations

import numpy as np
import torch
from scipy import ndimage, sparse
from skimage.measure import label as connected_parts
from skimage.segmentation import watershed

from graph_ops import EdgeList, contacts, lifted_multicut, pair_keys
from napari_gnnseg.segmentation.corrections.evidence import Evidence
from napari_gnnseg.segmentation.corrections.pieces import Piece, filled
from napari_gnnseg.segmentation.problem import NO_EDGES, Edges

# The watershed's cost for each pixel of distance from a stroke, in the 8-bit units of the boundary map.
_COMPACTNESS = 4.0


def split_object(evidence: Evidence, piece: Piece, seeds: np.ndarray) -> np.ndarray:
    """Return the side of each pixel of ``piece``, given the ``seeds`` of the sides, which are numbered from 1."""
    nodes = evidence.nodes(piece.box)
    # An object that was given or painted may reach beyond the superpixels.
    if (known := piece.mask & (nodes >= 0)).any() and (piece.mask & ~known).any():
        nodes = filled(nodes, known, evidence.spacing)
    parts = connected_parts(np.where(piece.mask, nodes.astype(np.int32) + 2, 0), connectivity=1)
    heights, count = evidence.boundaries(piece.box), int(seeds.max())
    _divide_shared(parts, seeds, heights)
    # The parts under one side's seeds are contracted into one. These come first, and the background is -1.
    table = np.arange(parts.max() + 1) + count
    table[parts[seeds > 0]] = seeds[seeds > 0] - 1
    table[0] = -1
    node_of = np.full(len(table), -1)
    node_of[parts[piece.mask]] = nodes[piece.mask]
    base, lifted = _edges(evidence, parts, node_of, heights)
    owners = _solve(base, lifted, table, count)
    sides = np.append(owners + 1, 0)[table][parts]
    return filled(sides, sides > 0, evidence.spacing) * piece.mask if (piece.mask & (sides == 0)).any() else sides


def flood(heights: np.ndarray, seeds: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Divide ``mask`` among the ``seeds``, along the ridges of a boundary map."""
    return watershed(heights.astype(float), seeds, mask=mask, compactness=_COMPACTNESS)


def _divide_shared(parts: np.ndarray, seeds: np.ndarray, heights: np.ndarray) -> None:
    """Divide each of the ``parts`` that has seeds of several sides, in place."""
    marked = np.unique(parts[seeds > 0].astype(np.int64) << 32 | seeds[seeds > 0]) >> 32
    if not len(shared := np.unique(marked[1:][marked[1:] == marked[:-1]])):
        return
    boxes = ndimage.find_objects(parts)
    used = len(boxes)
    for part in shared.tolist():
        box = boxes[part - 1]
        inside = parts[box] == part
        parts[box][inside] = used + flood(heights[box], seeds[box] * inside, inside)[inside]
        used += int(seeds.max())


def _edges(evidence: Evidence, parts: np.ndarray, node_of: np.ndarray, heights: np.ndarray) -> tuple[Edges, Edges]:
    """Return the base and lifted edges among the ``parts``. A contact with no edge is scored by the boundary map."""
    problem = evidence.problem
    pairs, sums = contacts(parts - 1, lambda _, at: np.column_stack([np.ones(len(at[0])), (heights[at] / 255) ** 2]))
    pairs = pairs + 1
    part_of = np.full(problem.base.graph.num_nodes() + 1, -1)
    part_of[node_of] = np.arange(len(node_of))
    part_of[-1] = -1
    known, lifted = (_among(edges, part_of >= 0) for edges in (problem.base, problem.lifted or NO_EDGES))
    probability, weights = sums[:, 1] / sums[:, 0], np.ones(len(sums))
    if len(known.probability):
        keys, wanted = pair_keys(*known.pairs), pair_keys(*node_of[pairs].clip(0))
        order = np.argsort(keys)
        rows = order[np.searchsorted(keys, wanted, sorter=order).clip(max=len(keys) - 1)]
        is_scored = (keys[rows] == wanted) & (node_of[pairs] >= 0).all(0)
        probability = np.where(is_scored, known.probability.numpy()[rows], probability)
        weights = np.where(is_scored, np.broadcast_to(known.weights, keys.shape)[rows], 1)
    scores = torch.from_numpy(np.array([probability, weights], np.float32))
    base = Edges(EdgeList.from_pairs(pairs, len(node_of)), scores[0], scores[1]).at(evidence.prior)
    return base, lifted.take(np.arange(len(lifted.probability)), part_of[lifted.pairs]).at(evidence.prior)


def _among(edges: Edges, chosen: np.ndarray) -> Edges:
    return edges.take(chosen[edges.pairs].all(0))


def _solve(base: Edges, lifted: Edges, table: np.ndarray, sides: int) -> np.ndarray:
    """Return the side of each node, or -1 if no edge leads to it. ``table`` gives the node of each end of the edges."""
    count, pairs = len(table) + sides, table[base.pairs]
    apart = np.array(list(combinations(range(sides), 2))).T
    total_cost = np.abs(base.costs).sum(dtype=float) + np.abs(lifted.costs).sum(dtype=float)
    repulsion = np.full(apart.shape[1], -2 * (total_cost + 1))
    segments = lifted_multicut(
        EdgeList.from_pairs(np.hstack([pairs, apart]), count),
        torch.from_numpy(np.append(base.costs, repulsion)),
        EdgeList.from_pairs(table[lifted.pairs], count),
        torch.from_numpy(lifted.costs).double(),
    ).numpy()
    return _nearest_seeds(segments[pairs], base.probability.numpy(), segments[:sides], count)[segments]


def _nearest_seeds(pairs: np.ndarray, heights: np.ndarray, seeds: np.ndarray, count: int) -> np.ndarray:
    """Return, for each node, the index of the seed whose path to it has the lowest highest edge, or -1."""
    order = np.argsort(heights, kind="stable")
    order = order[np.unique(pair_keys(*pairs[:, order]), return_index=True)[1]]
    # All seeds hang from one root, so a minimum spanning tree has no other path between them.
    ends = np.append(pairs[0, order], seeds), np.append(pairs[1, order], np.full(len(seeds), count))
    graph = sparse.coo_array((np.append(heights[order] + 2.0, np.ones(len(seeds))), ends), shape=(count + 1,) * 2)
    tree = sparse.csgraph.minimum_spanning_tree(graph).tocsr()[:count, :count]
    basins, owners = sparse.csgraph.connected_components(tree, directed=False)[1], np.full(count, -1)
    owners[basins[seeds]] = np.arange(len(seeds))
    return owners[basins]
