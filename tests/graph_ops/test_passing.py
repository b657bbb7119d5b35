"""Each implementation against dense matrices, in values and gradients, which holds the three equal."""

import math

import pytest
import torch

from graph_ops import EdgeList, Grid, grid_graph, primitives
from graph_ops.passing import DGLKernels

GRIDS = [
    ((4, 5), None),
    ((2, 3, 4), None),
    ((4, 5), [(0, 1), (1, -1), (-2, 0), (0, 9)]),
    ((1, 1), None),
]


def dense(graph, forward, backward, fill):
    """Entry [receiver, sender]."""
    u, v = graph.edges()
    matrix = forward.new_full((graph.num_nodes(),) * 2, fill)
    return matrix.index_put((v, u), forward).index_put((u, v), backward)


def random(*shape):
    return torch.rand(*shape, dtype=torch.float64, requires_grad=True)


def assert_same_with_gradients(found, expected, inputs):
    torch.testing.assert_close(found, expected)
    probe = torch.randn_like(found)
    gradients = [torch.autograd.grad(out, inputs, probe, materialize_grads=True) for out in (found, expected)]
    torch.testing.assert_close(*gradients)


@pytest.fixture(params=GRIDS, ids=str)
def graph(request, make_grid):
    return make_grid(*request.param)


def test_ends(graph):
    x = random(graph.num_nodes(), 3)
    u, v = graph.edges()
    assert_same_with_gradients(torch.cat(primitives(graph).ends(x)), torch.cat([x[u], x[v]]), [x])


@pytest.mark.parametrize("size", [1, 1000])
def test_softmax(graph, size):
    scores = random(graph.num_edges())
    u, v = graph.edges()
    expected = dense(graph, size * scores, size * scores, -math.inf).fill_diagonal_(0.5).softmax(1)
    weights, loops = primitives(graph).softmax(size * scores, loop=0.5)
    assert_same_with_gradients(
        torch.cat([*weights, loops]),
        torch.cat([expected[v, u], expected[u, v], expected.diagonal()]),
        [scores],
    )


def test_weighted_sum(graph):
    x, weights = random(graph.num_nodes(), 3), random(2, graph.num_edges())
    found = primitives(graph).weighted_sum(x, weights)
    assert_same_with_gradients(found, dense(graph, *weights, 0) @ x, [x, weights])


def test_edge_sum(graph):
    values = random(graph.num_edges(), 3)
    expected = torch.stack([dense(graph, column, column, 0).sum(1) for column in values.T], dim=1)
    assert_same_with_gradients(primitives(graph).edge_sum(values), expected, [values])


def test_min_plus_keeps_unreached_nodes_infinite(graph):
    start, lengths = random(graph.num_nodes(), 3), random(graph.num_edges())
    unreached = torch.rand(start.shape) < 0.8
    distance = (3 * start).masked_fill(unreached, math.inf)
    found = primitives(graph).min_plus(distance, lengths)
    distance = (3 * start).masked_fill(unreached, math.inf)
    expected = (dense(graph, lengths, lengths, math.inf).fill_diagonal_(0)[..., None] + distance).min(1).values
    assert_same_with_gradients(found, expected.masked_fill(expected.isinf(), math.inf), [start, lengths])


def test_a_dgl_graph_runs_on_dgl_only_where_dgl_has_the_device():
    pytest.importorskip("dgl")
    graph = grid_graph((3, 3))
    assert isinstance(primitives(graph, "cpu"), DGLKernels)
    elsewhere = primitives(graph, "meta")
    assert isinstance(elsewhere, EdgeList)
    assert elsewhere.edges()[0].is_meta


@pytest.mark.parametrize(("shape", "offsets"), [((0, 3), None), ((3, 3), [(0, 0)]), ((3, 3), [(1,)])])
def test_impossible_grids_are_refused(shape, offsets):
    with pytest.raises(ValueError, match="Pass"):
        Grid(shape, offsets)
