"""Pixel, lifted and region graphs. Each pair of nodes is stored once, and counts in both directions."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from torch import Tensor

from graph_ops.engine import load_dgl
from graph_ops.passing import EdgeList, Graph, Grid, edges_of
from graph_ops.walks import far_pairs

EdgeValues = Callable[[int, tuple[np.ndarray, ...]], np.ndarray]
"""Gives (n, K) numbers for the edges along an axis from the n pixels at an index to their next ones."""
_PIXELS_AT_ONCE = 1 << 20


def explicit_graph(u: Tensor, v: Tensor, num_nodes: int) -> Graph:
    """Build a graph from a list of edges.

    Parameters
    ----------
    u, v : (E,) integer tensors
        The ends of the edges, whose order is kept.
    num_nodes : int
        The number of nodes.

    Returns
    -------
    DGLGraph or EdgeList
        An `EdgeList` only where DGL is not installed or does not work.
    """
    dgl = load_dgl()
    if dgl is None:
        return EdgeList(u, v, num_nodes)
    return dgl.graph((u.cpu(), v.cpu()), num_nodes=num_nodes)


def grid_graph(shape: Sequence[int], *, offsets: Sequence[Sequence[int]] | None = None) -> Graph:
    """Build the graph with one node per pixel or voxel.

    Nodes and edges are in the order of ``Grid(shape, offsets)``, so the two share their tensors.

    Parameters
    ----------
    shape : sequence of int
        The shape of the image or volume.
    offsets : sequence of sequences of int, optional
        The steps from a pixel to its neighbours. The default joins it to its 4 or 6 nearest.

    Returns
    -------
    DGLGraph or EdgeList
        The pixel grid.

    Examples
    --------
    >>> grid_graph((2, 2)).edges()
    (tensor([0, 1, 0, 2]), tensor([2, 3, 1, 3]))
    """
    grid = Grid(shape, offsets)
    return explicit_graph(*grid.edges(), grid.num_nodes())


def lifted_graph(graph: Graph, radius: int) -> Graph:
    """Join the nodes that are near each other in ``graph``, but are not neighbours.

    Parameters
    ----------
    graph : Graph
        The base graph.
    radius : int
        The largest number of hops between the ends of a lifted edge.

    Returns
    -------
    DGLGraph or EdgeList
        The pairs that are 2 to ``radius`` hops apart, sorted, each as ``u < v``.

    Examples
    --------
    >>> lifted_graph(grid_graph((4,)), 2).edges()
    (tensor([0, 1]), tensor([2, 3]))
    """
    if radius < 1:
        raise ValueError(f"radius is {radius}. Pass 1 or more.")
    step = adjacency(graph)
    counts, v = far_pairs(step.indptr, step.indices, radius)
    return explicit_graph(torch.from_numpy(np.arange(len(counts)).repeat(counts)), torch.from_numpy(v), len(counts))


def adjacency(graph: Graph) -> sparse.csr_array:
    """Return the matrix of the nodes that are at most one hop apart.

    Parameters
    ----------
    graph : DGLGraph, EdgeList or Grid
        A graph of N nodes.

    Returns
    -------
    scipy.sparse.csr_array of bool, shape (N, N)
        It is symmetric, and its diagonal is True.
    """
    u, v = (ids.cpu().numpy() for ids in edges_of(graph))
    nodes = np.arange(graph.num_nodes())
    rows, columns = np.concatenate([u, v, nodes]), np.concatenate([v, u, nodes])
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=(len(nodes), len(nodes)))


def region_graph(labels: ArrayLike) -> Graph:
    """Build the region adjacency graph of a label image.

    A ``DGLGraph`` carries each region's number of pixels in ``ndata["size"]``, and each contact's number of
    pixel pairs in ``edata["size"]``.

    Parameters
    ----------
    labels : array of int
        Labels from 0 upward, with any number of axes.

    Returns
    -------
    DGLGraph or EdgeList
        One node per label from 0 to the largest, joined to the labels that it touches.

    Examples
    --------
    >>> region_graph([[0, 0, 1], [2, 2, 1]]).edges()
    (tensor([0, 0, 1]), tensor([1, 2, 2]))
    """
    labels = np.asarray(labels)
    if labels.dtype.kind not in "iu" or labels.size == 0 or labels.min() < 0:
        raise ValueError(f"labels are {labels.dtype} of shape {labels.shape}. Pass integers from 0 upward.")
    pairs, sums = contacts(labels, lambda axis, at: np.ones((len(at[0]), 1)))
    u, v = torch.from_numpy(pairs)
    graph = explicit_graph(u, v, int(labels.max()) + 1)
    if hasattr(graph, "ndata") and hasattr(graph, "edata"):
        graph.ndata["size"] = torch.from_numpy(np.bincount(labels.ravel().astype(np.intp))).float()
        graph.edata["size"] = torch.from_numpy(sums[:, 0]).float()
    return graph


def contacts(labels: np.ndarray, values: EdgeValues) -> tuple[np.ndarray, np.ndarray]:
    """Find the pairs of labels that touch, and sum some values over each contact.

    Parameters
    ----------
    labels : ndarray of int
        A label image with any number of axes. Pixels with a negative label belong to no region.
    values : callable
        ``values(axis, at)`` gets the index ``at`` of n pixels whose next pixel along ``axis`` has another label.
        It returns K numbers for each, as an array of shape (n, K).

    Returns
    -------
    pairs : ndarray of int64, shape (2, E)
        The labels that touch, sorted, each pair as ``u < v``.
    sums : ndarray, shape (E, K)
        The sums of ``values`` over each pair's contact.

    Examples
    --------
    >>> pairs, sums = contacts(np.array([[0, 1], [0, 1]]), lambda axis, at: np.ones((len(at[0]), 1)))
    >>> pairs.tolist(), sums.tolist()
    ([[0], [1]], [[2.0]])
    """
    found, rows = [], max(_PIXELS_AT_ONCE // labels[0].size, 1)
    for axis, start in itertools.product(range(labels.ndim), range(0, len(labels), rows)):
        slab = labels[start : start + rows + (axis == 0)]
        before, after = (slab[(slice(None),) * axis + (part,)] for part in (slice(-1), slice(1, None)))
        differ = (before != after) & (np.minimum(before, after) >= 0)
        at = np.unravel_index(np.flatnonzero(differ), differ.shape) if differ.size else np.nonzero(differ)
        edges = before[at], after[at], values(axis, (at[0] + start, *at[1:]))
        if rows < len(labels):
            pairs, sums = merge_edges(*edges)
            edges = pairs[0], pairs[1], sums
        found.append(edges)
    return merge_edges(*map(np.concatenate, zip(*found, strict=True)))


def merge_edges(u: np.ndarray, v: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merge parallel edges, and add up their values.

    Parameters
    ----------
    u, v : ndarray of int, shape (n,)
        The ends of the edges. Self-loops and edges with a negative end are dropped.
    values : ndarray, shape (n, K)
        The numbers on each edge.

    Returns
    -------
    pairs : ndarray of int64, shape (2, E)
        The distinct edges, sorted, each as ``u < v``.
    sums : ndarray, shape (E, K)
        The sums of ``values`` over the copies of each edge.
    """
    keep = (u != v) & (np.minimum(u, v) >= 0)
    keys, which = np.unique(pair_keys(u[keep], v[keep]), return_inverse=True)
    sums = np.stack([np.bincount(which, column[keep], len(keys)) for column in values.T], axis=1)
    return np.stack([keys >> 32, keys & 0xFFFFFFFF]), sums


def pair_keys(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Encode each unordered pair of nodes as one integer.

    Parameters
    ----------
    u, v : ndarray of int
        Nodes from 0 to ``2**31 - 1``.

    Returns
    -------
    ndarray of int64
        ``min(u, v) << 32 | max(u, v)``, which sorts as the pairs do.
    """
    return np.minimum(u, v).astype(np.int64) << 32 | np.maximum(u, v).astype(np.int64)
