import itertools

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from graph_ops import MPGNN, EdgeList, assign_links, explicit_graph, knn_graph, primitives


def pairs_of(graph):
    return list(zip(*(ids.tolist() for ids in graph.edges()), strict=True))


def test_the_neighbour_graph_agrees_with_all_distances():
    rng = np.random.default_rng(0)
    points, groups = rng.normal(size=(40, 3)), np.array([0] * 20 + [7] * 18 + [8] * 2)
    distances = np.where((groups[:, None] == groups) & ~np.eye(40, dtype=bool), cdist(points, points), np.inf)
    nearest = {(u, v) for v, row in enumerate(distances) for u in row.argsort()[:3].tolist() if row[u] < np.inf}
    assert sorted(pairs_of(knn_graph(points, 3, groups=groups, directed=True))) == sorted(nearest)
    assert pairs_of(knn_graph(torch.tensor(points), 3, groups=groups)) == sorted({tuple(sorted(x)) for x in nearest})


def test_equal_points_get_no_loops_and_bad_ones_are_refused():
    u, v = knn_graph(np.zeros((6, 2)), 2, directed=True).edges()
    assert (u != v).all() and v.bincount().tolist() == [2] * 6
    assert knn_graph(np.zeros((0, 2)), 2).num_nodes() == 0
    with pytest.raises(ValueError, match="NaN"):
        knn_graph([[0], [np.nan]], 1)


@pytest.mark.parametrize("seed", range(8))
def test_the_links_are_the_best_of_all_choices(seed):
    rng = np.random.default_rng(seed)
    u, v = np.array([(0, 3), (0, 4), (0, 5), (1, 3), (1, 4), (2, 4), (2, 5), (3, 6), (3, 7), (4, 7), (0, 6)]).T
    gains, costs = rng.normal(0.5, 1, len(u)), np.where(rng.random(8) < 0.2, np.inf, rng.random(8))

    def worth(chosen):
        children = np.bincount(u[chosen], minlength=8)
        allowed = children.max() <= 2 and np.bincount(v[chosen], minlength=8).max() <= 1
        return gains[chosen].sum() - costs[children == 2].sum() if allowed else -np.inf

    found = assign_links(EdgeList.from_pairs(np.stack([u, v]), 8), torch.tensor(gains), torch.tensor(costs))
    best = max(worth(np.array(chosen)) for chosen in itertools.product([False, True], repeat=len(u)))
    assert worth(found.numpy()) == pytest.approx(best, abs=1e-4)


def test_many_rivalries_are_solved_apart_and_nothing_divides_by_default():
    mothers = torch.arange(2500)
    graph = explicit_graph(mothers.repeat(2), torch.arange(2500, 7500), 7500)
    gains = 0.1 + torch.rand(2, 2500).round(decimals=2) + torch.tensor([[0], [0.005]])
    assert torch.equal(assign_links(graph, gains.flatten()).view(2, -1), gains == gains.amax(0))
    with pytest.raises(ValueError, match="division_costs"):
        assign_links(graph, gains.flatten(), -torch.ones(7500))


def test_directed_sums_agree_with_dense_matrices(make_grid):
    graph = make_grid((3, 4))
    sources, targets = (torch.eye(12)[ids] for ids in graph.edges())
    passing, values, x, y = primitives(graph), torch.randn(17, 2), torch.randn(12, 2), torch.randn(12, 2)
    torch.testing.assert_close(passing.incoming_sum(values), targets.T @ values)
    torch.testing.assert_close(passing.outgoing_sum(values), sources.T @ values)
    torch.testing.assert_close(passing.add_ends(x, y), sources @ x + targets @ y)


def test_rivals_share_a_softmax_with_having_no_parent():
    graph, x = EdgeList.from_pairs([[0, 1, 2, 0], [3, 3, 3, 4]], 5), torch.randn(5, 8)
    free, rivals = (MPGNN(8, rounds=0, directed=True, one_parent=one_parent) for one_parent in (False, True))
    rivals.load_state_dict(free.state_dict())
    logits = free(graph, x).logits[0]
    expected = torch.cat([torch.cat([logits[:3], torch.zeros(1)]).softmax(0)[:3], logits[3:].sigmoid()])
    torch.testing.assert_close(rivals(graph, x).affinities[0], expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("directed", [False, True])
def test_only_a_directed_network_tells_the_start_of_a_chain_from_its_end(directed):
    network = MPGNN(8, rounds=1, directed=directed, edge_messages=True, node_scores=1)
    first, middle, last = network.score_nodes(network(EdgeList.from_pairs([[0, 1], [1, 2]], 3), torch.ones(3, 8)))
    assert not torch.allclose(first, middle)
    assert torch.allclose(first, last, atol=1e-6) != directed


def test_feedback_gets_each_rounds_logits_and_changes_the_next():
    network, given = MPGNN(4, rounds=2, feedback_channels=1), []
    graph, x = EdgeList.from_pairs([[0, 1], [1, 2]], 3), torch.randn(3, 4)
    logits = network(graph, x, feedback=lambda now: given.append(now) or torch.ones(2, 1)).logits
    torch.testing.assert_close(torch.stack(given), logits[:2])
    assert not torch.allclose(logits[1], network(graph, x, feedback=lambda now: torch.zeros(2, 1)).logits[1])
    with pytest.raises(ValueError, match="feedback"):
        network(graph, x)
