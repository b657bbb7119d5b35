"""`cut` with joins, splits and earlier labels."""

import itertools
import time

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from skimage.measure import label

import graph_ops
import napari_gnnseg as gs


def rooms(shape, walls, faint=()):
    """The graph of a boundary map with walls at these X. The faint ones are missed."""
    boundaries = np.zeros(shape, np.float32)
    boundaries[..., list(walls)], boundaries[..., list(faint)] = 1, 0.2
    return gs.build_graph(boundaries, axes="ZYX"[-len(shape) :], boundaries=boundaries)


@pytest.fixture(scope="module", params=["regions", "pixels"])
def graph(request, photo):
    return gs.build_graph(photo, method=request.param)


@pytest.mark.parametrize("seed", range(6))
def test_random_strokes_hold_at_every_detail(graph, seed):
    rng = np.random.default_rng(seed)
    points = [
        tuple(at)
        for at in rng.permutation(np.argwhere(np.ones((12, 12)))[:: 1 + seed])[:12] * [(9, 14), (1, 2)][seed % 2]
    ]
    join, split = [points[:3], points[3:5]], [points[5:8], [points[0], points[3]], [points[1], points[8]]]
    for detail in (0, 0.5, 1):
        labels = graph.cut(detail=detail, join=join, split=split)
        assert all(len({labels[at] for at in strokes}) == 1 for strokes in join)
        assert all(len({labels[at] for at in strokes}) == len(strokes) for strokes in split)
        assert_array_equal(np.unique(labels), np.arange(1, labels.max() + 1))


@pytest.mark.parametrize("shape", [(40, 90), (8, 30, 90)])
def test_a_join_takes_whole_objects_that_need_not_touch(shape):
    graph, at = rooms(shape, (30, 60)), (4,) * (len(shape) - 1)
    before, after = graph.cut(), graph.cut(join=[[(*at, 5), (*at, 80)]])
    assert (before.max(), after.max()) == (3, 2)
    assert_array_equal(after == after[*at, 5], before != before[*at, 45])


@pytest.mark.parametrize("shape", [(40, 90), (8, 30, 90)])
def test_a_split_finds_the_faint_wall_and_not_the_middle(shape):
    graph, at = rooms(shape, (70,), faint=(15,)), (4,) * (len(shape) - 1)
    assert graph.cut().max() == 2
    labels = graph.cut(split=[[(*at, 5), (*at, 60)]])
    assert labels.max() == 3
    assert (labels[..., :14] == labels[*at, 5]).all()
    assert (labels[..., 17:69] == labels[*at, 60]).all()


def test_neighbouring_pixels_of_one_superpixel_can_be_split(photo):
    labels = gs.build_graph(photo).cut(split=[[(60, 90), (60, 91)]])
    assert labels[60, 90] != labels[60, 91]


def test_only_the_objects_under_the_strokes_change(photo):
    graph = gs.build_graph(photo)
    before = graph.cut()
    biggest = before == np.bincount(before.ravel()).argmax()
    ends = np.argwhere(biggest)
    after = graph.cut(split=[[ends[:5], ends[-5:]]], previous=before)
    assert_array_equal(after[~biggest], before[~biggest])
    assert len(set(np.unique(after[biggest])) - set(np.unique(before))) == 1
    assert label(after).max() == label(before).max() + 1


def test_unchanged_objects_keep_any_ids_as_the_detail_moves(graph):
    before = graph.cut(detail=0.5) * 1000 + 4_000_000_000
    after, plain = graph.cut(detail=0.56, previous=before), graph.cut(detail=0.56)
    assert len(np.unique([after.ravel(), plain.ravel()], axis=1).T) == plain.max() == len(np.unique(after))
    same = [one for one in np.unique(before) if np.array_equal(before == one, plain == plain[before == one][0])]
    assert same
    assert all(np.array_equal(before == one, after == one) for one in same)


def test_a_stroke_across_the_background_joins_two_nuclei_and_paints_nothing(draw_nuclei):
    graph = gs.build_graph(draw_nuclei((64, 128), [(32, 30), (32, 90), (12, 60)], 9)[0])
    before, after = graph.cut(), graph.cut(join=[[[(32, x) for x in range(30, 91)]]])
    assert (before.max(), after.max(), after[32, 30]) == (3, 2, after[32, 90])
    assert_array_equal(after > 0, before > 0)
    alone = graph.cut(join=[[(32, 30), (60, 5)]])
    assert alone[60, 5] == alone[32, 30] > 0


