import itertools

import numpy as np
import pytest
import torch

import graph_ops.graphs
from graph_ops import EdgeList, grid_graph, lifted_graph, multicut, ray_lift, region_graph


def pairs(graph):
    return sorted(map(tuple, torch.stack(graph.edges(), 1).tolist()))


def pairs_at(shape, least, most):
    points = list(np.ndindex(shape))
    return [
        (i, j)
        for (i, p), (j, q) in itertools.combinations(enumerate(points), 2)
        if least <= np.abs(np.subtract(p, q)).sum() <= most
    ]


@pytest.mark.parametrize("shape", [(4, 5), (3, 2, 4), (1, 6), (1, 1)])
def test_grid_joins_neighbours(shape, make_grid):
    assert pairs(make_grid(shape)) == pairs_at(shape, 1, 1)


@pytest.mark.parametrize("shape", [(6, 7), (3, 4, 4)])
@pytest.mark.parametrize("radius", [1, 2, 5, 20])
def test_lifted_graph_has_each_pair_within_the_radius_once(shape, radius):
    assert pairs(lifted_graph(grid_graph(shape), radius)) == pairs_at(shape, 2, radius)


def test_graphs_are_real_dgl_graphs():
    dgl = pytest.importorskip("dgl")
    grid = grid_graph((3, 3))
    for graph in (grid, lifted_graph(grid, 2), region_graph(np.eye(3, dtype=int))):
        assert isinstance(graph, dgl.DGLGraph)


def test_without_dgl_graphs_are_edge_lists(monkeypatch):
    monkeypatch.setattr(graph_ops.graphs, "load_dgl", lambda: None)
    graph = region_graph([[0, 1, 2]])
    assert isinstance(graph, EdgeList)
    assert multicut(graph, torch.tensor([1.0, -1.0])).tolist() == [0, 0, 1]


def test_region_graph_counts_pixels_and_contacts():
    pytest.importorskip("dgl")
    graph = region_graph(np.array([[0, 0, 1], [3, 3, 1]], np.uint64))
    assert pairs(graph) == [(0, 1), (0, 3), (1, 3)]
    assert graph.ndata["size"].tolist() == [2, 2, 0, 2]
    assert graph.edata["size"].tolist() == [1, 2, 1]


def test_region_graph_of_a_volume_matches_that_of_bioimage_cpp():
    import bioimage_cpp as bic

    labels = np.random.default_rng(0).integers(60, size=(4, 5, 6)).astype(np.uint32)
    expected = sorted(map(tuple, bic.graph.region_adjacency_graph(labels).uv_ids().tolist()))
    assert pairs(region_graph(labels)) == expected


@pytest.mark.parametrize("labels", [[[0.5, 1]], [[-1, 0]]])
def test_region_graph_refuses_what_are_not_ids(labels):
    with pytest.raises(ValueError, match="integers"):
        region_graph(labels)


def test_rays_sum_the_path_and_stop_at_the_border():
    lengths = torch.tensor([1.0, 5, 2, 3, 4])
    rays = ray_lift(grid_graph((6,)), lengths, torch.arange(6.0)[:, None], directions=torch.ones(1, 1), doublings=2)
    found = {(u, v): rest for u, v, *rest in zip(*(part.tolist() for part in rays), strict=True)}
    ends = [(0, 2), (1, 3), (2, 4), (3, 5), (0, 4), (1, 5), (2, 5)]
    assert found == {(u, v): [v - u, lengths[u:v].sum().item(), lengths[u:v].max().item()] for u, v in ends}


def test_rays_are_bounded_per_node_and_distinct():
    graph, positions = grid_graph((20, 20)), torch.tensor(list(np.ndindex(20, 20))).float()
    rays = ray_lift(graph, torch.ones(graph.num_edges()), positions, directions=torch.eye(2), doublings=3)
    lifted = pairs(EdgeList(rays.u, rays.v, 400))
    assert rays.u.bincount().max() == 6
    assert len(set(lifted) - set(pairs(graph))) == len(lifted)
