import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

import graph_ops.lifting
from graph_ops import explicit_graph, geodesic_lift, grid_graph


def length_matrix(graph, probability):
    u, v = (ids.numpy() for ids in graph.edges())
    matrix = sparse.csr_array((-np.log1p(-probability.numpy()), (u, v)), shape=(graph.num_nodes(),) * 2)
    return matrix + matrix.T


def within_hops(matrix, hops):
    """Dijkstra on a copy of the nodes for each hop, so that no path can be longer."""
    count = matrix.shape[0]
    layered = sparse.kron(sparse.eye_array(hops + 1, k=1), matrix, format="csr")
    layered.eliminate_zeros()
    return dijkstra(layered, indices=range(count)).reshape(count, hops + 1, count).min(1)


def assert_matches(lifted, probability, distances):
    u, v = (ids.numpy() for ids in lifted.edges())
    np.testing.assert_allclose(probability, 1 - np.exp(-distances[u, v]))


@pytest.mark.parametrize("shape", [(9, 11), (4, 4, 5)])
def test_any_detour_matches_dijkstra(make_grid, shape):
    graph = make_grid(shape)
    probability = torch.rand(graph.num_edges(), dtype=torch.float64) ** 3
    found = geodesic_lift(graph, probability, radius=3, detour=None)
    assert_matches(*found, dijkstra(length_matrix(graph, probability)))


@pytest.mark.parametrize("detour", [0, 2])
def test_shared_channels_in_small_batches_match_dijkstra(make_grid, detour, monkeypatch):
    monkeypatch.setattr(graph_ops.lifting, "_MESSAGES_AT_ONCE", 10_000)
    graph = make_grid((18, 20))
    probability = torch.rand(graph.num_edges(), dtype=torch.float64) ** 3
    found = geodesic_lift(graph, probability, radius=3, detour=detour)
    assert_matches(*found, within_hops(length_matrix(graph, probability), 3 + detour))


def test_an_irregular_graph_with_isolated_nodes():
    pairs = torch.combinations(torch.arange(60))
    graph = explicit_graph(*pairs[torch.rand(len(pairs)) < 0.04].T.contiguous(), 65)
    probability = torch.rand(graph.num_edges(), dtype=torch.float64)
    assert_matches(*geodesic_lift(graph, probability, radius=2), within_hops(length_matrix(graph, probability), 2))


def test_gradients(make_grid):
    graph = make_grid((3, 4))
    probability = (0.1 + 0.5 * torch.rand(graph.num_edges(), dtype=torch.float64)).requires_grad_()
    assert torch.autograd.gradcheck(lambda p: geodesic_lift(graph, p, radius=3)[1], [probability])


def test_certain_edges():
    probability = torch.tensor([0.0, 0.0, 1.0], requires_grad=True)
    _, lifted = geodesic_lift(grid_graph((4,)), probability, radius=2)
    assert lifted.tolist() == [0, 1]
    assert torch.autograd.grad(lifted.sum(), probability)[0].tolist() == [1, 1, 0]
