"""Message-passing primitives, in three implementations that agree in values and gradients."""

import torch

from graph_ops.engine import load_dgl
from graph_ops.passing.base import Graph, Passing, edges_of
from graph_ops.passing.kernels import DGLKernels
from graph_ops.passing.scatter import EdgeList
from graph_ops.passing.shifts import Grid

__all__ = ["DGLKernels", "EdgeList", "Graph", "Grid", "Passing", "edges_of", "primitives"]


def primitives(graph: Graph, device: torch.device | str = "cpu") -> Passing:
    """Return the message-passing operations of a graph, in the implementation that suits it.

    A `Grid` runs on shifted slices, and a ``DGLGraph`` on DGL's kernels if it is on that device.
    Everything else runs on torch's scatter and gather.

    Parameters
    ----------
    graph : DGLGraph, EdgeList or Grid
        The graph along whose edges the messages go.
    device : torch.device or str
        Where the tensors will be.

    Returns
    -------
    Passing
        The operations, which are its methods.
    """
    if isinstance(graph, Grid):
        return graph
    u, v = edges_of(graph)
    if u.device == torch.device(device):
        if isinstance(graph, EdgeList):
            return graph
        dgl = load_dgl()
        if dgl is not None and isinstance(graph, dgl.DGLGraph):
            return DGLKernels(dgl, graph)
    return EdgeList(u.to(device), v.to(device), graph.num_nodes())
