"""Graphs whose edges say "same object or not": build them, score them with a GNN, and cut them.

Graph functions take a ``DGLGraph``, an `EdgeList` or a `Grid` first, then tensors. Edges are undirected,
except for `assign_links` and an `MPGNN` with ``directed=True``.
"""

from graph_ops.assignment import assign_links
from graph_ops.engine import load_dgl
from graph_ops.graphs import (
    EdgeValues,
    adjacency,
    contacts,
    explicit_graph,
    grid_graph,
    lifted_graph,
    merge_edges,
    pair_keys,
    region_graph,
)
from graph_ops.lifting import Rays, geodesic_lift, ray_lift
from graph_ops.loss import affinity_loss
from graph_ops.mpgnn import MPGNN, Scores
from graph_ops.neighbours import knn_graph, nearest_neighbours
from graph_ops.passing import EdgeList, Graph, Grid, Passing, edges_of, primitives
from graph_ops.process import allow_forking, import_rich
from graph_ops.solvers import cut_costs, lifted_multicut, multicut
from graph_ops.spectral import StreamFrame, fuse_masks, spectral_filter, spectral_stream, spectral_vote
from graph_ops.warping import Flow, Warp, warps_around

__all__ = [
    "MPGNN",
    "EdgeList",
    "EdgeValues",
    "Flow",
    "Graph",
    "Grid",
    "Passing",
    "Rays",
    "Scores",
    "StreamFrame",
    "Warp",
    "adjacency",
    "affinity_loss",
    "assign_links",
    "contacts",
    "cut_costs",
    "edges_of",
    "explicit_graph",
    "fuse_masks",
    "geodesic_lift",
    "grid_graph",
    "knn_graph",
    "lifted_graph",
    "lifted_multicut",
    "load_dgl",
    "merge_edges",
    "multicut",
    "nearest_neighbours",
    "pair_keys",
    "primitives",
    "ray_lift",
    "region_graph",
    "spectral_filter",
    "spectral_stream",
    "spectral_vote",
    "warps_around",
]

import_rich()
allow_forking()
