"""Multicuts, solved by elf."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from graph_ops.elf_solver import solve
from graph_ops.graphs import merge_edges
from graph_ops.passing import Graph, edges_of

Solver = Literal["gaec", "kernighan-lin"]
_ELF_NAMES = {"gaec": "greedy-additive", "kernighan-lin": "kernighan-lin"}


def cut_costs(probability: Tensor, *, prior: float = 0.5) -> Tensor:
    """Cost of cutting each edge, ``logit(1 - p) + logit(1 - prior)``. Positive attracts.

    Parameters
    ----------
    probability : tensor
        The probability ``p`` that each edge is cut: 1 minus its affinity.
    prior : float
        Between 0 and 1. A higher prior gives more segments.

    Returns
    -------
    tensor
        The costs, in the shape of ``probability``.
    """
    if not 0 < prior < 1:
        raise ValueError(f"prior is {prior}. Pass a number strictly between 0 and 1.")
    check_probability(probability)
    # Clipped, because the solvers refuse infinite costs. In half precision 1 - eps would be 1.
    probability = probability.to(torch.promote_types(probability.dtype, torch.float32))
    return torch.logit(1 - probability, eps=1e-3) + math.log((1 - prior) / prior)


def check_probability(probability: Tensor) -> None:
    if not ((probability >= 0) & (probability <= 1)).all():
        raise ValueError("probability has values that are NaN or outside 0 to 1. Apply a sigmoid to logits.")


def multicut(graph: Graph, costs: Tensor, *, solver: Solver = "gaec", tick: Callable[[], None] | None = None) -> Tensor:
    """Partition ``graph`` into connected segments so that the summed cost of the cut edges is small.

    Parameters
    ----------
    graph : Graph
        The costs of parallel and reversed edges add up, and self-loops are ignored.
    costs : (E,) tensor
        See `cut_costs`.
    solver : {"gaec", "kernighan-lin"}
        Greedy additive edge contraction, alone or followed by Kernighan-Lin, which lowers the cost a little
        and can take 30 times as long.
    tick : callable, optional
        Called ten times a second during a long solve, which stops if it raises. With it, a problem of over a
        million edges is solved in a process of its own.

    Returns
    -------
    (N,) int64 tensor
        Each node's segment, numbered from 0 without gaps.

    Examples
    --------
    >>> import torch, graph_ops
    >>> multicut(graph_ops.grid_graph((4,)), torch.tensor([2.0, -1.0, 3.0]))
    tensor([0, 0, 1, 1])
    """
    labels = solve(_elf_name(solver), graph.num_nodes(), *_simple_edges(graph, costs, "costs"), tick=tick)
    return torch.from_numpy(labels).to(costs.device)


def lifted_multicut(
    graph: Graph,
    costs: Tensor,
    lifted: Graph,
    lifted_costs: Tensor,
    *,
    solver: Solver = "gaec",
    tick: Callable[[], None] | None = None,
) -> Tensor:
    """Solve a multicut in which lifted edges add to the cost, but cannot connect a segment.

    The solvers are greedy: a lifted edge of any finite cost may still end up cut.

    Parameters
    ----------
    graph, costs
        The base graph and its costs, as for `multicut`.
    lifted : Graph
        The lifted edges, on the same nodes.
    lifted_costs : (L,) tensor
        The cost of cutting each lifted edge.
    solver, tick
        As for `multicut`.

    Returns
    -------
    (N,) int64 tensor
        Each node's segment, numbered from 0 without gaps.
    """
    if lifted.num_nodes() != graph.num_nodes():
        raise ValueError(f"lifted has {lifted.num_nodes()} nodes, but must share graph's {graph.num_nodes()}.")
    edges = *_simple_edges(graph, costs, "costs"), *_simple_edges(lifted, lifted_costs, "lifted_costs")
    return torch.from_numpy(solve(_elf_name(solver), graph.num_nodes(), *edges, tick=tick)).to(costs.device)


def _elf_name(solver: str) -> str:
    if solver not in _ELF_NAMES:
        raise ValueError(f'solver is {solver!r}. Pass "gaec" or "kernighan-lin".')
    return _ELF_NAMES[solver]


def _simple_edges(graph: Graph, costs: Tensor, name: str) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(costs, Tensor):
        raise TypeError(f"{name} is a {type(costs).__name__}. Pass a torch tensor.")
    if costs.shape != (graph.num_edges(),):
        raise ValueError(f"{name} has shape {tuple(costs.shape)}. Pass one per edge: ({graph.num_edges()},).")
    values = costs.detach().cpu().double().numpy()
    if not np.isfinite(values).all():
        raise ValueError(f"{name} has NaN or infinite values. Use large finite costs for hard constraints.")
    u, v = (ids.cpu().numpy() for ids in edges_of(graph))
    pairs, sums = merge_edges(u, v, values[:, None])
    return np.ascontiguousarray(pairs.T, np.uint64), sums[:, 0]
