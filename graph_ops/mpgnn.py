"""The message-passing network that scores edges."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from graph_ops.directed import DirectedNodeUpdate, DirectedScore, among_rivals
from graph_ops.passing import Graph, Passing, primitives

_USUAL_DEGREE = 4


class Scores(NamedTuple):
    """What an `MPGNN` returns."""

    logits: Tensor
    """(rounds + 1, E): the logit of each edge's affinity, at the start and after every round."""
    features: Tensor
    """(N, C): the nodes' features after the last round."""

    @property
    def affinities(self) -> Tensor:
        """(rounds + 1, E): the probability that an edge's two ends are in one object."""
        return self.logits.sigmoid()


class MPGNN(nn.Module):
    """Score each edge by whether its ends belong together, with context from ``rounds`` hops away.

    In a round, each node takes a softmax over its edges' affinities and a self-loop of affinity 1, and
    receives the weighted sum ``m`` of the messages. Then each edge is scored anew from its ends.
    `MPGNN.published` builds the network of the paper.

    Parameters
    ----------
    channels : int
        Size of the node features.
    rounds : int
    message : {"linear", "mlp"}
        The map from a node's features to the message that it sends.
    edge_update : {"learned", "cosine"}
        A three-layer MLP of ``|h_u - h_v|``, ``h_u * h_v`` and the edge's features, or ``(1 + cos) / 2``.
        The first affinity is the cosine, unless edges have features or a state.
    edge_channels : int
        Size of the edge features, if there are any.
    edge_state : bool, optional
        Each edge keeps a state, ``e += MLP(|h_u - h_v|, h_u * h_v, e)``, and a linear head scores it.
        It is on by default, unless ``edge_update`` is the cosine.
    log_attention : bool
        Take the softmax over log affinities, so that a sure boundary passes nothing. Over the affinities
        themselves it still passes 1/e of what the self-loop does.
    residual : bool
        A node becomes ``LayerNorm(m + MLP(h, m))`` in place of ``m``.
    edge_messages : bool
        Edges send messages too: that MLP also gets the sum of the states of a node's edges, both as they are
        and weighted by their affinities. A node can then tell how much it is joined to. It needs ``edge_state``
        and ``residual``.
    directed : bool
        Tell an edge's source ``u`` from its target ``v``. An edge's state becomes ``e += MLP(h_u, h_v, e)``.
        The edges send the messages: a node gets the states of its incoming and of its outgoing edges, weighted
        by their affinities and summed apart. It needs ``edge_state`` and ``residual``, and does not use
        ``message``, ``log_attention`` or ``edge_messages``.
    one_parent : bool
        The directed edges that arrive at a node are rivals: their affinities add up to less than 1.
    node_scores : int
        The number of logits to give for each node, by `score_nodes`.
    feedback_channels : int
        Size of the edge features that ``feedback`` computes in each round. It needs ``edge_state``.

    References
    ----------
    Muthu et al., "Generalized framework for image and video object segmentation using affinity learning
    and message passing GNNs", CVIU 2023.

    Examples
    --------
    >>> import torch, graph_ops
    >>> graph = graph_ops.grid_graph((4, 5))
    >>> graph_ops.MPGNN(8, rounds=2)(graph, torch.randn(20, 8)).affinities.shape
    torch.Size([3, 31])
    """

    def __init__(
        self,
        channels: int,
        *,
        rounds: int = 5,
        message: Literal["linear", "mlp"] = "mlp",
        edge_update: Literal["learned", "cosine"] = "learned",
        edge_channels: int = 0,
        edge_state: bool | None = None,
        log_attention: bool = True,
        residual: bool = True,
        edge_messages: bool = False,
        directed: bool = False,
        one_parent: bool = False,
        node_scores: int = 0,
        feedback_channels: int = 0,
    ) -> None:
        super().__init__()
        if edge_state is None:
            edge_state = edge_update != "cosine"
        if rounds < 0:
            raise ValueError(f"rounds is {rounds}. Pass 0 or more.")
        if message not in ("linear", "mlp"):
            raise ValueError(f'message is {message!r}. Pass "linear" or "mlp".')
        if edge_update not in ("learned", "cosine"):
            raise ValueError(f'edge_update is {edge_update!r}. Pass "learned" or "cosine".')
        if edge_update == "cosine" and (edge_channels or edge_state):
            raise ValueError('A cosine reads no edge features or state. Pass edge_update="learned".')
        if (edge_messages or directed) and not (edge_state and residual):
            option = "directed" if directed else "edge_messages"
            raise ValueError(f"{option} sends the edges' states to the nodes. Pass edge_state and residual too.")
        if one_parent and not directed:
            raise ValueError("one_parent compares the edges that arrive at a node. Pass directed=True too.")
        if feedback_channels and not edge_state:
            raise ValueError("feedback is added to the edges' states. Pass edge_state=True too.")
        self.channels, self.edge_channels, self.log_attention = channels, edge_channels, log_attention
        self.directed, self.one_parent, self.feedback_channels = directed, one_parent, feedback_channels
        self.node_updates = nn.ModuleList(
            DirectedNodeUpdate(channels) if directed else _NodeUpdate(channels, message, residual, edge_messages)
            for _ in range(rounds)
        )

        def edge_layer(first: bool) -> nn.Module:
            if directed:
                return DirectedScore(channels, edge_channels if first else channels, first)
            if edge_state:
                return _StatefulScore(channels, edge_channels if first else channels, first)
            if edge_update == "cosine" or (first and not edge_channels):
                return _CosineScore()
            return _LearnedScore(channels, edge_channels)

        self.edge_updates = nn.ModuleList(edge_layer(stage == 0) for stage in range(rounds + 1))
        self.feedback_layers = nn.ModuleList(
            nn.Linear(feedback_channels, channels) for _ in range(rounds if feedback_channels else 0)
        )
        self.node_head = nn.Linear(channels, node_scores) if node_scores else None

    @classmethod
    def published(cls, channels: int, **options: Any) -> "MPGNN":
        """Build the network of the paper, which has no ``edge_state``, ``log_attention`` or ``residual``.

        Parameters
        ----------
        channels : int
            Size of the node features.
        **options
            Any other arguments of `MPGNN`.

        Returns
        -------
        MPGNN
            The untrained network.

        Examples
        --------
        >>> MPGNN.published(8, rounds=2).log_attention
        False
        """
        paper: dict[str, Any] = {"edge_state": False, "log_attention": False, "residual": False}
        return cls(channels, **paper | options)

    def forward(
        self,
        graph: Graph,
        features: Tensor,
        edge_features: Tensor | None = None,
        *,
        feedback: Callable[[Tensor], Tensor] | None = None,
    ) -> Scores:
        """Run all rounds of message passing.

        Parameters
        ----------
        graph : DGLGraph, EdgeList or Grid
            A graph of N nodes and E edges.
        features : (N, channels) tensor
            The features of each node.
        edge_features : (E, edge_channels) tensor, optional
            The features of each edge, if the network was built for any.
        feedback : callable, optional
            At the start of each round it gets the edges' present logits (E,), and returns features that depend on
            them (E, feedback_channels), such as how well an edge agrees with the likely edges around it.

        Returns
        -------
        Scores
            Each edge's affinity at every round, and the nodes' last features.
        """
        if (feedback is None) != (self.feedback_channels == 0):
            raise ValueError(f"feedback_channels is {self.feedback_channels}. Pass it and feedback, or neither.")
        edges = features.new_empty(graph.num_edges(), 0) if edge_features is None else edge_features
        for name, found, wanted in (
            ("features", features.shape, (graph.num_nodes(), self.channels)),
            ("edge_features", edges.shape, (graph.num_edges(), self.edge_channels)),
        ):
            if found != wanted:
                raise ValueError(f"{name} has shape {tuple(found)}, but this graph and network need {wanted}.")
        passing = primitives(graph, features.device)
        logits: list[Tensor] = []
        for done, update_edges in enumerate(self.edge_updates):
            if done:
                if feedback is not None:
                    edges = self.feedback_layers[done - 1](feedback(logits[-1])).add_(edges)
                features = self._update_nodes(self.node_updates[done - 1], passing, features, edges, logits[-1])
            logit, edges = update_edges(passing, features, edges)
            logits.append(among_rivals(passing, logit) if self.one_parent else logit)
        return Scores(torch.stack(logits), features)

    def score_nodes(self, scores: Scores) -> Tensor:
        """Score each node from its last features.

        Parameters
        ----------
        scores : Scores
            What this network returned for a graph of N nodes.

        Returns
        -------
        (N, node_scores) tensor
            The logits of each node.
        """
        if self.node_head is None:
            raise ValueError("This network scores only edges. Build it with node_scores=1 or more.")
        return self.node_head(scores.features)

    def _update_nodes(
        self, layer: nn.Module, passing: Passing, features: Tensor, edges: Tensor, logit: Tensor
    ) -> Tensor:
        if self.directed:
            return layer(passing, features, edges, logit)
        scores, loop = (F.logsigmoid(logit), 0.0) if self.log_attention else (logit.sigmoid(), 1.0)
        weights, loops = passing.softmax(scores, loop=loop)
        return layer(passing, features, weights, loops, edges, logit)


