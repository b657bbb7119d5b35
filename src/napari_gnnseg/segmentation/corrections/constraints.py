"""Solving again those objects that strokes lie on, so that the strokes hold. All others stay as they are.

A large cost would be no guarantee of a join, so its nodes are contracted. It is one of a split: greedy contraction
never joins two clusters whose summed cost repels.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from skimage.segmentation import watershed

from graph_ops import EdgeList, lifted_multicut
from graph_ops.graphs import contacts, pair_keys
from napari_gnnseg.segmentation.corrections.strokes import Strokes, components

# What a step away from its stroke costs a flood, beside the relief's 8-bit steps.
_COMPACTNESS = 0.5


class Costs(NamedTuple):
    pairs: np.ndarray
    """(2, E)"""
    costs: np.ndarray
    probability: np.ndarray


NO_EDGES = Costs(np.zeros((2, 0), int), np.zeros(0), np.zeros(0))


@dataclass
class Solution:
    """A graph with its solution. `enforce` changes it."""

    base: Costs
    lifted: Costs
    ids: np.ndarray
    """Each node's object, or 0."""
    maps: dict[int, np.ndarray]
    """For each frame with a stroke, each pixel's node, or -1."""
    boundary_map: np.ndarray | None = None
    """How likely a boundary is, at any size that covers the frame."""

    def paint(self, frame: int) -> np.ndarray:
        return np.append(self.ids, 0).astype(np.uint32)[self.maps[frame]]

    def nodes_under(self, strokes: Strokes) -> np.ndarray:
        """-1 on the background."""
        nodes = np.full(len(strokes.frames), -1)
        for frame, found in self.maps.items():
            nodes[strokes.frames == frame] = found[*strokes.places[strokes.frames == frame].T]
        return np.where(np.append(self.ids, 0)[nodes] > 0, nodes, -1)

    def add_node(self, name: int) -> int:
        self.ids = np.append(self.ids, name)
        return len(self.ids) - 1


def enforce(solved: Solution, strokes: Strokes, tick: Callable[[], None] | None) -> None:
    """Give the nodes new ids, which may have gaps. A stroke that is on no object becomes one."""
    nodes = solved.nodes_under(strokes)
    for stroke in np.setdiff1d(strokes.strokes, strokes.strokes[nodes >= 0]):
        own, node = strokes.part(strokes.strokes == stroke), solved.add_node(solved.ids.max(initial=0) + 1)
        for frame, place in zip(own.frames, own.places, strict=True):
            solved.maps[frame][*place] = node
    strokes = strokes.part(solved.nodes_under(strokes) >= 0)
    nodes = solved.nodes_under(strokes)
    on = [solved.ids[nodes[strokes.classes == one]] for one in strokes.joined]
    pairs = [(names[0], name) for names in on for name in np.unique(names)]
    solved.ids = np.where(solved.ids > 0, components(solved.ids.max() + 1, pairs)[solved.ids] + 1, 0)
    objects = solved.ids[nodes]
    for name in np.unique(objects):
        own = strokes.part(objects == name)
        if own.conflicts(set(own.classes.tolist())):
            nodes = solved.nodes_under(own)
            for node in np.unique(nodes):
                if np.ptp(own.classes[nodes == node]):
                    _divide(solved, node, own.part(nodes == node))
            _split(solved, name, own, tick)


