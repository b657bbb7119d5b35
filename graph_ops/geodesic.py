"""Probabilistic geodesic lifting, by message passing."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from graph_ops.graphs import adjacency, lifted_graph
from graph_ops.passing import Graph, primitives
from graph_ops.solvers import check_probability
from graph_ops.walks import colouring

_MESSAGES_AT_ONCE = 1 << 23


def geodesic_lift(
    graph: Graph, probability: Tensor, *, radius: int, detour: int | None = 0, tick: Callable[[], None] | None = None
) -> tuple[Graph, Tensor]:
    """The `lifted_graph`, and its edges' cut probabilities ``1 - exp(-D)``.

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
