"""The networks that score links between the objects of a movie."""

from functools import cache
from os import PathLike
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn

from graph_ops import MPGNN
from napari_gnnseg.core.options import WEIGHTS
from napari_gnnseg.models.store import TENSORS, fill_weights, write_weights

NODE_FEATURES, EDGE_FEATURES, FEEDBACK_FEATURES = 20, 25, 49


class LinkNet(nn.Module):
    """An MPGNN on directed links, in which each object has at most one parent."""

    def __init__(self, channels: int, rounds: int, node_scores: int = 0) -> None:
        super().__init__()
        self.nodes = nn.Linear(NODE_FEATURES, channels)
        self.gnn = MPGNN(
            channels,
            rounds=rounds,
            edge_channels=EDGE_FEATURES,
            edge_state=True,
            residual=True,
            directed=True,
            one_parent=True,
            node_scores=node_scores,
            feedback_channels=FEEDBACK_FEATURES,
        )


class Linker(nn.Module):
    """A narrow network that sifts many candidate links, and a wider one that scores those that remain.

    The second also says whether each object divides. ``rounds=False`` builds both without message passing.
    """

    def __init__(self, *, rounds: bool = True) -> None:
        super().__init__()
        self.sifting = LinkNet(16, 2 * rounds)
        self.scoring = LinkNet(48, 4 * rounds, node_scores=1)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the weights into ``folder``."""
        write_weights(Path(folder), self.state_dict())


@cache
def load_linker(folder: Path = WEIGHTS / "linker") -> Linker:
    """Return the bundled linker, or the one in ``folder``, on the CPU."""
    state = load_file(folder / TENSORS)
    with torch.device("meta"):
        linker = Linker(rounds=any("node_updates" in name for name in state))
    fill_weights(linker, state)
    return linker.eval()
