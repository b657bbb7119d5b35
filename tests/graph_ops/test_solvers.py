import itertools

import numpy as np
import pytest
import torch
from elf.segmentation.multicut import compute_edge_costs
from skimage.measure import label

from graph_ops import (
    cut_costs,
    explicit_graph,
    geodesic_lift,
    grid_graph,
    lifted_graph,
    lifted_multicut,
    multicut,
)

SOLVERS = ["gaec", "kernighan-lin"]


def energy(graph, costs, labels):
    u, v = graph.edges()
    return (labels[..., u] != labels[..., v]).float() @ costs


def test_costs_match_those_of_elf():
    probability = torch.linspace(0.1, 0.9, 9)
    expected = compute_edge_costs(probability.numpy(), beta=0.3)
    np.testing.assert_allclose(cut_costs(probability, prior=0.3), expected, atol=0.01)
    assert cut_costs(torch.tensor([0.0, 1.0])).isfinite().all()


def test_solvers_come_close_to_brute_force():
    graph, every = grid_graph((2, 3)), torch.tensor(list(itertools.product(range(4), repeat=6)))
    gaps = {solver: [] for solver in SOLVERS}
    for costs in torch.randn(50, 7):
        for solver in SOLVERS:
            found = energy(graph, costs, multicut(graph, costs, solver=solver))
            gaps[solver].append((found - energy(graph, costs, every).min()).item())
    assert np.mean(gaps["kernighan-lin"]) <= np.mean(gaps["gaec"]) < 0.05


@pytest.mark.parametrize("solver", SOLVERS)
def test_segments_are_connected_and_numbered_without_gaps(solver):
    graph = grid_graph((12, 12))
    lifted = lifted_graph(graph, 2)
    for costs in torch.randn(100, graph.num_edges()) + 0.2:
        far = torch.randn(lifted.num_edges())
        for labels in (
            multicut(graph, costs, solver=solver),
            lifted_multicut(graph, costs, lifted, far, solver=solver),
        ):
            assert (
                label(labels.view(12, 12).numpy() + 1, connectivity=1).max() == len(labels.unique()) == labels.max() + 1
            )


@pytest.mark.parametrize("solver", SOLVERS)
def test_lifted_edges_split_what_weak_boundaries_do_not(solver):
    graph = grid_graph((6, 12))
    u, v = graph.edges()
    blurred = (v == u + 1) & (u % 12 >= 4) & (u % 12 <= 6)
    probability = torch.where(blurred, 0.45, 0.02)
    costs = cut_costs(probability)
    assert multicut(graph, costs, solver=solver).max() == 0
    lifted, far = geodesic_lift(graph, probability, radius=5)
    labels = lifted_multicut(graph, costs, lifted, cut_costs(far), solver=solver)
    assert labels[0] != labels[11]


def test_a_lifted_edge_cannot_connect():
    graph, lifted = (explicit_graph(torch.tensor([0]), torch.tensor([end]), 3) for end in (1, 2))
    assert lifted_multicut(graph, torch.ones(1), lifted, torch.tensor([100.0])).tolist() == [0, 0, 1]


def test_reversed_edges_add_up_and_loops_are_ignored():
    graph = explicit_graph(torch.tensor([0, 1, 1, 2, 2]), torch.tensor([1, 0, 2, 1, 2]), 3)
    assert multicut(graph, torch.tensor([-1.0, 2, 1, -2, -9], requires_grad=True)).tolist() == [0, 0, 1]


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_graph_without_edges(solver):
    graph, none = grid_graph((1, 1)), torch.zeros(0)
    assert multicut(graph, none, solver=solver).tolist() == [0]
    assert lifted_multicut(graph, none, graph, none, solver=solver).tolist() == [0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda graph: multicut(graph, torch.zeros(3)), "one per edge"),
        (lambda graph: multicut(graph, torch.tensor([torch.nan])), "NaN"),
        (lambda graph: multicut(graph, torch.ones(1), solver="ilp"), "solver"),
        (lambda graph: cut_costs(torch.tensor([1.5])), "probability"),
        (lambda graph: cut_costs(torch.ones(1), prior=1), "prior"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(grid_graph((2,)))
