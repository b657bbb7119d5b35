import itertools

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.sparse.linalg import eigsh

from graph_ops import (
    Flow,
    StreamFrame,
    fuse_masks,
    grid_graph,
    primitives,
    spectral_filter,
    spectral_stream,
    spectral_vote,
)
from graph_ops.warping import warps_around


def moving_blob(speed=1, width=16):
    t, y, x = torch.meshgrid(torch.arange(6), torch.arange(12), torch.arange(width), indexing="ij")
    return ((y - 6) ** 2 + (x - 5 - speed * t) ** 2 < 14).double()


def noisy(clip):
    return (0.25 + 0.5 * clip + 0.3 * torch.randn_like(clip)).clamp(0.01, 1)


def explicit(unary, pairwise, p, alpha, kernel):
    """The graph, its edges' weights and its self-loops' weights, straight from the definition."""
    window = itertools.product(*(range(-(size // 2), size // 2 + 1) for size in kernel))
    graph = grid_graph(unary.shape, offsets=[offset for offset in window if offset > (0,) * unary.ndim])
    u, v = graph.edges()
    s, f = unary.flatten() ** p, pairwise.movedim(1, -1).flatten(0, -2)
    at = torch.tensor(list(np.ndindex(unary.shape))).double()
    gaussian = (-0.5 * ((at[u] - at[v]) / ((torch.tensor(kernel) - 1) / 4)).square().sum(1)).exp()
    similarity = len(alpha) - (f[u] - f[v]).square() @ torch.tensor(alpha).double()
    return graph, s[u] * s[v] * similarity * gaussian, len(alpha) * s * s


@pytest.mark.parametrize(
    ("shape", "alpha", "kernel"),
    [((6, 12, 16), [1.0], (5, 5, 5)), ((6, 12, 16), [0.25, 1.5], (3, 5, 7)), ((6, 2, 6, 16), [0.5], (3, 7, 3, 5))],
)
def test_iterations_match_message_passing_on_the_explicit_graph(shape, alpha, kernel):
    unary = noisy(moving_blob()).view(shape)
    pairwise = torch.stack([noisy(moving_blob()).view(shape) for _ in alpha], dim=1)
    graph, weights, loops = explicit(unary, pairwise, 0.3, alpha, kernel)
    x = unary.view(-1, 1)
    for _ in range(4):
        x = primitives(graph).weighted_sum(x, weights.expand(2, -1)) + loops[:, None] * x
    found = spectral_filter(unary, pairwise, p=0.3, alpha=alpha, kernel=kernel, iterations=4)
    torch.testing.assert_close(found, (x / x.norm()).view(shape))


def test_it_converges_to_the_leading_eigenvector():
    unary = noisy(moving_blob())
    graph, weights, loops = explicit(unary, unary[:, None], 0.2, [0.5], (5, 5, 5))
    upper = sparse.coo_array((weights, [ids.numpy() for ids in graph.edges()]), shape=(len(loops),) * 2)
    vector = eigsh(upper + upper.T + sparse.diags_array(loops.numpy()), 1, which="LA")[1]
    np.testing.assert_allclose(spectral_filter(unary, iterations=300).flatten(), np.abs(vector[:, 0]), atol=1e-6)


def errors(scores, truth):
    """The number of wrong pixels at the threshold that gives the true area."""
    return ((scores > scores.quantile(1 - truth.mean())) != truth).sum()


def test_noise_is_removed():
    unary = noisy(truth := moving_blob())
    assert errors(spectral_filter(unary, iterations=2), truth) < 0.5 * errors(unary, truth)


def even_flow(speed, shape):
    forward = torch.zeros(shape[0] - 1, 2, *shape[1:], dtype=torch.float64)
    forward[:, 1] = speed
    return Flow(forward, -forward)


def test_flow_makes_a_fast_object_the_same_as_a_still_one():
    still = 0.9 * moving_blob(0, 48) * torch.rand(6, 12, 48)
    fast = torch.stack([frame.roll(6 * t, 1) for t, frame in enumerate(still)])
    expected = torch.stack([frame.roll(6 * t, 1) for t, frame in enumerate(spectral_filter(still))])
    torch.testing.assert_close(spectral_filter(fast, flow=even_flow(6, fast.shape)), expected)
    assert (spectral_filter(fast) - expected).norm() > 0.2


def test_flow_that_fails_the_round_trip_is_ignored():
    unary = noisy(moving_blob())
    forward, _ = even_flow(3, unary.shape)
    found = spectral_filter(unary, flow=Flow(forward, forward))
    torch.testing.assert_close(found, spectral_filter(unary, kernel=(1, 5, 5)))


def test_pixels_that_leave_the_picture_are_not_trusted():
    warps = warps_around(even_flow(3, (4, 2, 10)), 1, 2)
    assert {frame: warp.trusted[0].sum().item() for frame, warp in warps.items()} == {0: 7, 2: 7, 3: 4}


@pytest.mark.parametrize("flow", [None, even_flow(0.3, (3, 3, 4))])
def test_gradients(flow):
    def run(masks, weights, pairwise, p, alpha):
        return spectral_filter(fuse_masks(masks, weights), pairwise, p=p, alpha=alpha, iterations=2, flow=flow)

    shapes = [(3, 2, 3, 4), (2,), (3, 2, 3, 4), (), (2,)]
    inputs = [torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(run, inputs, fast_mode=True)


def test_nothing_comes_from_nothing():
    unary = moving_blob()
    unary[3] = 0
    assert not spectral_filter(unary)[3].any()
    assert not spectral_filter(torch.zeros(1, 1, 1)).any()


def test_fusing_is_a_weighted_vote():
    masks = torch.tensor([[[True, True], [False, True], [False, False]]])
    torch.testing.assert_close(fuse_masks(masks, [3, 1, 1], 0.5), torch.tensor([[1.5, 3.5]]).sigmoid())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unary": torch.ones(3, 3)}, "T, Y, X"),
        ({"unary": -torch.ones(2, 3, 3)}, "negative"),
        ({"pairwise": 255 * torch.eye(3).expand(2, 3, 3)}, "Scale one down"),
        ({"pairwise": torch.ones(2, 4, 4)}, "pairwise has shape"),
        ({"kernel": 4}, "odd"),
        ({"alpha": [1, 1]}, "alpha has 2"),
        ({"flow": even_flow(0, (5, 3, 3))}, "flow"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        spectral_filter(**{"unary": torch.ones(2, 3, 3)} | options)


def test_the_vote_is_the_objects_share_of_two_explicit_products():
    unary = noisy(moving_blob()).clamp(max=0.99)
    products = []
    for side in (unary, 1 - unary):
        graph, weights, loops = explicit(side, unary[:, None], 0.2, [0.5], (5, 5, 5))
        x = side.view(-1, 1)
        products.append(primitives(graph).weighted_sum(x, weights.expand(2, -1)) + loops[:, None] * x)
    torch.testing.assert_close(spectral_vote(unary, iterations=1), (products[0] / sum(products)).view(unary.shape))


def test_the_vote_neither_fades_nor_invents():
    for level in (0.0, 0.1, 0.9, 1.0):
        assert (spectral_vote(torch.full((6, 8, 8), level)) - round(level)).abs().max() <= 0.1


@pytest.mark.parametrize("warped", [False, True])
def test_the_stream_follows_the_offline_result_and_reads_little_ahead(warped):
    truth = torch.stack([moving_blob(width=48)[0].roll(t // 2 if not warped else t, 1) for t in range(38)])
    unary, read = noisy(truth), []
    flow = even_flow(1, truth.shape) if warped else None

    def frames():
        for t, frame in enumerate(unary):
            read.append(t)
            yield StreamFrame(frame, flow=Flow(flow.forward[0], flow.backward[0])) if warped else frame

    streamed = []
    for frame in spectral_stream(frames(), window=12, iterations=1, kernel=3):
        assert len(read) <= len(streamed) + 12
        streamed.append(frame)
    twice, once = (spectral_vote(unary, iterations=n, kernel=3, flow=flow) for n in (2, 1))
    gaps = (torch.stack(streamed) - twice).abs().mean((1, 2))
    assert gaps.max() < 0.02
    assert gaps.mean() < 0.2 * (once - twice).abs().mean()


@pytest.mark.parametrize("shape", [(4, 9, 7), (3, 2, 2, 6)])
def test_a_gpus_convolution_of_the_planes_gives_the_same_values_and_gradients(monkeypatch, shape):
    unary = torch.rand(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64).requires_grad_()

    def filtered():
        found = spectral_filter(unary, kernel=(3, 5, 3, 1)[: len(shape)])
        return found, *torch.autograd.grad(found[0].sum(), unary)

    expected = filtered()
    monkeypatch.setattr("graph_ops.spectral._at_once", lambda *_: True)
    monkeypatch.setattr("graph_ops.spectral._convolves_planes", lambda _: True)
    torch.testing.assert_close(filtered(), expected)
