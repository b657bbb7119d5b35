import pytest
import torch

from graph_ops import MPGNN, EdgeList, Grid, affinity_loss, cut_costs, explicit_graph, grid_graph, knn_graph, multicut

CONFIGURATIONS = [
    {},
    {"message": "linear", "edge_update": "cosine"},
    {"edge_channels": 2},
    {"edge_channels": 2, "edge_state": True, "log_attention": True, "residual": True},
    {"edge_channels": 2, "edge_state": True, "residual": True, "edge_messages": True},
    {"rounds": 0, "edge_state": True},
]
DIRECTED = {"edge_channels": 2, "edge_state": True, "residual": True, "directed": True, "one_parent": True}


def inputs(network, graph):
    return torch.randn(graph.num_nodes(), 6).double(), torch.randn(graph.num_edges(), network.edge_channels).double()


@pytest.mark.parametrize("options", [*CONFIGURATIONS, DIRECTED], ids=str)
def test_implementations_agree_in_values_and_gradients(make_grid, options):
    network, reference = MPGNN.published(6, **options).double(), Grid((2, 3, 4))
    features = inputs(network, reference)
    outcomes = []
    for graph in (reference, make_grid((2, 3, 4))):
        logits = network(graph, *features).logits
        outcomes.append((logits, torch.autograd.grad(logits.sin().sum(), list(network.parameters()))))
    torch.testing.assert_close(*outcomes)


@pytest.mark.parametrize("options", CONFIGURATIONS, ids=str)
def test_an_edge_scores_the_same_from_either_end(options):
    network, graph = MPGNN.published(6, **options).double(), grid_graph((3, 4))
    features = inputs(network, graph)
    reverse = explicit_graph(*graph.edges()[::-1], 12)
    torch.testing.assert_close(network(graph, *features), network(reverse, *features))


def test_a_round_is_the_published_formula():
    network = MPGNN.published(2, rounds=1, message="linear", edge_update="cosine")
    x = torch.tensor([[1.0, 0.0], [0.0, 2.0]])
    scores = network(grid_graph((2,)), x)
    own, other = torch.tensor([1.0, 0.5]).softmax(0)
    sent = network.node_updates[0].message(x)
    expected = own * sent + other * sent.flip(0)
    torch.testing.assert_close(scores.features, expected)
    torch.testing.assert_close(scores.affinities[0], torch.tensor([0.5]))
    torch.testing.assert_close(scores.affinities[1, 0], (1 + torch.cosine_similarity(*expected, dim=0)) / 2)


def test_each_round_reaches_one_hop_further():
    x = torch.randn(10, 8, dtype=torch.float64, requires_grad=True)
    network = MPGNN.published(8, rounds=3, message="linear", edge_update="cosine").double()
    logits = network(grid_graph((10,)), x).logits
    for rounds, stage in enumerate(logits):
        (gradient,) = torch.autograd.grad(stage[0], x, retain_graph=True)
        assert gradient.any(1).sum() == 2 + rounds


@pytest.mark.parametrize("edge_messages", [False, True])
def test_only_with_edge_messages_does_a_node_learn_of_its_edges(edge_messages):
    network = MPGNN(8, rounds=1, edge_channels=1, edge_state=True, residual=True, edge_messages=edge_messages)
    features = network(grid_graph((3,)), torch.ones(3, 8), torch.ones(2, 1)).features
    # The nodes are all alike, but the middle one has two edges.
    assert torch.allclose(features[0], features[1], atol=1e-5) != edge_messages


def test_rounds_learn_to_see_through_noise():
    graph, truth = grid_graph((16, 16)), (torch.arange(256) % 16 < 8).long()
    target = torch.eq(*(truth[ids] for ids in graph.edges()))
    network = MPGNN(8, rounds=3)
    optimiser = torch.optim.Adam(network.parameters(), 1e-2)

    def affinities():
        return network(graph, 0.7 * truth[:, None] - 0.35 + 0.5 * torch.randn(256, 8)).affinities

    for _ in range(200):
        optimiser.zero_grad()
        affinity_loss(affinities(), target, beta=3).backward()
        optimiser.step()
    first, *_, last = affinities()
    assert affinity_loss(last, target) < 0.5 * affinity_loss(first, target)
    labels = multicut(graph, cut_costs(1 - last))
    assert labels[truth == 0].mode().values != labels[truth == 1].mode().values


def test_the_defaults_find_noisy_clusters_better_than_the_published_network():
    truth = torch.arange(5).repeat_interleave(30)
    same = truth[:, None] == truth

    def problem():
        points = torch.randn(150, 2) + 2 * truth[:, None]
        u, v = knn_graph(points, 8).edges()
        features = 0.7 * (torch.randn(5, 16)[truth] + torch.randn(150, 16))
        return EdgeList(u, v, 150), features, (points[u] - points[v]).norm(dim=1, keepdim=True)

    def pair_f1(network):
        optimiser = torch.optim.Adam(network.parameters(), 1e-2)
        for _ in range(50):
            graph, *features = problem()
            optimiser.zero_grad()
            affinity_loss(network(graph, *features).affinities, same[graph.edges()]).backward()
            optimiser.step()
        found = [multicut(x[0], cut_costs(1 - network(*x).affinities[-1])) for x in (problem() for _ in range(8))]
        joined = torch.stack([labels[:, None] == labels for labels in found])
        return 2 * (joined & same).sum() / (joined.sum() + 8 * same.sum())

    default, published = (pair_f1(build(16, rounds=2, edge_channels=1)) for build in (MPGNN, MPGNN.published))
    assert default > max(0.75, published + 0.15)


def test_loss_balances_the_classes_and_sums_the_stages():
    target = torch.tensor([0, 1, 1, 1])
    stages = torch.tensor([[0.5, 1.0, 1.0, 0.4], [0.1, 1.0, 1.0, 1.0]])
    assert affinity_loss(stages, target, beta=5).item() == pytest.approx(0.5**2 + 5 * 0.6**2 / 3 + 0.1**2)


@pytest.mark.parametrize("edge_update", ["cosine", "learned"])
def test_half_precision_stays_finite(make_grid, edge_update):
    network = MPGNN(4, edge_update=edge_update)
    with torch.autocast("cpu"):
        scores = network(make_grid((4, 5)), torch.ones(20, 4))
    affinity_loss(scores.affinities, torch.arange(31) % 2).backward()
    assert scores.logits.isfinite().all()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    assert cut_costs(torch.zeros(1).bfloat16()).isfinite()


def test_loss_without_cut_edges_is_finite():
    assert affinity_loss(torch.full((3,), 0.5), torch.ones(3)).item() == pytest.approx(0.25)


def test_wrong_shapes_are_named():
    with pytest.raises(ValueError, match=r"features has shape \(5, 4\).*\(4, 4\)"):
        MPGNN(4)(grid_graph((2, 2)), torch.zeros(5, 4))
    with pytest.raises(ValueError, match="edge_features"):
        MPGNN(4, edge_channels=2)(grid_graph((2, 2)), torch.zeros(4, 4))
