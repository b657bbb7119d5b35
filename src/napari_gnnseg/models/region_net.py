"""The region stage: an MPGNN that scores the base and lifted edges of the graph of superpixels."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from graph_ops import MPGNN, EdgeList, Scores, explicit_graph, ray_lift
from napari_gnnseg.models.decoder import DESCRIPTOR
from napari_gnnseg.models.dropout import Dropout

APPEARANCE = 5
CONTACT = 4
OF_MOTION, IN_TIME, OF_PIECES = 4, 4, 4
"""In a movie, a node has this many more columns of appearance, and an edge these many more features in front."""
_ANGLES = torch.arange(4) * math.pi / 4
_DIRECTIONS = {2: torch.stack([_ANGLES.sin(), _ANGLES.cos()], dim=1), 3: torch.eye(3)}
# Superpixels with descriptors are small parts of a scene. The others are a good part of an object each.
_DOUBLINGS = {True: 4, False: 1}
_TYPICAL_CONTACT = 6


class Regions(NamedTuple):
    """N superpixels and their E contacts. Lengths and areas are in grid nodes."""

    pairs: Tensor
    """(2, E)"""
    sizes: Tensor
    centres: Tensor
    appearance: Tensor
    """(N, APPEARANCE): the means of the appearance maps and of the cut probability."""
    descriptors: Tensor
    """(N, a multiple of DESCRIPTOR): the means of the embedding and of the PCA features."""
    contact_lengths: Tensor
    contacts: Tensor
    """(E, CONTACT): the means of the cut probability (first), its logarithm (third) and two measures around it."""


class RegionFeatures(NamedTuple):
    """The input of a `RegionNet`: the base edges, followed by the lifted ones."""

    pairs: Tensor
    base_count: int
    nodes: Tensor
    edges: Tensor
    weights: Tensor
    """Each edge's weight in the loss and in the multicut."""


def region_features(regions: Regions) -> RegionFeatures:
    """Choose the lifted edges, and describe every node and edge."""
    count, base_count = len(regions.sizes), regions.pairs.shape[1]
    lengths = -(1 - regions.contacts[:, 0]).clamp(min=1e-3).log()
    base = EdgeList(regions.pairs[0], regions.pairs[1], count)
    ndim, described = regions.centres.shape[1], regions.descriptors.shape[1] > 0
    rays = ray_lift(base, lengths, regions.centres, directions=_DIRECTIONS[ndim], doublings=_DOUBLINGS[described])
    contact_lengths = regions.contact_lengths ** (1 / (ndim - 1))
    pairs = torch.cat([regions.pairs, torch.stack([rays.u, rays.v])], dim=1)
    ends = EdgeList(pairs[0], pairs[1], count).ends

    contact = torch.column_stack(
        [
            torch.ones(base_count),
            contact_lengths.log() / 2,
            regions.contacts[:, [0, 1, 3]].sqrt() * 2,
            regions.contacts[:, 2] / 3,
        ]
    )
    path = torch.column_stack(
        [
            torch.cat([torch.ones(base_count), rays.hops]),
            torch.cat([lengths, rays.length]),
            torch.cat([lengths, rays.longest]),
        ]
    )
    edges = torch.column_stack(
        [
            F.pad(contact, (0, 0, 0, len(rays.u))),
            (path + 1e-3).log() / 2,
            path[:, 1:].clamp(max=2),
            compare(regions, pairs),
        ]
    )
    nodes = torch.column_stack([regions.descriptors * 3, regions.appearance, _log_size(regions)])
    # Scores count pixels, so large superpixels matter more. Far pairs are many and less sure, so they fade.
    reach = torch.cat([(contact_lengths / _TYPICAL_CONTACT).sqrt(), rays.hops.float() ** -2])
    return RegionFeatures(pairs, base_count, nodes, edges, torch.mul(*ends(regions.sizes)).sqrt() * reach)


def compare(regions: Regions, pairs: Tensor) -> Tensor:
    """Return the last features of each edge: how alike its two nodes are, how far apart and how large."""
    ends = EdgeList(pairs[0], pairs[1], len(regions.sizes)).ends
    groups = regions.descriptors.unflatten(1, (regions.descriptors.shape[1] // DESCRIPTOR, DESCRIPTOR))
    cosines = torch.einsum("egc,egc->eg", *ends(F.normalize(groups, dim=2)))
    sizes, apart = ends(_log_size(regions)), torch.sub(*ends(regions.centres)).abs()
    if apart.shape[1] == 3:
        apart = torch.column_stack([apart[:, 0], apart[:, 1:].norm(dim=1)])
    unlike = torch.sub(*ends(regions.appearance)).abs().sqrt()
    return torch.column_stack(
        [
            cosines,
            (1.001 - cosines).log() / 2,
            unlike,
            apart.log1p() / 2 - 1,
            torch.minimum(*sizes),
            torch.maximum(*sizes),
        ]
    )


def _log_size(regions: Regions) -> Tensor:
    # In a volume, sizes count as those of a section.
    return (regions.sizes ** (2 / regions.centres.shape[1])).log()[:, None] / 2 - 2


class RegionNet(nn.Module):
    """An MPGNN over the region graph. For a ``movie`` it also says which nodes move."""

    def __init__(self, descriptors: int, channels: int, rounds: int, *, movie: bool = False) -> None:
        super().__init__()
        appearance = APPEARANCE + movie * OF_MOTION
        self.nodes = nn.Sequential(
            Dropout(0.2 if descriptors else 0.0),
            nn.Linear(descriptors * DESCRIPTOR + appearance + 1, channels),
            nn.LayerNorm(channels),
        )
        self.gnn = MPGNN(
            channels,
            rounds=rounds,
            message="linear",
            edge_channels=movie * (IN_TIME + OF_PIECES) + CONTACT + 2 * descriptors + appearance + 11,
            edge_state=True,
            log_attention=True,
            residual=True,
        )
        if movie:
            self.moving = nn.Linear(channels, 1)

    def forward(self, given: RegionFeatures) -> Tensor:
        """Return the affinity logits, as (rounds + 1, edges)."""
        return self._scores(given).logits

    def judge(self, given: RegionFeatures) -> tuple[Tensor, Tensor]:
        """For a movie, return the affinity logits, and what to add to each node's logit of being on a moving object.

        That is 0 except in models from release 0.1.
        """
        logits, features = self._scores(given)
        return logits, self.moving(features)[:, 0]

    def _scores(self, given: RegionFeatures) -> Scores:
        device = next(self.parameters()).device
        graph = explicit_graph(given.pairs[0], given.pairs[1], len(given.nodes))
        return self.gnn(graph, self.nodes(given.nodes.to(device)), given.edges.to(device))
