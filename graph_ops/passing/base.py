"""The primitives that every graph algorithm here is written against."""

from abc import ABC, abstractmethod
from typing import Protocol

from torch import Tensor


class Graph(Protocol):
    """The part of ``DGLGraph`` that this toolkit reads. Every edge counts as undirected."""

    def num_nodes(self) -> int: ...

    def num_edges(self) -> int: ...

    def edges(self) -> tuple[Tensor, Tensor]: ...


def edges_of(graph: Graph) -> tuple[Tensor, Tensor]:
    """The ends of each edge, in a graph whose nodes are all numbered together."""
    if not getattr(graph, "is_homogeneous", True):
        raise ValueError("graph has several types of node or edge. Pass dgl.to_homogeneous(graph).")
    return graph.edges()


class Passing(ABC):
    """Message passing in both directions along the E edges ``(u, v)`` of a graph of N nodes.

    A tensor of shape (2, E) holds one value per direction: row 0 for u to v, row 1 for v to u.
    """

    @abstractmethod
    def ends(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The rows of ``x`` (N, C) at each edge's two ends, (E, C) each."""

    @abstractmethod
    def softmax(self, scores: Tensor, *, loop: float) -> tuple[Tensor, Tensor]:
        """Softmax of ``scores`` (E,) over each node's edges and a self-loop that scores ``loop``.

        Returns the weights of the arriving messages (2, E), and those of the self-loops (N,).
        """

    @abstractmethod
    def weighted_sum(self, x: Tensor, weights: Tensor) -> Tensor:
        """Each node's sum of its neighbours' ``x`` (N, C), times ``weights`` (2, E)."""

    @abstractmethod
    def edge_sum(self, values: Tensor) -> Tensor:
        """Each node's sum (N, C) of the ``values`` (E, C) of its edges."""

    @abstractmethod
    def min_plus(self, distance: Tensor, lengths: Tensor) -> Tensor:
        """One Bellman-Ford step: the least of ``distance`` (N, C) and of a neighbour's plus the edge.

        Infinity marks an unreached node. It stays infinite, and passes no gradient to ``lengths``.
        """