@pytest.fixture(scope="module")
def lapse(draw_nuclei):
    """Two nuclei in 8 frames. The second jumps too far to be linked."""
    frames = [draw_nuclei((64, 160), [(20, 20 + t), (45, 50 if t < 4 else 140)], 8, seed=t)[0] for t in range(8)]
    return gs.build_graph(np.stack(frames), axes="TYX")


def test_a_join_across_time_mends_a_track(lapse):
    before, after = lapse.cut(), lapse.cut(join=[[(1, 45, 50), (6, 45, 140)]])
    assert before[0, 45, 50] != before[7, 45, 140]
    assert {*after[:4, 45, 50], *after[4:, 45, 140]} == {after[0, 45, 50]} != set(after[:, 20, 24])


def test_a_join_across_time_hands_a_track_over_and_never_doubles_an_id(lapse):
    labels = lapse.cut(join=[[(1, 20, 24), (6, 45, 140)]])
    assert labels[0, 20, 24] == labels[7, 45, 140]
    assert all(len(np.unique(frame)) == 3 for frame in labels)


def test_a_split_across_time_begins_a_track_at_the_later_stroke(lapse):
    ids = lapse.cut(split=[[(1, 20, 24), (5, 20, 24)]])[:, 20, 24]
    assert [len(list(run)) for _, run in itertools.groupby(ids)] == [5, 3]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"join": [[(1, 1), (9, 9)]], "split": [[(1, 1), (9, 9)]]}, ValueError, "contradict"),
        ({"join": [[(1, 1), (5, 5)], [(5, 5), (9, 9)]], "split": [[(1, 1), (9, 9)]]}, ValueError, "contradict"),
        ({"split": [[[(1, 1), (2, 2)], [(2, 2), (3, 3)]]]}, ValueError, "contradict"),
        ({"split": [[(1, 1)]]}, ValueError, "2 or more"),
        ({"join": [(1, 1), (2, 2)]}, ValueError, r"join=\[\[a, b\]"),
        ({"join": [[(1, 1), (-1, 2)]]}, ValueError, "within the shape"),
        ({"join": [[(1, 1), (np.nan, 2)]]}, ValueError, "within the shape"),
        ({"join": 3}, TypeError, "lists of strokes"),
        ({"previous": np.zeros((3, 3))}, ValueError, "previous has shape"),
    ],
)
def test_bad_strokes_are_named(options, error, words):
    with pytest.raises(error, match=words):
        rooms((20, 20), (10,)).cut(**options)


def test_the_least_certain_boundary_is_the_one_nearest_to_even():
    boundaries = np.zeros((40, 120), np.float32)
    boundaries[:, 30], boundaries[:, 60], boundaries[:, 90] = 1, 0.55, 0.9
    graph = gs.build_graph(boundaries, boundaries=boundaries)
    assert np.abs(graph.doubts()[:3, 1] - [60, 90, 30]).max() <= 1
    affinities, (lines, strengths) = graph.affinities(), graph.edges()
    assert affinities[20, 28:32].min() < affinities[20, 58:62].min() < affinities[20, 45] == 1
    weakest = lines[strengths.argmin()]
    assert np.ptp(np.sign([weakest[0, 1] - 30, weakest[:, 1].sum() - 30])) == 2


def test_frames_are_previewed_where_they_belong(draw_nuclei):
    movie = np.stack([draw_nuclei((40, 64), [(20, 15 + 9 * t)], 8)[0] for t in range(3)]).transpose(2, 0, 1)
    rough = np.zeros(movie.shape, np.uint32)
    graph = gs.build_graph(movie, axes="XTY", preview=rough.__setitem__)
    assert rough.any()
    assert_array_equal(rough > 0, graph.cut() > 0)


def test_a_solve_in_its_own_process_gives_the_same_and_can_be_stopped(monkeypatch):
    monkeypatch.setattr("graph_ops.elf_solver._MANY_EDGES", 0)
    grid = graph_ops.grid_graph((30, 30))
    costs = torch.randn(grid.num_edges(), generator=torch.Generator().manual_seed(0))
    assert torch.equal(graph_ops.multicut(grid, costs, tick=time.time), graph_ops.multicut(grid, costs))
    with pytest.raises(ZeroDivisionError):
        graph_ops.multicut(grid, costs, tick=lambda: 1 / 0)


def test_a_join_in_one_frame_does_not_swap_the_tracks(draw_nuclei):
    movie = np.stack([draw_nuclei((96, 96), [(30, 25), (30, 70)], 12, seed=t)[0] for t in range(4)])
    labels = gs.build_graph(movie, axes="TYX").cut(join=[[(1, 30, 25), (1, 30, 70)]])[:, 30, [25, 70]]
    assert labels[1, 0] == labels[1, 1]
    assert labels[0].tolist() == labels[2].tolist() == labels[3].tolist()