def _divide(solved: Solution, node: int, strokes: Strokes) -> None:
    """Replace a superpixel by one for each class of ``strokes``, through a seeded watershed."""
    found = solved.maps[strokes.frames[0]]
    where = np.array(np.nonzero(found == node))
    low = np.maximum(where.min(1) - 1, 0)
    near = found[*map(slice, low, where.max(1) + 2)]
    seeds, heights = np.zeros(near.shape, np.int32), np.zeros(near.shape)
    seeds[*(strokes.places - low).T] = np.unique(strokes.classes, return_inverse=True)[1] + 1
    if solved.boundary_map is not None:
        sizes = zip(low, near.shape, solved.boundary_map.shape, found.shape, strict=True)
        heights += solved.boundary_map[np.ix_(*((a + np.arange(n)) * cells // whole for a, n, cells, whole in sizes))]
    inside, first = near == node, len(solved.ids)
    pieces = watershed(heights, seeds, mask=inside, compactness=_COMPACTNESS)
    names = np.array([solved.add_node(solved.ids[node]) for _ in range(seeds.max())])
    near[inside] = names[np.maximum(pieces[inside], 1) - 1]
    solved.ids[node] = 0
    # A piece keeps the edges to those neighbours that it touches.
    pairs, base = contacts(near, lambda _, at: np.ones((len(at[0]), 1)))[0], solved.base
    (rows,) = np.nonzero((base.pairs == node).any(0))
    known = dict(zip(pair_keys(*base.pairs[:, rows]).tolist(), rows, strict=True))
    kept = [
        (u, v, known.get(key))
        for u, v, key in zip(*pairs, pair_keys(pairs[0], 0 * pairs[0] + node), strict=True)
        if v >= first
    ]
    if kept := [edge for edge in kept if edge[2] is not None]:
        *ends, rows = np.array(kept).T
        solved.base = Costs(np.hstack([base.pairs, ends]), *(np.append(x, x[rows]) for x in base[1:]))


def _split(solved: Solution, name: int, strokes: Strokes, tick: Callable[[], None] | None) -> None:
    """Share the nodes of one object out among the ``strokes`` on it."""
    members, index = np.flatnonzero(solved.ids == name), np.full(len(solved.ids), -1)
    classes, which = np.unique(strokes.classes, return_inverse=True)
    count = len(classes) + len(members)
    index[members] = np.arange(len(classes), count)
    index[solved.nodes_under(strokes)] = which

    def within(edges: Costs) -> Costs:
        kept = (index[edges.pairs] >= 0).all(0)
        return Costs(index[edges.pairs[:, kept]], edges.costs[kept].astype(float), edges.probability[kept])

    base, lifted = within(solved.base), within(solved.lifted)
    apart = np.searchsorted(classes, strokes.conflicts(set(classes.tolist()))).T
    never = np.full(apart.shape[1], -2 * (np.abs(base.costs).sum() + np.abs(lifted.costs).sum() + 1))
    segments = lifted_multicut(
        EdgeList.from_pairs(np.hstack([base.pairs, apart]), count),
        torch.from_numpy(np.append(base.costs, never)),
        EdgeList.from_pairs(lifted.pairs, count),
        torch.from_numpy(lifted.costs),
        tick=tick,
    ).numpy()
    owners = _flood(segments[base.pairs], base.probability, np.unique(segments[: len(classes)]), count)[segments]
    # What no edge leads to, such as the far side of a gap in time, goes with the nearest node in order.
    owners, (reached,) = owners[index[members]], np.nonzero(owners[index[members]] >= 0)
    nearest = np.interp(np.arange(len(members)), reached, np.arange(len(reached))).round().astype(int)
    solved.ids[members] = solved.ids.max() + 1 + owners[reached[nearest]]


def _flood(pairs: np.ndarray, heights: np.ndarray, seeds: np.ndarray, count: int) -> np.ndarray:
    """For each node, the index of the seed that reaches it over the lowest edge, or -1."""
    order = np.argsort(heights, kind="stable")
    order = order[np.unique(pair_keys(*pairs[:, order]), return_index=True)[1]]
    # All seeds hang from one root, so a minimum spanning tree has no other path between them.
    ends = np.append(pairs[0, order], seeds), np.append(pairs[1, order], np.full(len(seeds), count))
    graph = sparse.coo_array((np.append(heights[order] + 2.0, np.ones(len(seeds))), ends), shape=(count + 1,) * 2)
    tree = sparse.csgraph.minimum_spanning_tree(graph).tocsr()[:count, :count]
    basins, owners = sparse.csgraph.connected_components(tree, directed=False)[1], np.full(count, -1)
    owners[basins[seeds]] = np.arange(len(seeds))
    return owners[basins]
