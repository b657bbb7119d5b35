"""Long lifted edges, a bounded number per node, for graphs whose nodes have positions."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from graph_ops.graphs import pair_keys
from graph_ops.passing import Graph, edges_of

# A ray ends where no edge is within about 75 degrees of its direction.
_LEAST_COSINE = 0.25


class Rays(NamedTuple):
    """Lifted edges, each with the path that found it. All are of shape (L,)."""

    u: Tensor
    v: Tensor
    hops: Tensor
    length: Tensor
    """The sum of the path's edge lengths, which bounds the geodesic distance from above."""
    longest: Tensor
    """The length of the path's longest edge."""


def ray_lift(graph: Graph, lengths: Tensor, positions: Tensor, *, directions: Tensor, doublings: int) -> Rays:
    """Join each node to those 2, 4, ... ``2 ** doublings`` hops away along each of a few directions.

    A ray leaves a node by the edge that points most nearly its way. The rule is deterministic and local, and
    gives at most ``len(directions) * doublings`` edges per node, where all pairs within that radius would
    grow with its square or cube. No pair is given twice, and none is an edge of ``graph``.

    Parameters
    ----------
    graph : Graph
    lengths : (E,) tensor
    positions : (N, D) tensor
    directions : (R, D) tensor
        Unit vectors. Opposite directions find much the same pairs, so half a circle is enough.
    doublings : int
    """
    count, rays = graph.num_nodes(), len(directions)
    u, v = (ids.cpu().long() for ids in edges_of(graph))
    source, target = torch.cat([u, v]), torch.cat([v, u])
    positions = positions.cpu()
    cosine = directions.to(positions) @ torch.nn.functional.normalize(positions[target] - positions[source]).T

    # Edge 2E + n stands for "stay at node n".
    nodes, owner = torch.arange(count).expand(rays, -1), source.expand(rays, -1)
    best = cosine.new_full((rays, count), _LEAST_COSINE).scatter_reduce(1, owner, cosine, "amax")
    offers = torch.where(cosine == best.gather(1, owner), torch.arange(len(source)), len(source) + count)
    edge = (nodes + len(source)).scatter_reduce(1, owner, offers, "amin")
    end = torch.cat([target, torch.arange(count)])[edge]
    length = longest = torch.cat([lengths.cpu().repeat(2), torch.zeros(count)])[edge]
    hops = (end != nodes).long()

    found = [(nodes, end, hops, length, longest)]
    for _ in range(doublings):
        hops, length = hops + hops.gather(1, end), length + length.gather(1, end)
        longest, end = torch.maximum(longest, longest.gather(1, end)), end.gather(1, end)
        found.append((nodes, end, hops, length, longest))
    paths = Rays(*(torch.cat(parts).flatten() for parts in zip(*found, strict=True)))

    # The graph's own edges go first, so that np.unique prefers them, and then the paths with fewest hops.
    keys = pair_keys(torch.cat([u, paths.u]).numpy(), torch.cat([v, paths.v]).numpy())
    first = torch.from_numpy(np.unique(keys, return_index=True)[1]) - len(u)
    first = first[first >= 0]
    first = first[paths.u[first] != paths.v[first]]
    return Rays(*(part[first] for part in paths))
