"""Solve again the objects that strokes lie on, so that the strokes hold. All other objects stay as they are.

A large attractive cost would not guarantee a join, so the joined nodes are contracted. A large repulsive cost does
guarantee a split, because greedy contraction never merges two clusters whose summed cost repels.
"""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from skimage.segmentation import watershed

from graph_ops import EdgeList, contacts, lifted_multicut, pair_keys
from napari_gnnseg.segmentation.corrections.strokes import Strokes, components
from napari_gnnseg.segmentation.problem import Edges, Solution

# The watershed's cost for each pixel of distance from a stroke, in the 8-bit units of the boundary map.
_COMPACTNESS = 0.5


def enforce(solved: Solution, strokes: Strokes, tick: Callable[[], None] | None) -> None:
    """Change the nodes' ids so that the strokes hold, and number the objects from 1 without gaps.

    A stroke that lies on no object becomes an object of its own.
    """
    nodes = nodes_under(solved, strokes)
    for stroke in np.setdiff1d(strokes.strokes, strokes.strokes[nodes >= 0]):
        own = strokes.part(strokes.strokes == stroke)
        node = solved.add_node(solved.ids.max(initial=0) + 1)
        for frame, place in zip(own.frames, own.places, strict=True):
            solved.maps[frame][*place] = node
    strokes = strokes.part(nodes_under(solved, strokes) >= 0)
    nodes = nodes_under(solved, strokes)
    joined = [solved.ids[nodes[strokes.classes == one]] for one in strokes.joined]
    pairs = [(labels[0], label) for labels in joined for label in np.unique(labels)]
    solved.ids = np.where(solved.ids > 0, components(solved.ids.max() + 1, pairs)[solved.ids] + 1, 0)
    objects = solved.ids[nodes]
    for label in np.unique(objects):
        own = strokes.part(objects == label)
        if own.conflicts(set(own.classes.tolist())):
            nodes = nodes_under(solved, own)
            for node in np.unique(nodes):
                if np.ptp(own.classes[nodes == node]):
                    _divide(solved, node, own.part(nodes == node))
            _split(solved, label, own, tick)
    solved.ids = np.unique(np.append(0, solved.ids), return_inverse=True)[1][1:]


def nodes_under(solved: Solution, strokes: Strokes) -> np.ndarray:
    """Return the node under each point of the strokes, or -1 on the background."""
    nodes = np.full(len(strokes.frames), -1)
    for frame, node_map in solved.maps.items():
        nodes[strokes.frames == frame] = node_map[*strokes.places[strokes.frames == frame].T]
    return np.where(np.append(solved.ids, 0)[nodes] > 0, nodes, -1)


def _divide(solved: Solution, node: int, strokes: Strokes) -> None:
    """Divide a superpixel by a seeded watershed, into one piece for each class of ``strokes``."""
    node_map = solved.maps[strokes.frames[0]]
    where = np.array(np.nonzero(node_map == node))
    low = np.maximum(where.min(1) - 1, 0)
    near = node_map[*map(slice, low, where.max(1) + 2)]
    seeds, heights = np.zeros(near.shape, np.int32), np.zeros(near.shape)
    seeds[*(strokes.places - low).T] = np.unique(strokes.classes, return_inverse=True)[1] + 1
    if solved.boundary_map is not None:
        axes = zip(low, near.shape, solved.boundary_map.shape, node_map.shape, strict=True)
        indices = [(start + np.arange(length)) * coarse // fine for start, length, coarse, fine in axes]
        heights += solved.boundary_map[np.ix_(*indices)]
    inside, first = near == node, len(solved.ids)
    pieces = watershed(heights, seeds, mask=inside, compactness=_COMPACTNESS)
    labels = np.array([solved.add_node(solved.ids[node]) for _ in range(seeds.max())])
    near[inside] = labels[np.maximum(pieces[inside], 1) - 1]
    solved.ids[node] = 0
    # A piece keeps the edges to those neighbours that it touches.
    pairs, base = contacts(near, lambda _, at: np.ones((len(at[0]), 1)))[0], solved.base
    (rows,) = np.nonzero((base.pairs == node).any(0))
    known = dict(zip(pair_keys(*base.pairs[:, rows]).tolist(), rows, strict=True))
    old_keys = pair_keys(pairs[0], np.full_like(pairs[0], node))
    kept = [(u, v, known[key]) for u, v, key in zip(*pairs, old_keys, strict=True) if v >= first and key in known]
    if kept:
        *ends, rows = np.array(kept).T
        solved.base = base.take(np.append(np.arange(len(base.probability)), rows), np.hstack([base.pairs, ends]))


def _split(solved: Solution, label: int, strokes: Strokes, tick: Callable[[], None] | None) -> None:
    """Divide the nodes of the object ``label`` among the classes of the ``strokes`` on it."""
    members, index = np.flatnonzero(solved.ids == label), np.full(len(solved.ids), -1)
    classes, which = np.unique(strokes.classes, return_inverse=True)
    count = len(classes) + len(members)
    index[members] = np.arange(len(classes), count)
    index[nodes_under(solved, strokes)] = which

    def within(edges: Edges) -> Edges:
        kept = (index[edges.pairs] >= 0).all(0)
        return edges.take(kept, index[edges.pairs[:, kept]])

    base, lifted = within(solved.base), within(solved.lifted)
    apart = np.searchsorted(classes, strokes.conflicts(set(classes.tolist()))).T
    total_cost = np.abs(base.costs).sum(dtype=float) + np.abs(lifted.costs).sum(dtype=float)
    repulsion = np.full(apart.shape[1], -2 * (total_cost + 1))
    segments = lifted_multicut(
        EdgeList.from_pairs(np.hstack([base.pairs, apart]), count),
        torch.from_numpy(np.append(base.costs, repulsion)),
        EdgeList.from_pairs(lifted.pairs, count),
        torch.from_numpy(lifted.costs).double(),
        tick=tick,
    ).numpy()
    seeds = np.unique(segments[: len(classes)])
    owners = _flood(segments[base.pairs], base.probability.numpy(), seeds, count)[segments[index[members]]]
    # A node that no edge leads to, such as one beyond a gap in time, goes with the nearest node in order.
    reached = np.flatnonzero(owners >= 0)
    nearest = np.interp(np.arange(len(members)), reached, np.arange(len(reached))).round().astype(int)
    solved.ids[members] = solved.ids.max() + 1 + owners[reached[nearest]]


def _flood(pairs: np.ndarray, heights: np.ndarray, seeds: np.ndarray, count: int) -> np.ndarray:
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
