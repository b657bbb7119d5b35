"""Nearest neighbours among points, and the graph that joins them."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from graph_ops.graphs import explicit_graph, pair_keys
from graph_ops.passing import Graph


def nearest_neighbours(
    points: ArrayLike, queries: ArrayLike, k: int, *, groups: tuple[ArrayLike, ArrayLike] | None = None
) -> np.ndarray:
    """Find the ``k`` points that are nearest to each query.

    Parameters
    ----------
    points : (N, D) array
        The points to choose from.
    queries : (M, D) array
        The places to search around.
    k : int
        The number of neighbours.
    groups : pair of integer arrays of shapes (N,) and (M,), optional
        The group of each point and of each query, such as its frame. A query finds only points of its own group.

    Returns
    -------
    (M, k) ndarray of int
        Rows of ``points``, nearest first. If there are fewer than ``k``, the rest are -1.

    Examples
    --------
    >>> nearest_neighbours([[0], [4], [5]], [[1]], 3, groups=([0, 1, 0], [0]))
    array([[ 0,  2, -1]])
    """
    points, queries = np.asarray(points, float), np.asarray(queries, float)
    if k < 1:
        raise ValueError(f"k is {k}. Pass 1 or more.")
    if points.ndim != 2 or queries.shape[1:] != points.shape[1:]:
        raise ValueError(f"The points have shapes {points.shape} and {queries.shape}. Pass (N, D) and (M, D).")
    if not (np.isfinite(points).all() and np.isfinite(queries).all()):
        raise ValueError("The points have NaN or infinite coordinates. Leave those points out.")
    if not len(points) or not len(queries):
        return np.full((len(queries), k), -1)
    reach = np.inf
    if groups is not None:
        # The groups lie along an axis of their own, further apart than any two points, so one tree serves them all.
        span = max(points.max(), queries.max()) - min(points.min(), queries.min())
        reach = (2 * span * points.shape[1] ** 0.5) or 1.0
        points, queries = (
            np.column_stack([2 * reach * np.asarray(group), part])
            for group, part in zip(groups, (points, queries), strict=True)
        )
    tree = KDTree(points, balanced_tree=False, compact_nodes=False)
    found = tree.query(queries, k, distance_upper_bound=reach)[1].reshape(len(queries), k)
    return np.where(found < len(points), found, -1)


def knn_graph(points: ArrayLike, k: int, *, groups: ArrayLike | None = None, directed: bool = False) -> Graph:
    """Join each point to its ``k`` nearest neighbours.

    Parameters
    ----------
    points : (N, D) array or tensor
        The nodes' positions or features.
    k : int
        The number of neighbours, not counting the point itself.
    groups : (N,) integer array, optional
        Only points of the same group are joined.
    directed : bool
        Give each point an edge from each of its neighbours. By default each pair is stored once, as ``u < v``.

    Returns
    -------
    DGLGraph or EdgeList
        A graph with one node for each point.

    Examples
    --------
    >>> knn_graph([[0], [1], [5]], 1).edges()
    (tensor([0, 1]), tensor([1, 2]))
    """
    if k < 1:
        raise ValueError(f"k is {k}. Pass 1 or more.")
    places = points.detach().cpu().numpy() if isinstance(points, torch.Tensor) else np.asarray(points)
    found = nearest_neighbours(places, places, k + 1, groups=None if groups is None else (groups, groups))
    # Among equal points, a point need not come first in its own list.
    others = (found >= 0) & (found != np.arange(len(found))[:, None])
    v, rank = np.nonzero(others & (others.cumsum(1) <= k))
    u = found[v, rank]
    if not directed:
        keys = np.unique(pair_keys(u, v))
        u, v = keys >> 32, keys & 0xFFFFFFFF
    return explicit_graph(torch.from_numpy(u), torch.from_numpy(v), len(found))
