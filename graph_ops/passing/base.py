"""The primitives that every graph algorithm here is written against."""

from abc import ABC, abstractmethod
from typing import Protocol

from torch import Tensor


class Graph(Protocol):
    """The part of ``DGLGraph`` that this toolkit reads."""

    def num_nodes(self) -> int: ...

    def num_edges(self) -> int: ...

    def edges(self) -> tuple[Tensor, Tensor]: ...


def edges_of(graph: Graph) -> tuple[Tensor, Tensor]:
    """Return the two ends of each edge.

    Parameters
    ----------
    graph : DGLGraph, EdgeList or Grid
        A graph with one type of node and of edge.

    Returns
    -------
    u, v : (E,) integer tensors
        The nodes at the two ends.
    """
    if not getattr(graph, "is_homogeneous", True):
        raise ValueError("graph has several types of node or edge. Pass dgl.to_homogeneous(graph).")
    return graph.edges()


class Passing(ABC):
    """Message passing along the E edges ``(u, v)`` of a graph of N nodes.

    A tensor of shape (2, E) holds one value per direction: row 0 for u to v, row 1 for v to u.
    """

    @abstractmethod
    def ends(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Gather the nodes' values at both ends of each edge.

        Parameters
        ----------
        x : (N, C) tensor
            The values of each node.

        Returns
        -------
        at_u, at_v : (E, C) tensors
            The rows of ``x`` at the two ends.
        """

    @abstractmethod
    def softmax(self, scores: Tensor, *, loop: float) -> tuple[Tensor, Tensor]:
        """Take a softmax over each node's edges and its self-loop.

        Parameters
        ----------
        scores : (E,) tensor
            The score of each edge, which holds in both directions.
        loop : float
            The score of every self-loop.

        Returns
        -------
        weights : (2, E) tensor
            The weights of the arriving messages.
        loops : (N,) tensor
            The weights of the self-loops.
        """

    @abstractmethod
    def weighted_sum(self, x: Tensor, weights: Tensor) -> Tensor:
        """Add up the weighted values of each node's neighbours.

        Parameters
        ----------
        x : (N, C) tensor
            The values of each node.
        weights : (2, E) tensor
            The weight of each edge in each direction.

        Returns
        -------
        (N, C) tensor
            The sum that arrives at each node.
        """

    @abstractmethod
    def edge_sum(self, values: Tensor) -> Tensor:
        """Add up the values of each node's edges.

        Parameters
        ----------
        values : (E, C) tensor
            The values of each edge, which go to both its ends.

        Returns
        -------
        (N, C) tensor
            The sum at each node.
        """

    @abstractmethod
    def incoming_sum(self, values: Tensor) -> Tensor:
        """Add up the values of the edges ``(u, v)`` at their targets ``v``.

        Parameters
        ----------
        values : (E, C) tensor
            The values of each edge.

        Returns
        -------
        (N, C) tensor
            The sum at each node.
        """

    @abstractmethod
    def outgoing_sum(self, values: Tensor) -> Tensor:
        """Add up the values of the edges ``(u, v)`` at their sources ``u``.

        Parameters
        ----------
        values : (E, C) tensor
            The values of each edge.

        Returns
        -------
        (N, C) tensor
            The sum at each node.
        """

    def add_ends(self, at_u: Tensor, at_v: Tensor) -> Tensor:
        """Add one value from each edge's source to another from its target.

        Parameters
        ----------
        at_u, at_v : (N, C) tensors
            The values that each node gives as a source, and as a target.

        Returns
        -------
        (E, C) tensor
            ``at_u[u] + at_v[v]``.
        """
        return self.ends(at_u)[0] + self.ends(at_v)[1]

    @abstractmethod
    def min_plus(self, distance: Tensor, lengths: Tensor) -> Tensor:
        """Take one step of the Bellman-Ford algorithm.

        Parameters
        ----------
        distance : (N, C) tensor
            The distances so far. Infinity marks a node that has not been reached, and passes no gradient.
        lengths : (E,) tensor
            The length of each edge.

        Returns
        -------
        (N, C) tensor
            The least of each node's own distance, and of a neighbour's distance plus the edge between them.
        """
