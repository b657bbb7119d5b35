"""The network that decides which of a movie's tracks are objects, and which belong together."""

from functools import cache
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from graph_ops import MPGNN, explicit_graph
from napari_gnnseg.core.options import WEIGHTS
from napari_gnnseg.models.store import TENSORS, fill_weights, write_weights

NODE_FEATURES, EDGE_FEATURES = 27, 24
ROUNDS, _CHANNELS = 3, 16


class ObjectGraph(NamedTuple):
    """The input of a `Selector`. Its nodes are tracks."""

    pairs: Tensor
    nodes: Tensor
    edges: Tensor


class Selector(nn.Module):
    """An MPGNN over the tracks of a shot. Its features do not depend on which model for movies found the tracks."""

    def __init__(self, rounds: int = ROUNDS) -> None:
        super().__init__()
        self.nodes = nn.Sequential(nn.Linear(NODE_FEATURES, _CHANNELS), nn.ReLU(), nn.Linear(_CHANNELS, _CHANNELS))
        self.gnn = MPGNN(_CHANNELS, rounds=rounds, edge_channels=EDGE_FEATURES, edge_messages=True, node_scores=1)

    def forward(self, given: ObjectGraph) -> tuple[Tensor, Tensor]:
        """Return each track's logit of being on an object, and the affinity logits as (rounds + 1, edges)."""
        graph = explicit_graph(given.pairs[0], given.pairs[1], len(given.nodes))
        scores = self.gnn(graph, self.nodes(given.nodes), given.edges)
        return self.gnn.score_nodes(scores)[:, 0], scores.logits

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the weights into ``folder``."""
        write_weights(Path(folder), self.state_dict())


@cache
def load_selector() -> Selector:
    """Return the bundled selector, on the CPU."""
    with torch.device("meta"):
        selector = Selector()
    fill_weights(selector, load_file(WEIGHTS / "selector" / TENSORS))
    return selector.eval()
