"""Explicit graphs on DGL's kernels."""

from functools import cached_property
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from graph_ops.passing.base import Passing


class DGLKernels(Passing):
    """The primitives on a ``DGLGraph``, by DGL's fused sparse kernels. The graph is never changed."""

    def __init__(self, dgl: ModuleType, graph: Any) -> None:
        self._dgl, self._graph = dgl, graph

    @cached_property
    def _both_ways(self) -> Any:
        """Every edge, then every edge reversed, then a self-loop per node."""
        u, v = self._graph.edges()
        nodes = self._graph.nodes()
        return self._dgl.graph((torch.cat([u, v, nodes]), torch.cat([v, u, nodes])), num_nodes=len(nodes))

    @cached_property
    def _forward(self) -> Any:
        """A copy, in which DGL may build the sparse formats that the caller's graph does not allow."""
        return self._dgl.graph(self._graph.edges(), num_nodes=self._graph.num_nodes())

    @cached_property
    def _reversed(self) -> Any:
        return self._dgl.graph(self._graph.edges()[::-1], num_nodes=self._graph.num_nodes())

    def _with_loops(self, values: Tensor, loop: float) -> Tensor:
        return torch.cat([values.reshape(-1), values.new_full((self._graph.num_nodes(),), loop)])[:, None]

    def ends(self, x: Tensor) -> tuple[Tensor, Tensor]:
        # A plain gather: DGL's own copy_u is one too.
        u, v = self._graph.edges()
        return x.index_select(0, u), x.index_select(0, v)

    def softmax(self, scores: Tensor, *, loop: float) -> tuple[Tensor, Tensor]:
        weights = self._dgl.ops.edge_softmax(self._both_ways, self._with_loops(scores.repeat(2), loop))[:, 0]
        count = len(scores)
        return weights[: 2 * count].view(2, count), weights[2 * count :]

    def weighted_sum(self, x: Tensor, weights: Tensor) -> Tensor:
        return self._dgl.ops.u_mul_e_sum(self._both_ways, x, self._with_loops(weights, 0).to(x.dtype))

    def edge_sum(self, values: Tensor) -> Tensor:
        loops = values.new_zeros(self._graph.num_nodes(), values.shape[1])
        return self._dgl.ops.copy_e_sum(self._both_ways, torch.cat([values, values, loops]))

    def incoming_sum(self, values: Tensor) -> Tensor:
        return self._dgl.ops.copy_e_sum(self._forward, values)

    def outgoing_sum(self, values: Tensor) -> Tensor:
        return self._dgl.ops.copy_e_sum(self._reversed, values)

    def add_ends(self, at_u: Tensor, at_v: Tensor) -> Tensor:
        u, v = self._graph.edges()
        return at_u.index_select(0, u).add_(at_v.index_select(0, v))

    def min_plus(self, distance: Tensor, lengths: Tensor) -> Tensor:
        # Not update_all, which turns infinity into 0.
        best = self._dgl.ops.u_add_e_min(self._both_ways, distance, self._with_loops(lengths.repeat(2), 0))
        # DGL sends the gradient of an infinite output to node 0 and edge 0, so those must not be chosen.
        return torch.where(best < distance, best, distance)
