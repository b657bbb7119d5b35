"""The MPGNN's layers for directed edges, which tell an edge's source from its target."""

import torch
from torch import Tensor, nn

from graph_ops.passing import Passing

# Bounding the logits keeps their exponentials, and the differences of those, within single precision.
_LARGEST_LOGIT = 14.0


class DirectedNodeUpdate(nn.Module):
    """``h = LayerNorm(h + MLP(h, sum of incoming a e, sum of outgoing a e))``, for states e and affinities a."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mix = nn.Sequential(
            nn.Linear(3 * channels, channels), nn.ReLU(inplace=True), nn.Linear(channels, channels)
        )
        self.norm = nn.LayerNorm(channels)

    def forward(self, passing: Passing, features: Tensor, edges: Tensor, logit: Tensor) -> Tensor:
        sent = edges * logit.sigmoid()[:, None].to(edges.dtype)
        received = torch.cat([features, passing.incoming_sum(sent), passing.outgoing_sum(sent)], dim=1)
        return self.norm(features + self.mix(received))


class DirectedScore(nn.Module):
    """``e += MLP(h_u, h_v, e)``, and a linear head that scores ``e``."""

    def __init__(self, channels: int, edge_channels: int, first: bool) -> None:
        super().__init__()
        self.first = first
        # The MLP's first layer is in three parts, so that two of them run on the nodes, which are fewer.
        self.source, self.target = (nn.Linear(channels, channels, bias=False) for _ in range(2))
        self.edge = nn.Linear(edge_channels, channels) if edge_channels else None
        self.change, self.head = nn.Linear(channels, channels), nn.Linear(channels, 1)

    def forward(self, passing: Passing, features: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        hidden = passing.add_ends(self.source(features), self.target(features))
        if self.edge is not None:
            hidden = self.edge(edges).add_(hidden)
        state = self.change(hidden.relu_())
        if not self.first:
            state += edges
        return self.head(state)[:, 0], state


def among_rivals(passing: Passing, logit: Tensor) -> Tensor:
    """Return the logits of a softmax over each node's incoming edges and "none of them", whose score is 0."""
    logit = logit.to(torch.promote_types(logit.dtype, torch.float32))
    bounded = _LARGEST_LOGIT * (logit / _LARGEST_LOGIT).tanh()
    odds = bounded.exp()[:, None]
    rivals = passing.ends(passing.incoming_sum(odds))[1] - odds
    return bounded - rivals[:, 0].clamp(min=0).log1p()
