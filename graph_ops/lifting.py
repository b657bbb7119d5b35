"""Lifted edges, which join nodes that are not neighbours: by geodesic distance, or along rays."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from graph_ops.graphs import adjacency, lifted_graph, pair_keys
from graph_ops.passing import Graph, edges_of, primitives
from graph_ops.solvers import check_probability
from graph_ops.walks import colouring

_MESSAGES_AT_ONCE = 1 << 23
# A ray ends where no edge is within about 75 degrees of its direction.
_LEAST_COSINE = 0.25


def geodesic_lift(
    graph: Graph, probability: Tensor, *, radius: int, detour: int | None = 0, tick: Callable[[], None] | None = None
) -> tuple[Graph, Tensor]:
    """Build the `lifted_graph`, and give its edges the cut probabilities ``1 - exp(-D)``.

    ``D`` is the shortest path between a lifted edge's ends, where a base edge has length ``-ln(1 - p)``. So the
    ends are as likely to be together as the likeliest path between them is to be uncut. Lengths add up: an
    even ``p`` of 0.07 repels at 10 hops, so calibrate first. The result is differentiable.

    Bellman-Ford runs from all nodes at once. Nodes too far apart to meet share a channel, and a few channels
    are in memory at a time, so time is linear in the nodes and working memory is bounded.

    Parameters
    ----------
    graph : Graph
    probability : (E,) tensor
        The probability ``p`` that each edge is cut.
    radius : int
    detour : int or None
        Paths have at most ``radius + detour`` edges. None allows any path, as Dijkstra's algorithm does. Then
        no channel can be shared, and time grows at least with the square of the nodes.
    tick : callable, optional
        Called between steps. The work stops if it raises.

    Returns
    -------
    lifted : Graph
        The pairs of nodes that are 2 to ``radius`` hops apart.
    probability : (L,) tensor
        The probability that each lifted edge is cut.

    References
    ----------
    Keuper et al., "Efficient decomposition of image and mesh graphs by lifted multicuts", ICCV 2015.

    Examples
    --------
    >>> import torch, graph_ops
    >>> geodesic_lift(graph_ops.grid_graph((3,)), torch.tensor([0.5, 0.5]), radius=2)[1]
    tensor([0.7500])
    """
    check_probability(probability)
    if probability.shape != (graph.num_edges(),):
        raise ValueError(f"probability has shape {tuple(probability.shape)}. Pass ({graph.num_edges()},).")
    if detour is not None and detour < 0:
        raise ValueError(f"detour is {detour}. Pass 0 or more, or None for no limit.")
    lifted, count, device = lifted_graph(graph, radius), graph.num_nodes(), probability.device
    if detour is None:
        hops, channel = count, torch.arange(count, device=device)
    else:
        hops, matrix = radius + detour, adjacency(graph)
        channel = torch.from_numpy(colouring(matrix.indptr, matrix.indices, radius + hops)).to(device)

    passing, certain = primitives(graph, device), probability == 1
    # Set apart, because the logarithm's gradient there would turn the others into NaN.
    lengths = (-torch.log1p(-probability.masked_fill(certain, 0))).masked_fill(certain, math.inf)
    u, v = (ids.to(device) for ids in lifted.edges())
    source_channel = channel[u]
    geodesic = lengths.new_empty(len(u))
    channels = int(source_channel.max()) + 1 if len(u) else 0
    width = max(_MESSAGES_AT_ONCE // (2 * graph.num_edges() + count + 1), 1)
    for start in range(0, channels, width):
        batch = torch.arange(start, min(start + width, channels), device=device)
        distance = lengths.new_full((count, len(batch)), math.inf).masked_fill_(channel[:, None] == batch, 0)
        for _ in range(hops):
            if tick is not None:
                tick()
            previous, distance = distance, passing.min_plus(distance, lengths)
            if torch.equal(previous, distance):
                break
        (edges,) = torch.where((source_channel >= start) & (source_channel < start + width))
        geodesic[edges] = distance[v[edges], source_channel[edges] - start]
    return lifted, -torch.expm1(-geodesic)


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

    Returns
    -------
    Rays
        The ends of each lifted edge, and the hops, length and longest edge of the path that found it.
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
