"""The message-passing network that scores edges."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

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
    becomes the weighted sum ``m`` of the messages. Then each edge is scored anew, symmetrically, from its
    ends. The defaults are the published network.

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
    edge_state : bool
        Each edge keeps a state, ``e += MLP(|h_u - h_v|, h_u * h_v, e)``, and a linear head scores it.
    log_attention : bool
        Take the softmax over log affinities, so that a sure boundary passes nothing. Over the affinities
        themselves it still passes 1/e of what the self-loop does.
    residual : bool
        A node becomes ``LayerNorm(m + MLP(h, m))`` in place of ``m``.
    edge_messages : bool
        Edges send messages too: that MLP also gets the sum of the states of a node's edges, both as they are
        and weighted by their affinities. A node can then tell how much it is joined to. It needs ``edge_state``
        and ``residual``.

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
        edge_state: bool = False,
        log_attention: bool = False,
        residual: bool = False,
        edge_messages: bool = False,
    ) -> None:
        super().__init__()
        if rounds < 0:
            raise ValueError(f"rounds is {rounds}. Pass 0 or more.")
        if message not in ("linear", "mlp"):
            raise ValueError(f'message is {message!r}. Pass "linear" or "mlp".')
        if edge_update not in ("learned", "cosine"):
            raise ValueError(f'edge_update is {edge_update!r}. Pass "learned" or "cosine".')
        if edge_update == "cosine" and (edge_channels or edge_state):
            raise ValueError('A cosine reads no edge features or state. Pass edge_update="learned".')
        if edge_messages and not (edge_state and residual):
            raise ValueError("edge_messages sends the edges' states to the nodes. Pass edge_state and residual too.")
        self.channels, self.edge_channels, self.log_attention = channels, edge_channels, log_attention
        self.node_updates = nn.ModuleList(
            _NodeUpdate(channels, message, residual, edge_messages) for _ in range(rounds)
        )

        def edge_layer(first: bool) -> nn.Module:
            if edge_state:
                return _StatefulScore(channels, edge_channels if first else channels, first)
            if edge_update == "cosine" or (first and not edge_channels):
                return _CosineScore()
            return _LearnedScore(channels, edge_channels)

        self.edge_updates = nn.ModuleList(edge_layer(stage == 0) for stage in range(rounds + 1))

    def forward(self, graph: Graph, features: Tensor, edge_features: Tensor | None = None) -> Scores:
        """Run all rounds of message passing.

        Parameters
        ----------
        graph : DGLGraph, EdgeList or Grid
            A graph of N nodes and E edges.
        features : (N, channels) tensor
            The features of each node.
        edge_features : (E, edge_channels) tensor, optional
            The features of each edge, if the network was built for any.

        Returns
        -------
        Scores
            Each edge's affinity at every round, and the nodes' last features.
        """
        edges = features.new_empty(graph.num_edges(), 0) if edge_features is None else edge_features
        for name, found, wanted in (
            ("features", features.shape, (graph.num_nodes(), self.channels)),
            ("edge_features", edges.shape, (graph.num_edges(), self.edge_channels)),
        ):
            if found != wanted:
                raise ValueError(f"{name} has shape {tuple(found)}, but this graph and network need {wanted}.")
        passing = primitives(graph, features.device)
        first, *later = self.edge_updates
        logit, edges = first(passing, features, edges)
        logits = [logit]
        for update_nodes, update_edges in zip(self.node_updates, later, strict=True):
            scores, loop = (F.logsigmoid(logit), 0.0) if self.log_attention else (logit.sigmoid(), 1.0)
            weights, loops = passing.softmax(scores, loop=loop)
            features = update_nodes(passing, features, weights, loops, edges, logit)
            logit, edges = update_edges(passing, features, edges)
            logits.append(logit)
        return Scores(torch.stack(logits), features)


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