def _mlp(inputs: int, channels: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, channels), nn.ReLU(inplace=True), nn.Linear(channels, channels))


def _symmetric(passing: Passing, features: Tensor, edges: Tensor) -> Tensor:
    u, v = passing.ends(features)
    return torch.cat([(u - v).abs(), u * v, edges.to(u.dtype)], dim=1)


class _NodeUpdate(nn.Module):
    def __init__(self, channels: int, message: str, residual: bool, edge_messages: bool) -> None:
        super().__init__()
        self.edge_messages = edge_messages
        self.message = _mlp(channels, channels) if message == "mlp" else nn.Linear(channels, channels)
        self.mix = _mlp((4 if edge_messages else 2) * channels, channels) if residual else None
        self.norm = nn.LayerNorm(channels) if residual else nn.Identity()

    def forward(
        self, passing: Passing, features: Tensor, weights: Tensor, loops: Tensor, edges: Tensor, logit: Tensor
    ) -> Tensor:
        sent = self.message(features)
        received = passing.weighted_sum(sent, weights) + loops[:, None].to(sent.dtype) * sent
        inputs = [features, received]
        if self.edge_messages:
            states = torch.cat([edges, edges * logit.sigmoid()[:, None]], dim=1)
            inputs.append(passing.edge_sum(states) / _USUAL_DEGREE)
        if self.mix is not None:
            received = received + self.mix(torch.cat(inputs, dim=1))
        return self.norm(received)


class _CosineScore(nn.Module):
    def forward(self, passing: Passing, features: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        u, v = passing.ends(F.normalize(features, dim=1))
        # In half precision 1 - eps would be 1, and the logit infinite.
        cosine = (u * v).sum(1, dtype=torch.promote_types(u.dtype, torch.float32))
        return torch.logit((1 + cosine) / 2, eps=1e-6), edges


class _LearnedScore(nn.Module):
    def __init__(self, channels: int, edge_channels: int) -> None:
        super().__init__()
        self.mlp = _mlp(2 * channels + edge_channels, channels)
        self.head = nn.Linear(channels, 1)

    def forward(self, passing: Passing, features: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        return self.head(self.mlp(_symmetric(passing, features, edges)).relu())[:, 0], edges


class _StatefulScore(_LearnedScore):
    def __init__(self, channels: int, edge_channels: int, first: bool) -> None:
        super().__init__(channels, edge_channels)
        self.first = first

    def forward(self, passing: Passing, features: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        change = self.mlp(_symmetric(passing, features, edges))
        state = change if self.first else edges + change
        return self.head(state)[:, 0], state
