"""Choosing links through time, with divisions, by linear assignment."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components, min_weight_full_bipartite_matching
from torch import Tensor

from graph_ops.passing import Graph, edges_of

# scipy's solver takes quadratic time, so it gets independent parts of about this many edges at once.
_EDGES_AT_ONCE = 2000


def assign_links(
    graph: Graph, gains: Tensor, division_costs: Tensor | None = None, *, tick: Callable[[], None] | None = None
) -> Tensor:
    """Choose directed edges so that each node has at most one parent and two children.

    The choice is exact. It maximises the sum of the chosen edges' gains, less the cost of each node that divides.

    Parameters
    ----------
    graph : DGLGraph or EdgeList
        The candidate links, each stored once, from the earlier node to the later.
    gains : (E,) tensor
        What each link is worth. One that is worth 0 or less is never chosen.
    division_costs : (N,) tensor, optional
        What it costs to give each node a second child: 0 or more, or infinity. By default no node divides.
    tick : callable, optional
        Called often during a long solve, which stops if it raises.

    Returns
    -------
    (E,) bool tensor
        Whether each edge is chosen.

    Examples
    --------
    >>> import torch, graph_ops
    >>> graph = graph_ops.EdgeList.from_pairs([[0, 0, 1], [2, 3, 3]], 4)
    >>> assign_links(graph, torch.tensor([3.0, 3.0, 1.0]), torch.ones(4))
    tensor([ True,  True, False])
    """
    count = graph.num_nodes()
    worth = gains.detach().cpu().double().numpy()
    costs = np.full(count, np.inf) if division_costs is None else division_costs.detach().cpu().double().numpy()
    if worth.shape != (graph.num_edges(),) or not np.isfinite(worth).all():
        raise ValueError(f"gains has shape {worth.shape}. Pass one finite number per edge: ({graph.num_edges()},).")
    if costs.shape != (count,) or not (costs >= 0).all():
        raise ValueError(f"division_costs has shape {costs.shape}. Pass 0 or more for each node: ({count},).")
    useful = np.flatnonzero(worth > 0)
    u, v = (ids.cpu().numpy().astype(np.int64)[useful] for ids in edges_of(graph))
    # Each node appears twice, as a parent and as a child, so that a track is not one long component.
    rivalry = sparse.coo_array((np.ones(len(u)), (u, v + count)), (2 * count, 2 * count)).tocsr()
    if rivalry.nnz < len(u):
        raise ValueError("graph has parallel edges. Store each link once.")
    part = connected_components(rivalry, directed=False)[1][u]
    unrivalled = np.bincount(part)[part] == 1
    chosen = np.zeros(len(worth), bool)
    chosen[useful[unrivalled]] = True
    contested = np.flatnonzero(~unrivalled)
    contested = contested[np.argsort(part[contested], kind="stable")]
    starts = np.unique(np.searchsorted(part[contested], part[contested][::_EDGES_AT_ONCE]))
    for edges in np.split(contested, starts)[1:]:
        if tick is not None:
            tick()
        chosen[useful[edges]] = _assign(u[edges], v[edges], worth[useful[edges]], costs)
    return torch.from_numpy(chosen).to(gains.device)


def _assign(u: np.ndarray, v: np.ndarray, gains: np.ndarray, division_costs: np.ndarray) -> np.ndarray:
    """Match each child to a parent's first place, to its second, or to a place of its own that stands for none."""
    parents, column = np.unique(u, return_inverse=True)
    children, row = np.unique(v, return_inverse=True)
    second, own = gains > division_costs[u], np.arange(len(children))
    rows = np.concatenate([row, row[second], own])
    columns = np.concatenate([column, column[second] + len(parents), own + 2 * len(parents)])
    values = np.concatenate([gains, (gains - division_costs[u])[second], np.zeros(len(own))])
    # Whole numbers, because with fractions scipy's solver can circle for ever. It also takes 0 for no edge.
    costs = np.round((2 - values / gains.max()) * 2**20)
    place = min_weight_full_bipartite_matching(sparse.csr_array((costs, (rows, columns))))[1][row]
    return (place == column) | (place == column + len(parents))
