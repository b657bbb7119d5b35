"""Explicit graphs on torch's gather and scatter."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from graph_ops.passing.base import Passing


class EdgeList(Passing):
    """An explicit graph that needs no DGL and lives on any device.

    Parameters
    ----------
    u, v : (E,) integer tensors
        The ends of each edge.
    num_nodes : int
    """

    def __init__(self, u: Tensor, v: Tensor, num_nodes: int) -> None:
        self._u, self._v, self._num_nodes = u.long(), v.long(), num_nodes
        self._source = torch.cat([self._u, self._v])
        self._target = torch.cat([self._v, self._u])

    @classmethod
    def from_pairs(cls, pairs: ArrayLike, num_nodes: int) -> "EdgeList":
        """Build the graph from one array of edges.

        Parameters
        ----------
        pairs : array of int, shape (2, E)
            The two ends of each edge.
        num_nodes : int
            The number of nodes.

        Returns
        -------
        EdgeList
            The graph, with its edges in the given order.
        """
        u, v = torch.as_tensor(pairs)
        return cls(u, v, num_nodes)

    def num_nodes(self) -> int:
        return self._num_nodes

    def num_edges(self) -> int:
        return len(self._u)

    def edges(self) -> tuple[Tensor, Tensor]:
        return self._u, self._v

    def ends(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x.index_select(0, self._u), x.index_select(0, self._v)

    def softmax(self, scores: Tensor, *, loop: float) -> tuple[Tensor, Tensor]:
        both = scores.repeat(2)
        top = both.new_full((self._num_nodes,), loop).scatter_reduce(0, self._target, both.detach(), "amax")
        arriving, own = (both - top[self._target]).exp(), (loop - top).exp()
        total = own.index_add(0, self._target, arriving)
        return (arriving / total.index_select(0, self._target)).view(2, len(scores)), own / total

    def weighted_sum(self, x: Tensor, weights: Tensor) -> Tensor:
        messages = x.index_select(0, self._source) * weights.reshape(-1, 1).to(x.dtype)
        return torch.zeros_like(x).index_add(0, self._target, messages)

    def edge_sum(self, values: Tensor) -> Tensor:
        total = values.new_zeros(self._num_nodes, values.shape[1])
        return total.index_add(0, self._u, values).index_add(0, self._v, values)

    def incoming_sum(self, values: Tensor) -> Tensor:
        return values.new_zeros(self._num_nodes, values.shape[1]).index_add(0, self._v, values)

    def outgoing_sum(self, values: Tensor) -> Tensor:
        return values.new_zeros(self._num_nodes, values.shape[1]).index_add(0, self._u, values)

    def min_plus(self, distance: Tensor, lengths: Tensor) -> Tensor:
        offers = distance.index_select(0, self._source) + lengths.repeat(2)[:, None]
        best = distance.scatter_reduce(0, self._target[:, None].expand_as(offers), offers, "amin")
        return torch.where(best < distance, best, distance)
