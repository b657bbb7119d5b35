"""A seeded watershed on the edges of a grid, in a time that grows with the number of nodes alone.

Such a watershed is the maximum spanning forest whose trees each have one seed (Cousty et al., "Watershed Cuts", TPAMI
2009). Every other node's strongest edge is in that forest, so these edges join the nodes into basins with no queue.
Kruskal's algorithm then has only the edges around the few basins without a seed to sort.
"""

import math
from functools import partial

import numba
import numpy as np

from napari_gnnseg.core.sharing import spread_range

_OUTSIDE = -1
_LEAST_NODES = 1 << 16


def watershed(affinities: np.ndarray, markers: np.ndarray, inside: np.ndarray | None = None) -> np.ndarray:
    """Give each node the marker that reaches it by the path whose weakest edge is strongest.

    Parameters
    ----------
    affinities : array
        (ndim, *shape): the strength of the edge from each node to the next along each axis, in 2D or 3D.
    markers : array of int
        The seeds' labels, and 0 elsewhere.
    inside : array of bool, optional
        The nodes that the paths may use. The others, and those that no path reaches, get 0.
    """
    shape = (1, *markers.shape)[-3:]
    strengths = np.ascontiguousarray(affinities, np.float32).reshape(markers.ndim, -1)
    seeds = np.ascontiguousarray(markers, np.int32).ravel()
    usable = np.ones(markers.size, bool) if inside is None else np.ascontiguousarray(inside).ravel()
    parents = np.empty(markers.size, np.int32)
    climb = partial(_point_along_strongest_edges, strengths, seeds, usable, shape, parents)
    spread_range(climb, math.prod(shape[:2]), _LEAST_NODES // shape[2])
    edges = _edges_between_basins(parents, seeds, shape)
    order = np.argsort(-strengths[edges[:, 0] - (3 - markers.ndim), edges[:, 1]])
    return _join_basins(parents, seeds, edges.take(order, 0)).reshape(markers.shape)


@numba.njit(cache=True, nogil=True)
def _point_along_strongest_edges(
    strengths: np.ndarray,
    seeds: np.ndarray,
    usable: np.ndarray,
    shape: tuple[int, int, int],
    parents: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Set the ``parents`` of the nodes in the rows from ``start`` to ``stop``. A seed is its own parent."""
    depth, height, width = shape
    sheet = height * width
    along_z, along_y, along_x = strengths[0], strengths[-2], strengths[-1]
    for row in range(start, stop):
        z, y = divmod(row, height)
        for x in range(width):
            node = row * width + x
            if not usable[node] or seeds[node]:
                parents[node] = node if usable[node] else _OUTSIDE
                continue
            # The edges come in the order of their first nodes. So ties have one winner, and no cycle is longer than 2.
            best = (np.float32(-np.inf), node)
            if z > 0:
                best = _stronger(best, along_z[node - sheet], node - sheet, usable[node - sheet])
            if y > 0:
                best = _stronger(best, along_y[node - width], node - width, usable[node - width])
            if x > 0:
                best = _stronger(best, along_x[node - 1], node - 1, usable[node - 1])
            if z < depth - 1:
                best = _stronger(best, along_z[node], node + sheet, usable[node + sheet])
            if y < height - 1:
                best = _stronger(best, along_y[node], node + width, usable[node + width])
            if x < width - 1:
                best = _stronger(best, along_x[node], node + 1, usable[node + 1])
            parents[node] = best[1]


@numba.njit(cache=True, nogil=True)
def _stronger(best: tuple[float, int], strength: float, neighbour: int, is_usable: bool) -> tuple[float, int]:
    return (strength, neighbour) if is_usable & (strength > best[0]) else best


@numba.njit(cache=True, nogil=True)
def _edges_between_basins(parents: np.ndarray, seeds: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    """Point each node at its basin's root. Return the axis and both nodes of each edge of a basin without a seed."""
    for node in range(len(parents)):
        if parents[node] != _OUTSIDE:
            root = node
            # Two nodes that point at each other have no seed, and one of them becomes the root.
            while parents[parents[root]] != root:
                root = parents[root]
            step = node
            while step != root:
                parents[step], step = root, parents[step]
            parents[root] = root

    depth, height, width = shape
    edges, count = np.empty((3 * len(parents), 3), np.int32), 0
    for axis, offset in enumerate((height * width, width, 1)):
        for z, y in np.ndindex(depth - (axis == 0), height - (axis == 1)):
            first = (z * height + y) * width
            for node in range(first, first + width - (axis == 2)):
                own, other = parents[node], parents[node + offset]
                if own != other and min(own, other) != _OUTSIDE and not (seeds[own] and seeds[other]):
                    edges[count, 0], edges[count, 1], edges[count, 2] = axis, node, node + offset
                    count += 1
    return edges[:count]


@numba.njit(cache=True, nogil=True)
def _join_basins(parents: np.ndarray, seeds: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Join basins along the ``edges``, which come strongest first, but never two seeds. Return each node's seed."""
    for edge in range(len(edges)):
        own, other = _root(parents, edges[edge, 1]), _root(parents, edges[edge, 2])
        if not seeds[own]:
            parents[own] = other
        elif not seeds[other]:
            parents[other] = own
    labels = np.zeros_like(seeds)
    for node in range(len(parents)):
        if parents[node] != _OUTSIDE:
            labels[node] = seeds[_root(parents, node)]
    return labels


@numba.njit(cache=True, nogil=True)
def _root(parents: np.ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node
